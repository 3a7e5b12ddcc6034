// The types and sizes of a spec's fields.
/** @import { Field__Output as Field } from "#messages/Field.js" */

/** @typedef {Uint8Array | Int32Array | BigInt64Array | Float32Array | Float64Array} FieldArray */
/** @typedef {{ new (length: number): FieldArray, BYTES_PER_ELEMENT: number } &
 *   (new (buffer: ArrayBufferLike, byteOffset: number, length: number) => FieldArray)} ArrayType */

/**
 * The typed array class of each `Field.dtype`.
 * @type {Record<string, ArrayType>}
 */
export const ARRAY_TYPES = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int32: Int32Array,
  int64: BigInt64Array,
  float32: Float32Array,
  float64: Float64Array,
};

/**
 * Returns the number of values in an array of this shape.
 * @param {number[]} shape
 */
export const countValues = (shape) => shape.reduce((count, extent) => count * extent, 1);

/**
 * Returns whether `field` has a row for each env that ended, rather than for every env.
 * @param {Field} field
 */
export const isFinalField = (field) => /^(final_|episodes\/)/.test(field.name);

/**
 * Returns the encoded size of `valueCount` values, excluding the literals of a sparse field.
 * @param {Field} field
 * @param {number} valueCount
 */
export function getEncodedBytes(field, valueCount) {
  switch (field.encoding) {
    case "ENCODING_PLAIN":
      return valueCount * ARRAY_TYPES[field.dtype].BYTES_PER_ELEMENT;
    case "ENCODING_BITS":
      return Math.ceil(valueCount / 8);
    case "ENCODING_NIBBLES":
      return Math.ceil(valueCount / 2);
    case "ENCODING_PLANES":
      return Math.ceil(valueCount / field.shape[1] / 2);
    case "ENCODING_SPARSE":
      return 2 * Math.ceil(valueCount / 8);
    default:
      throw new Error(`field '${field.name}' has an unknown encoding; open with { plain: true }`);
  }
}

/**
 * Returns a view of the bytes of `array`.
 * @param {ArrayBufferView} array
 */
export const getBytes = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);

/**
 * Returns the bytes of `Step.actions`. Throws a TypeError unless `actions` are typed arrays.
 * @param {ArrayBufferView[]} actions
 */
export function packActions(actions) {
  if (!Array.isArray(actions) || !actions.every(ArrayBuffer.isView)) {
    throw new TypeError("actions must be an array of typed arrays, such as [Int32Array.of(0, 1)]");
  }
  return Buffer.concat(actions.map(getBytes));
}
