// Converts a batch from the local transport, whose floats are plain, to a served policy's encodings.
import { countValues, getEncodedBytes, isFinalField } from "./fields.js";

/** @import { Field__Output as Field } from "#messages/Field.js" */

const FLOAT_ONE_BITS = 0x3f800000;

/**
 * Returns `data` with ENCODING_SPARSE in each plain field that is sparse in `targetFields`.
 * @param {{ data: Buffer, ended: number, fields: Field[] }} batch
 * @param {Field[]} targetFields
 * @param {number} envCount
 */
export function matchSparseEncoding({ data, ended, fields }, targetFields, envCount) {
  const isSparse = (/** @type {Field | undefined} */ field) =>
    field?.encoding === "ENCODING_SPARSE";
  if (fields.some(isSparse) || !targetFields.some(isSparse)) return data;
  const parts = [];
  let offset = 0;
  for (const [index, field] of fields.entries()) {
    const valueCount = countValues(field.shape) * (isFinalField(field) ? ended : envCount);
    const part = data.subarray(offset, offset + getEncodedBytes(field, valueCount));
    parts.push(isSparse(targetFields[index]) ? encodeSparse(part) : part);
    offset += part.length;
  }
  return Buffer.concat([...parts, data.subarray(offset)]); // The learner reports excess bytes.
}

/** @param {Buffer} floats */
function encodeSparse(floats) {
  const valueCount = Math.floor(floats.length / 4);
  const flagBytes = Math.ceil(valueCount / 8);
  const encoded = Buffer.alloc(2 * flagBytes + floats.length);
  let end = 2 * flagBytes;
  for (let index = 0; index < valueCount; index += 1) {
    const bits = floats.readInt32LE(4 * index);
    if (bits === FLOAT_ONE_BITS) {
      encoded[index >> 3] |= 1 << (index & 7);
    } else if (bits !== 0) {
      encoded[flagBytes + (index >> 3)] |= 1 << (index & 7);
      end = encoded.writeInt32LE(bits, end);
    }
  }
  return encoded.subarray(0, end);
}
