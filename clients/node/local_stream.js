// The local transport: a Unix socket and shared memory that replace Play on the server's machine.
import { closeSync, openSync, readFileSync, readlinkSync, readSync } from "node:fs";
import { connect } from "node:net";

import { UnreachableError } from "./errors.js";
import { getServiceDefinition } from "./protos.js";

/** @import { Command } from "#messages/Command.js" */
/** @import { OpenLocalStreamResponse__Output as Offer } from "#messages/OpenLocalStreamResponse.js" */
/** @import { Reply__Output as Reply } from "#messages/Reply.js" */

const { requestSerialize, responseDeserialize } = getServiceDefinition("EnvService").Play;
const HEADER_BYTES = 4;
const TICKET_ACCEPTED = 1;
const INITIAL_BUFFER_BYTES = 2 ** 16;
const SILENCE_TIMEOUT_SECONDS = 15; // The server sends a keepalive every 5 s while a command runs.

/**
 * Returns the ClientLocation for a server at `address`, or undefined if the client must use gRPC.
 * @param {string} address
 */
export function getClientLocation(address) {
  const transport = process.env.SIMYARD_TRANSPORT || "auto";
  if (transport !== "auto" && transport !== "grpc") {
    throw new Error(`SIMYARD_TRANSPORT must be 'auto' or 'grpc', not '${transport}'`);
  }
  const port = /:(\d{1,5})$/.exec(address)?.[1];
  if (transport === "grpc" || !port) return undefined;
  try {
    return {
      bootId: readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim(),
      networkNamespace: readlinkSync("/proc/self/ns/net"),
      port: Number(port),
    };
  } catch {
    return undefined; // Only Linux has these files.
  }
}

/** One pool's Unix socket. Once `receive` has thrown, close it and open another. */
export class LocalStream {
  #serviceName;
  #socket;
  #timer;
  #silentSeconds = 0;
  #isAccepted = false;
  /** @type {number | undefined} */
  #sharedMemoryFile;
  /** @type {PromiseWithResolvers<Reply | void> | undefined} */
  #pending;
  /** @type {Error | undefined} */
  #error;
  // The received bytes from #start to #end are not yet parsed.
  #buffer = Buffer.allocUnsafeSlow(INITIAL_BUFFER_BYTES);
  #start = 0;
  #end = 0;

  /**
   * Connects to the socket in `offer`. Throws UnreachableError if that fails.
   * @param {Offer} offer
   * @param {string} serviceName
   */
  static async connect({ socketName, ticket, sharedMemory }, serviceName) {
    const stream = new LocalStream(socketName, serviceName);
    stream.#socket.write(ticket);
    await stream.receive();
    if (sharedMemory) stream.#sharedMemoryFile = openSharedMemory(sharedMemory);
    return stream;
  }

