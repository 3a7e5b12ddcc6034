// The client of one pool of envs on a simyard env server.
import { setTimeout as sleep } from "node:timers/promises";

import { BatchDecoder } from "./decoder.js";
import { Refusal, UnreachableError } from "./errors.js";
import { packActions } from "./fields.js";
import { getClientLocation, LocalStream } from "./local_stream.js";
import { Connection, RETRY_INTERVAL_MILLISECONDS } from "./service.js";

export { Refusal, UnreachableError };

/** @import { Batch__Output as Batch } from "#messages/Batch.js" */
/** @import { Command } from "#messages/Command.js" */
/** @import { OpenRequest } from "#messages/OpenRequest.js" */
/** @import { OpenResponse__Output as OpenResponse } from "#messages/OpenResponse.js" */
/** @import { Reply__Output as Reply } from "#messages/Reply.js" */
/** @import { Spec__Output as Spec } from "#messages/Spec.js" */
/** @import { Arrays, OutputOptions } from "./decoder.js" */
/** @import { ConnectionOptions, Stream } from "./service.js" */

const OPEN_TIMEOUT_MILLISECONDS = 60_000;
const LEASE_CALL_TIMEOUT_MILLISECONDS = 2_000;
const MAX_SEED = 2n ** 64n - 1n;
const RENEWALS_PER_LEASE = 4;

/** A pool of envs. Await each command before the next. A retried command is applied once. */
export class Pool {
  #connection;
  #reconnectTimeoutMilliseconds;
  #poolId;
  #decoder;
  #renewalTimer;
  #isLocal;
  #isClosed = false;
  #isCommandPending = false;
  #lastSequence = 0;
  #endedCount = 0;
  /** @type {LocalStream | Stream<Command, Reply> | undefined} */
  #stream;

  /**
   * Opens a pool on the env server at `address`, which is HOST:PORT or tls://HOST:PORT. A command
   * whose connection is lost is retried for `reconnectTimeoutMilliseconds`.
   * @param {string} address
   * @param {OpenRequest & { envId: string, numEnvs: number }} request
   * @param {ConnectionOptions & { reconnectTimeoutMilliseconds?: number }} [options]
   */
  static async open(address, request, options = {}) {
    const fullRequest = { finalStep: true, location: getClientLocation(address), ...request };
    const connection = new Connection("EnvService", address, options);
    try {
      const response = await connection.call("Open", fullRequest, OPEN_TIMEOUT_MILLISECONDS);
      const timeout = options.reconnectTimeoutMilliseconds ?? 10_000;
      return new Pool(connection, response, request.numEnvs, timeout);
    } catch (error) {
      connection.close();
      throw error;
    }
  }

  /**
   * @private
   * @param {Connection} connection
   * @param {OpenResponse} response
   * @param {number} envCount
   * @param {number} reconnectTimeoutMilliseconds
   */
  constructor(connection, response, envCount, reconnectTimeoutMilliseconds) {
    /** The pool's fields and actions. @readonly */
    this.spec = /** @type {Spec} */ (response.spec);
    /** The number of envs. @readonly */
    this.envs = envCount;
    this.#connection = connection;
    this.#reconnectTimeoutMilliseconds = reconnectTimeoutMilliseconds;
    this.#poolId = response.poolId;
    this.#isLocal = response.local;
    this.#decoder = new BatchDecoder(this.spec.fields, Number(envCount));
    const renewalInterval = (1000 * response.leaseSeconds) / RENEWALS_PER_LEASE;
    this.#renewalTimer = setInterval(() => this.#callLeaseMethod("Renew"), renewalInterval).unref();
  }

  /**
   * "local" while commands use the server's Unix socket, and otherwise "grpc".
   * @returns {"local" | "grpc"}
   */
  get transport() {
    return this.#isLocal ? "local" : "grpc";
  }

