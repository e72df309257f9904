import assert from 'node:assert/strict';
import { test } from 'node:test';
import { applyPolicies } from '#built/diagnose/doctor/network-policies.js';

const FAULT = { code: 'probe-failed', severity: 'fault', evidence: ['no answer'], stopped: [{ port: 80 }] };
const asJson = (value) => JSON.parse(JSON.stringify(value));

test("the cluster's doctor settles what a node's could not, in whatever words that said so", async () => {
  const [onNode] = asJson(await applyPolicies([FAULT], {}, 'one', true));
  assert.equal(onNode.severity, 'unknown');
  assert.match(onNode.evidence[1], /a NetworkPolicy may mean this/);

  const reworded = { ...onNode, evidence: onNode.evidence.with(1, 'in the words of another release') };
  const withoutPolicies = { get: async () => ({ items: [] }) };
  assert.deepEqual(asJson(await applyPolicies([reworded], withoutPolicies, 'one', true)), [FAULT]);
});