  /**
   * @param {string} socketName
   * @param {string} serviceName
   */
  constructor(socketName, serviceName) {
    this.#serviceName = serviceName;
    const onread = {
      buffer: () => this.#buffer.subarray(this.#end),
      callback: (/** @type {number} */ byteCount) => this.#handleBytes(byteCount),
    };
    this.#socket = connect({ path: `\0${socketName}`, onread })
      .on("error", (cause) => this.#fail(`its local socket failed: ${cause.message}`))
      .on("close", () => this.#fail("it closed the local socket"));
    // Ticks are counted, so that a blocked event loop is not mistaken for a frozen server.
    this.#timer = setInterval(() => {
      if (this.#pending) this.#silentSeconds += 1;
      if (this.#silentSeconds > SILENCE_TIMEOUT_SECONDS) {
        this.#fail("it stopped answering keepalive pings");
      }
    }, 1000);
  }

  /** @param {Command} command */
  send(command) {
    const useSharedMemory = this.#sharedMemoryFile !== undefined;
    const message = requestSerialize({ useSharedMemory, ...command });
    const frame = Buffer.allocUnsafe(HEADER_BYTES + message.length);
    frame.set(message, frame.writeUInt32LE(message.length));
    this.#socket.write(frame);
  }

  /**
   * Resolves to the next reply. Its bytes are valid until the next `send`.
   * @returns {Promise<Reply>}
   */
  receive() {
    if (this.#error) return Promise.reject(this.#error);
    this.#pending = Promise.withResolvers();
    return /** @type {Promise<Reply>} */ (this.#pending.promise);
  }

  /**
   * Fills `target` from the shared memory at `offset`.
   * @param {Uint8Array} target
   * @param {number} offset
   */
  readSharedMemory(target, offset) {
    const file = this.#sharedMemoryFile;
    for (let filled = 0; filled < target.length;) {
      const byteCount =
        file && readSync(file, target, filled, target.length - filled, offset + filled);
      if (!byteCount) throw new Error("invalid batch: its range is outside the shared memory");
      filled += byteCount;
    }
  }

  close() {
    this.#fail("the client closed the local socket");
    if (this.#sharedMemoryFile !== undefined) closeSync(this.#sharedMemoryFile);
    this.#sharedMemoryFile = undefined;
  }

  /** @param {number} byteCount */
  #handleBytes(byteCount) {
    this.#silentSeconds = 0;
    this.#end += byteCount;
    if (!this.#isAccepted) {
      this.#isAccepted = this.#buffer[0] === TICKET_ACCEPTED;
      this.#start = 1;
      if (this.#isAccepted) this.#takePending()?.resolve();
      else this.#fail("it rejected the ticket of the local socket");
    }
    let frameBytes = HEADER_BYTES;
    while (this.#end - this.#start >= HEADER_BYTES) {
      frameBytes += this.#buffer.readUInt32LE(this.#start);
      if (this.#end - this.#start < frameBytes) break;
      const message = this.#buffer.subarray(this.#start + HEADER_BYTES, this.#start + frameBytes);
      if (message.length > 0) this.#handleMessage(message); // An empty frame is a keepalive.
      this.#start += frameBytes;
      frameBytes = HEADER_BYTES;
    }
    if (this.#start === this.#end) this.#start = this.#end = 0;
    if (this.#start + frameBytes > this.#buffer.length) this.#reallocateBuffer(frameBytes);
    return true;
  }

  /** @param {Buffer} message */
  #handleMessage(message) {
    try {
      const reply = /** @type {Reply} */ (responseDeserialize(message));
      this.#takePending()?.resolve(reply);
    } catch {
      this.#fail("it sent a frame that is not a Reply");
    }
  }

  /** @param {number} frameBytes */
  #reallocateBuffer(frameBytes) {
    const buffer = Buffer.allocUnsafeSlow(Math.max(2 * frameBytes, this.#buffer.length));
    this.#end = this.#buffer.copy(buffer, 0, this.#start, this.#end);
    this.#start = 0;
    this.#buffer = buffer;
  }

  #takePending() {
    const pending = this.#pending;
    this.#pending = undefined;
    return pending;
  }

  /** @param {string} cause */
  #fail(cause) {
    clearInterval(this.#timer);
    this.#socket.destroy();
    this.#error ??= new UnreachableError(`cannot reach ${this.#serviceName}: ${cause}`);
    this.#takePending()?.reject(this.#error);
  }
}

/**
 * Returns the file descriptor of the shared memory, or undefined if this process cannot open it,
 * in which case batches arrive on the socket. Node.js cannot receive a descriptor.
 * @param {NonNullable<Offer["sharedMemory"]>} sharedMemory
 */
function openSharedMemory({ path, linkTarget }) {
  const isMemfd = /^\/proc\/\d+\/fd\/\d+$/.test(path) && linkTarget.startsWith("/memfd:");
  try {
    return isMemfd && readlinkSync(path) === linkTarget ? openSync(path, "r") : undefined;
  } catch {
    return undefined; // The server has another user or PID namespace.
  }
}