  /** A copy of the latest batch, still encoded, as `Policy.act` takes it. */
  get batch() {
    const data = Buffer.from(this.#decoder.input);
    return { ended: this.#endedCount, data, fields: this.spec.fields };
  }

  /**
   * Starts a new episode in every env.
   * @param {number | bigint | string} [seed]
   * @param {OutputOptions} [options]
   * @returns {Promise<Arrays>}
   */
  async reset(seed, options = {}) {
    if (!/^\d+$/.test(String(seed ?? 0)) || BigInt(seed ?? 0) > MAX_SEED) {
      throw new RangeError(`seed must be an integer from 0 to 2 ** 64 - 1, not ${seed}`);
    }
    return this.#applyCommand({ reset: { seed: seed?.toString() } }, options);
  }

  /**
   * Steps every env. An env whose episode ends is reset in the same step.
   * @param {ArrayBufferView[]} actions An Int32Array [envs, agents] for each head, and then a
   *   typed array for each control.
   * @param {OutputOptions} [options]
   * @returns {Promise<Arrays>}
   */
  async step(actions, options = {}) {
    return await this.#applyCommand({ step: { actions: packActions(actions) } }, options);
  }

  /** Frees the pool on the server, and closes the connection. */
  async close() {
    if (this.#isClosed) return;
    this.#isClosed = true;
    clearInterval(this.#renewalTimer);
    this.#closeStream();
    await this.#callLeaseMethod("Close");
    this.#connection.close();
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }

  /**
   * Ignores failures: the next command reports them, and an unclosed pool's lease expires.
   * @param {"Renew" | "Close"} method
   */
  async #callLeaseMethod(method) {
    const request = { poolId: this.#poolId };
    try {
      await this.#connection.call(method, request, LEASE_CALL_TIMEOUT_MILLISECONDS);
    } catch {}
  }

  /**
   * @param {Command} command
   * @param {OutputOptions} options
   */
  async #applyCommand(command, options) {
    if (this.#isCommandPending) throw new Error("a command is pending; await it before the next");
    if (options.copy === false) this.#decoder.allocateViews(); // If it throws, nothing was sent.
    command.poolId = this.#poolId;
    command.sequence = this.#lastSequence + 1;
    command.inPieces = true;
    this.#isCommandPending = true;
    try {
      const { refusal, batch } = await this.#sendWithRetry(command);
      if (refusal) throw new Refusal(refusal);
      this.#lastSequence += 1;
      this.#endedCount = /** @type {Batch} */ (batch).ended;
      return this.#decoder.decode(this.#endedCount, options);
    } finally {
      this.#isCommandPending = false;
    }
  }

  /**
   * Resolves to the reply, after copying its batch's data to the decoder.
   * @param {Command} command
   */
  async #sendWithRetry(command) {
    let deadline;
    while (true) {
      try {
        this.#stream ??= await this.#openStream();
        this.#throwIfClosed();
        this.#stream.send(command);
        const reply = await this.#stream.receive();
        if (reply.batch) await this.#readBatchData(this.#stream, reply.batch);
        return reply;
      } catch (error) {
        this.#closeStream();
        this.#throwIfClosed();
        deadline ??= performance.now() + this.#reconnectTimeoutMilliseconds;
        if (!(error instanceof UnreachableError) || performance.now() >= deadline) throw error;
        await sleep(RETRY_INTERVAL_MILLISECONDS);
      }
    }
  }

  /** @returns {Promise<LocalStream | Stream<Command, Reply>>} */
  async #openStream() {
    const stream = this.#isLocal ? await this.#openLocalStream() : undefined;
    this.#isLocal = stream !== undefined;
    return stream ?? this.#connection.openStream("Play");
  }

  /** Resolves to undefined if the server is reachable, but its Unix socket is not. */
  async #openLocalStream() {
    const request = { poolId: this.#poolId };
    const offer = await this.#connection
      .call("OpenLocalStream", request, OPEN_TIMEOUT_MILLISECONDS)
      .catch((error) => {
        if (error instanceof UnreachableError) throw error;
      });
    return offer && LocalStream.connect(offer, this.#connection.serviceName).catch(() => {});
  }

  #throwIfClosed() {
    if (this.#isClosed) throw new Error("the pool is closed");
  }

  #closeStream() {
    this.#stream?.close();
    this.#stream = undefined;
  }

  /**
   * @param {LocalStream | Stream<Command, Reply>} stream
   * @param {Batch} batch
   */
  async #readBatchData(stream, { data, bytesToCome, sharedOffset, sharedBytes }) {
    if (sharedBytes && stream instanceof LocalStream) {
      stream.readSharedMemory(this.#decoder.getInputBuffer(sharedBytes), Number(sharedOffset));
      return;
    }
    const input = this.#decoder.getInputBuffer(data.length + bytesToCome);
    input.set(data);
    for (let offset = data.length; offset < input.length;) {
      const piece = /** @type {Batch} */ ((await stream.receive()).batch).data;
      input.set(piece, offset);
      offset += piece.length;
    }
  }
}
