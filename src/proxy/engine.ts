// V8's settings for a process that works hard once and then little. Once one is changed, Node compiles each of its own
// modules from source, so set them after the large ones are loaded.
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';

const OLD_PER_YOUNG_HEAP = 12;

/** With V8's own budget of 920 bytes, its optimizer takes most of a core during the start, and the code is no faster. */
export function limitInlining(): void {
  setFlagsFromString('--max-inlined-bytecode-size-cumulative=100');
}

/**
 * V8 doubles its young generation whenever enough objects have survived, up to 32 MB or more, which only a very large
 * cluster repays. So it may grow with the rest of the heap, until the returned function is called. V8 reads this flag
 * each time it would grow.
 */
export function limitYoungHeap(): () => void {
  const allowGrowth = (isAllowed: boolean): void =>
    setFlagsFromString(`--semi-space-growth-factor=${isAllowed ? 2 : 1}`);
  const timer = setInterval(() => {
    const sizes = Object.fromEntries(getHeapSpaceStatistics().map((space) => [space.space_name, space.space_size]));
    allowGrowth((sizes.new_space ?? 0) * OLD_PER_YOUNG_HEAP < (sizes.old_space ?? 0));
  }, 50).unref();
  allowGrowth(false);
  return () => {
    clearInterval(timer);
    allowGrowth(false);
  };
}
