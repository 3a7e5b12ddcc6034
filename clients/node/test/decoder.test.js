import assert from "node:assert/strict";
import { test } from "node:test";

import { BatchDecoder } from "../decoder.js";
import { getBytes } from "../fields.js";
import { matchSparseEncoding } from "../sparse.js";

const createField = (dtype, shape, encoding) => ({
  name: "obs/x",
  dtype,
  shape,
  encoding: `ENCODING_${encoding}`,
});

function decodeField(field, envCount, data, options = {}) {
  const decoder = new BatchDecoder([field], envCount);
  decoder.getInputBuffer(data.length).set(data);
  return decoder.decode(0, options).get(field.name);
}

// The bits of 1, -0, 0, a NaN with a payload, 0, 0, 0, 0, 2.5 and 1.
const FLOAT_BITS = Uint32Array.of(
  0x3f800000,
  2 ** 31,
  0,
  0x7fa00001,
  0,
  0,
  0,
  0,
  0x40200000,
  0x3f800000,
);
const LITERALS = getBytes(Uint32Array.of(2 ** 31, 0x7fa00001, 0x40200000));
const SPARSE_DATA = [0b1, 0b10, 0b1010, 0b01, ...LITERALS];

for (const copy of [true, false]) {
  test(`bits span rows, with copy: ${copy}`, () => {
    const values = decodeField(createField("bool", [3], "BITS"), 3, [0b10000101, 1], { copy });
    assert.deepEqual([...values], [1, 0, 1, 0, 0, 0, 0, 1, 1]);
  });

  test(`nibbles start at the low half, with copy: ${copy}`, () => {
    const values = decodeField(createField("uint8", [3], "NIBBLES"), 1, [0xf1, 0x07], { copy });
    assert.deepEqual([...values], [1, 15, 7]);
  });

  test(`a grid may start within a byte, with copy: ${copy}`, () => {
    const field = createField("uint8", [1, 2, 3], "PLANES");
    const values = decodeField(field, 2, [0x01, 0x22, 0x01], { copy });
    assert.deepEqual([...values], [1, 0, 0, 0, 0, 1, 0, 1, 0, 1, 0, 0]);
  });

  test(`sparse floats keep -0 and NaN payloads, with copy: ${copy}`, () => {
    const values = decodeField(createField("float32", [5], "SPARSE"), 2, SPARSE_DATA, { copy });
    assert.deepEqual(getBytes(values), getBytes(FLOAT_BITS));
  });
}

test("plain floats are converted to a policy's sparse encoding", () => {
  const fields = [createField("float32", [5], "PLAIN")];
  const batch = { data: Buffer.from(getBytes(FLOAT_BITS)), ended: 0, fields };
  const data = matchSparseEncoding(batch, [createField("float32", [5], "SPARSE")], 2);
  assert.deepEqual([...data], SPARSE_DATA);
});

test("a batch of the wrong size is rejected", () => {
  const field = createField("float32", [5], "SPARSE");
  for (let byteCount = 0; byteCount < SPARSE_DATA.length; byteCount += 1) {
    assert.throws(() => decodeField(field, 2, SPARSE_DATA.slice(0, byteCount)), /shorter/);
  }
  assert.throws(() => decodeField(field, 2, [...SPARSE_DATA, 0]), /longer/);
  assert.throws(() => decodeField(field, 2, new Uint8Array(1000)), /longer/);
});

test("views that exceed the WebAssembly memory are refused, and copies still work", () => {
  const field = { ...createField("uint8", [1, 15, 4096], "PLANES"), name: "final_obs/x" };
  const decoder = new BatchDecoder([field], 2 ** 17);
  assert.throws(() => decoder.allocateViews(), { name: "RangeError", message: /copy: false/ });
  decoder.getInputBuffer(2048).fill(0x11);
  assert.equal(decoder.decode(1, {}).get(field.name).lastIndexOf(1), 4095);
});
