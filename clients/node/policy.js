// The client of a trained policy that a simyard learner serves.
import { Refusal } from "./errors.js";
import { Connection } from "./service.js";
import { matchSparseEncoding } from "./sparse.js";

/** @import { ActReply__Output as ActReply } from "#messages/ActReply.js" */
/** @import { ActRequest } from "#messages/ActRequest.js" */
/** @import { Field__Output as Field } from "#messages/Field.js" */
/** @import { Load } from "#messages/Load.js" */
/** @import { Spec__Output as Spec } from "#messages/Spec.js" */
/** @import { ConnectionOptions, Stream } from "./service.js" */

/**
 * A served policy. Await each call before the next. The hidden state belongs to the stream, so a
 * lost connection is an error.
 */
export class Policy {
  #connection;
  #stream;
  #envCount;

  /**
   * Loads a policy on the learner at `address`, which is HOST:PORT or tls://HOST:PORT.
   * @param {string} address
   * @param {Load & { target: string, numEnvs: number }} request
   * @param {ConnectionOptions} [options]
   */
  static async load(address, request, options = {}) {
    const connection = new Connection("PolicyService", address, options);
    const stream = connection.openStream("Act");
    try {
      const { spec } = await sendRequest(stream, { load: { finalStep: true, ...request } });
      return new Policy(connection, stream, /** @type {Spec} */ (spec), request.numEnvs);
    } catch (error) {
      stream.close();
      connection.close();
      throw error;
    }
  }

  /**
   * @private
   * @param {Connection} connection
   * @param {Stream<ActRequest, ActReply>} stream
   * @param {Spec} spec
   * @param {number} envCount
   */
  constructor(connection, stream, spec, envCount) {
    /** The spec of the policy's env. Open a pool with its envId and optionsJson. @readonly */
    this.spec = spec;
    this.#connection = connection;
    this.#stream = stream;
    this.#envCount = envCount;
  }

  /**
   * Returns the actions for `batch`, as the bytes that `Pool.step` takes.
   * @param {{ ended: number, data: Buffer, fields?: Field[] }} batch `Pool.batch`, or a batch in
   *   the encodings of `spec`.
   * @param {boolean} [reset] Whether to clear the hidden state first.
   * @returns {Promise<Buffer>}
   */
  async act({ ended, data, fields }, reset = false) {
    if (fields)
      data = matchSparseEncoding({ ended, data, fields }, this.spec.fields, this.#envCount);
    const { actions } = await sendRequest(this.#stream, { batch: { ended, data }, reset });
    return /** @type {Buffer} */ (actions);
  }

  /** Closes the connection, which frees the policy's hidden state. */
  close() {
    this.#stream.close();
    this.#connection.close();
  }

  [Symbol.dispose]() {
    this.close();
  }
}

/**
 * @param {Stream<ActRequest, ActReply>} stream
 * @param {ActRequest} request
 */
async function sendRequest(stream, request) {
  stream.send(request);
  const reply = await stream.receive();
  if (reply.refusal) throw new Refusal(reply.refusal);
  return reply;
}
