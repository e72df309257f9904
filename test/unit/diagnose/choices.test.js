import assert from 'node:assert/strict';
import { test } from 'node:test';
import { explore, leavesOf, select } from '#built/diagnose/walk/choices.js';

const ROOMY = { pickWidth: 100, walks: 1000 };
const DOUBT = { about: 'a match' };

test('every combination of picks is followed once', async () => {
  const { tree, isComplete } = await explore(ROOMY, async (chooser) => `${chooser.pick(2)}${chooser.pick(3)}`);
  assert.deepEqual(leavesOf(tree).sort(), ['00', '01', '02', '10', '11', '12']);
  assert.equal(isComplete, true);
});

test('a limit thins out a wide pick, and says so', async () => {
  const narrow = await explore({ ...ROOMY, pickWidth: 3 }, async (chooser) => chooser.pick(101));
  assert.deepEqual([leavesOf(narrow.tree), narrow.isComplete], [[0, 50, 100], false]);
  const short = await explore({ ...ROOMY, walks: 4 }, async (chooser) => chooser.pick(10));
  assert.deepEqual([leavesOf(short.tree).length, short.isComplete], [4, false]);
});

test('drawing again after a miss does not multiply the walks', async () => {
  const slots = new Map(Object.entries({ first: 'a', second: 'b' }));
  const { tree } = await explore(ROOMY, async (chooser) => {
    for (let draw = 0; draw < 20; draw++) {
      const found = chooser.draw(slots, true);
      if (found) return found;
    }
    return 'missed';
  });
  assert.deepEqual(leavesOf(tree), ['a', 'b', 'missed']);
});

test('one bad pick is certain, and one bad side of a doubt is only possible', async () => {
  const judge = async (walk) => select((await explore(ROOMY, walk)).tree, (value) => value.startsWith('bad'));
  assert.deepEqual(await judge(async (chooser) => ['good', 'bad'][chooser.pick(2)]), {
    certain: ['bad'],
    possible: [],
  });
  assert.deepEqual(await judge(async (chooser) => (chooser.assume(DOUBT) ? 'bad' : 'good')), {
    certain: [],
    possible: [{ value: 'bad', doubt: DOUBT }],
  });
  const eitherWay = await judge(async (chooser) => (chooser.assume(DOUBT) ? 'bad rule' : 'bad policy'));
  assert.deepEqual(eitherWay.certain, ['bad policy']);
});
