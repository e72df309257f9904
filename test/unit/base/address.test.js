import assert from 'node:assert/strict';
import { BlockList } from 'node:net';
import { test } from 'node:test';
import fc from 'fast-check';
import { addressBytes, canonicalAddress, readAddress } from '#built/base/address.js';
import { cidrContains, disjointCidrs, formatCidr, lastAddressOf, parseCidr } from '#built/base/cidr.js';

test('addresses are read as Kubernetes reads them', () => {
  const texts = {
    '010.000.0.08': '10.0.0.8',
    '::ffff:10.0.0.1': '10.0.0.1',
    '::FFFF:a00:1': '10.0.0.1',
    'FD00:0:0:1:0:0:0:01': 'fd00:0:0:1::1',
    '1:0:2:3:4:5:6:7': '1:0:2:3:4:5:6:7',
    '::': '::',
  };
  for (const [text, canonical] of Object.entries(texts)) assert.equal(canonicalAddress(text), canonical);
  const wrong = ['', 'None', '1.2.3', '1.2.3.256', '1.2.3.4\n', ':::', '1::2::3', 'fe80::1%eth0', '1:2:3:4:5:6:7::8'];
  for (const text of wrong) assert.equal(canonicalAddress(text), undefined, text);
});

test('IPv6 text and bytes agree with the URL parser', () => {
  const groups = fc.array(fc.constantFrom(0, 0, 1, 0xabc, 0xfd00), { minLength: 8, maxLength: 8 });
  const property = fc.property(groups, (values) => {
    const text = values.map((value) => value.toString(16)).join(':');
    const expected = new URL(`http://[${text}]`).hostname.slice(1, -1);
    assert.equal(canonicalAddress(text), expected);
    assert.equal(readAddress('IPv6', addressBytes(expected)), expected);
  });
  fc.assert(property, { seed: 1 });
});

test("membership of a CIDR agrees with Node's own", () => {
  const address = fc.nat(1023).map((low) => `10.0.${low >> 8}.${low & 255}`);
  const property = fc.property(address, fc.integer({ min: 20, max: 32 }), address, (base, length, other) => {
    const list = new BlockList();
    list.addSubnet(base, length);
    assert.equal(cidrContains(parseCidr(`${base}/${length}`), other), list.check(other));
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test('CIDRs lose host bits and overlaps', () => {
  const cidrs = ['10.1.2.3/16', '10.0.0.0/8', '9.0.0.1/32', '::ffff:10.0.0.0/104'].map(parseCidr);
  assert.deepEqual(disjointCidrs(cidrs).map(formatCidr), ['9.0.0.1/32', '10.0.0.0/8']);
  assert.equal(lastAddressOf(parseCidr('fd00::/116')), 'fd00::fff');
  for (const text of ['10.0.0.0', '10.0.0.0/33', '10.0.0.0/-1', '/8']) assert.equal(parseCidr(text), undefined);
});
