// Decodes Batch.data into typed arrays, with the kernels of kernels.wat.
import { readFileSync } from "node:fs";

import { ARRAY_TYPES, countValues, getBytes, getEncodedBytes, isFinalField } from "./fields.js";

/** @import { Field__Output as Field } from "#messages/Field.js" */
/** @import { FieldArray } from "./fields.js" */

/** @typedef {Map<string, FieldArray>} Arrays Each field's values, flat and in row-major order. */

/**
 * @typedef {object} OutputOptions
 * @property {boolean} [copy] If false, the result's arrays are views of the pool's buffer, which the
 *   next command overwrites. This is the fastest mode. By default, they never change.
 * @property {Arrays} [out] An earlier result, whose arrays are overwritten where their sizes match.
 */

const KERNELS = new WebAssembly.Module(
  readFileSync(new URL("generated/kernels.wasm", import.meta.url)),
);
const TABLE_BYTES = 512; // Reserved by kernels.wat.
const PADDING_BYTES = 128; // A kernel's largest overrun, and the alignment of each region.
const PAGE_BYTES = 2 ** 16;
const MAX_MEMORY_BYTES = 2 ** 32; // WebAssembly's address space.
const CHUNK_BYTES = 16_384; // Decoded at a time, so that scratch data stays in the L1 cache.

/**
 * Decodes the batches of one pool. Write a batch's data to `getInputBuffer`, then call `decode`.
 *
 * The WebAssembly memory holds the kernels' tables, two scratch regions, the input and, once a
 * caller passes `copy: false`, a region for each field. Untouched pages cost no physical memory.
 */
export class BatchDecoder {
  #envCount;
  #layouts;
  #memory = new WebAssembly.Memory({ initial: 1 });
  #bytes = new Uint8Array(this.#memory.buffer);
  #allocatedBytes = TABLE_BYTES;
  /** @type {Record<string, (...parameters: number[]) => number>} */
  #kernels;
  #cellsAddress;
  #chunkAddress;
  #inputAddress;
  #maxInputBytes = 0;
  #inputBytes = 0;
  /** @type {number[] | undefined} */
  #viewAddresses;

  /**
   * @param {Field[]} fields
   * @param {number} envCount
   */
  constructor(fields, envCount) {
    this.#envCount = envCount;
    this.#layouts = fields.map(createLayout);
    const instance = new WebAssembly.Instance(KERNELS, { decoder: { memory: this.#memory } });
    this.#kernels = /** @type {any} */ (instance.exports);
    let scratchBytes = 0;
    for (const { field, rowValues, itemBytes, chunkValues } of this.#layouts) {
      this.#maxInputBytes += getEncodedBytes(field, envCount * rowValues);
      if (field.encoding === "ENCODING_SPARSE") this.#maxInputBytes += envCount * rowValues * 4;
      scratchBytes = Math.max(scratchBytes, chunkValues * itemBytes);
    }
    this.#cellsAddress = this.#allocate(scratchBytes);
    this.#chunkAddress = this.#allocate(scratchBytes);
    this.#inputAddress = this.#allocate(this.#maxInputBytes);
  }

  /** The latest batch's data. */
  get input() {
    return this.#bytes.subarray(this.#inputAddress, this.#inputAddress + this.#inputBytes);
  }

  /**
   * Returns the buffer for the next batch's data, which has `byteCount` bytes.
   * @param {number} byteCount
   */
  getInputBuffer(byteCount) {
    if (byteCount > this.#maxInputBytes) throw createSizeError("longer");
    this.#inputBytes = byteCount;
    return this.input;
  }

  /** Allocates the regions for `copy: false`. Throws a RangeError if they exceed 4 GiB. */
  allocateViews() {
    if (this.#viewAddresses) return this.#viewAddresses;
    const sizes = this.#layouts.map((layout) => layout.rowValues * layout.itemBytes);
    this.#viewAddresses = sizes.map((rowBytes) => this.#allocate(this.#envCount * rowBytes));
    return this.#viewAddresses;
  }

  /**
   * Decodes the input. Throws if its size does not match the spec.
   * @param {number} endedCount
   * @param {OutputOptions} options
   * @param {number} [rowCount] The batch's env count, if it is less than the constructor's.
   * @returns {Arrays}
   */
  decode(endedCount, { copy = true, out }, rowCount = this.#envCount) {
    if (rowCount > this.#envCount) throw createSizeError("longer");
    if (endedCount > rowCount) {
      throw new Error(`invalid batch: ${endedCount} of ${rowCount} envs ended`);
    }
    const viewAddresses = copy ? undefined : this.allocateViews();
    const { buffer } = this.#bytes;
    const inputEnd = this.#inputAddress + this.#inputBytes;
    const arrays = new Map();
    let source = this.#inputAddress;
    for (let index = 0; index < this.#layouts.length; index += 1) {
      const layout = this.#layouts[index];
      const { field, ArrayType } = layout;
      const valueCount = layout.rowValues * (layout.isFinal ? endedCount : rowCount);
      const encodedBytes = getEncodedBytes(field, valueCount);
      if (source + encodedBytes > inputEnd) throw createSizeError("shorter");
      let values;
      if (!viewAddresses) {
        const previous = out?.get(field.name);
        // An earlier `copy: false` result may alias the input, so it cannot be an output.
        const isReusable = previous?.length === valueCount && previous.buffer !== buffer;
        values = isReusable ? previous : new ArrayType(valueCount);
        source = this.#decodeField(layout, source, valueCount, this.#chunkAddress, values);
      } else if (field.encoding === "ENCODING_PLAIN" && source % layout.itemBytes === 0) {
        values = new ArrayType(buffer, source, valueCount);
        source += encodedBytes;
      } else {
        values = new ArrayType(buffer, viewAddresses[index], valueCount);
        source = this.#decodeField(layout, source, valueCount, viewAddresses[index]);
      }
      arrays.set(field.name, values);
    }
    if (source !== inputEnd) throw createSizeError(source < inputEnd ? "longer" : "shorter");
    return arrays;
  }

  /**
   * Decodes the field at `source` to the address `target` or, given `output`, through `target` to
   * that array. Returns the address of the next field.
   * @param {ReturnType<typeof createLayout>} layout
   * @param {number} source
   * @param {number} valueCount
   * @param {number} target
   * @param {FieldArray} [output]
   */
  #decodeField({ field, itemBytes, chunkValues }, source, valueCount, target, output) {
    if (valueCount === 0) return source;
    const bytes = this.#bytes;
    const kernels = this.#kernels;
    const outputBytes = output && getBytes(output);
    let end = source + getEncodedBytes(field, valueCount);
    if (field.encoding === "ENCODING_PLAIN") {
      if (outputBytes) outputBytes.set(bytes.subarray(source, end));
      else bytes.copyWithin(target, source, end);
      return end;
    }
    for (let start = 0; start < valueCount; start += chunkValues) {
      const count = Math.min(chunkValues, valueCount - start);
      if (field.encoding === "ENCODING_BITS") {
        kernels.unpackBits(source + start / 8, count, target);
      } else if (field.encoding === "ENCODING_NIBBLES") {
        kernels.unpackNibbles(source + start / 2, count, target);
      } else if (field.encoding === "ENCODING_PLANES") {
        const planeCount = field.shape[1];
        const cellCount = countValues(field.shape.slice(2));
        const gridCount = count / planeCount / cellCount;
        const cells = this.#cellsAddress;
        kernels.unpackNibbles(source + start / planeCount / 2, count / planeCount, cells);
        kernels.expandPlanes(cells, gridCount, cellCount, planeCount, target);
      } else {
        const oneFlags = source + start / 8;
        const literalFlags = oneFlags + Math.ceil(valueCount / 8);
        end = kernels.unpackSparse(oneFlags, literalFlags, end, count, target) >>> 0;
      }
      const byteCount = count * itemBytes;
      if (outputBytes)
        outputBytes.set(bytes.subarray(target, target + byteCount), start * itemBytes);
      else target += byteCount;
    }
    return end;
  }

  /**
   * Returns the address of a new region. Growing the memory detaches all of its views.
   * @param {number} byteCount
   */
  #allocate(byteCount) {
    const address = this.#allocatedBytes;
    const end = address + (Math.ceil(byteCount / PADDING_BYTES) + 1) * PADDING_BYTES;
    if (end >= MAX_MEMORY_BYTES) {
      throw new RangeError(
        `decoding ${this.#envCount} envs needs over 4 GiB of WebAssembly memory; ` +
          "reduce numEnvs, or do not pass copy: false",
      );
    }
    this.#allocatedBytes = end;
    this.#memory.grow(Math.ceil(end / PAGE_BYTES) - this.#bytes.length / PAGE_BYTES);
    this.#bytes = new Uint8Array(this.#memory.buffer);
    return address;
  }
}

/** @param {Field} field */
function createLayout(field) {
  const ArrayType = ARRAY_TYPES[field.dtype];
  const itemBytes = ArrayType.BYTES_PER_ELEMENT;
  // A chunk starts on a byte of the input, so it holds a multiple of 2 grids or of 8 values.
  const isPlanes = field.encoding === "ENCODING_PLANES";
  const unitValues = isPlanes ? 2 * Math.max(countValues(field.shape.slice(1)), 1) : 8;
  return {
    field,
    ArrayType,
    itemBytes,
    rowValues: countValues(field.shape),
    isFinal: isFinalField(field),
    chunkValues: unitValues * Math.ceil(CHUNK_BYTES / itemBytes / unitValues),
  };
}

/** @param {"shorter" | "longer"} comparison */
const createSizeError = (comparison) =>
  new Error(`invalid batch: Batch.data is ${comparison} than the spec requires`);
