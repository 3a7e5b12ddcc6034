// Connections to simyard's services, built from the protos.
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { getCACertificates } from "node:tls";

import grpc from "@grpc/grpc-js";

import { convertCallError, UnreachableError } from "./errors.js";
import { getServiceDefinition } from "./protos.js";

/**
 * @typedef {object} ConnectionOptions
 * @property {string} [token] The service's token, if it has one.
 * @property {string} [caPath] A PEM file of trusted authorities. The default is SIMYARD_TLS_CA.
 * @property {grpc.ChannelCredentials} [credentials] Overrides `caPath` and the address's scheme.
 */

/**
 * @template Request, Reply
 * @typedef {object} Stream
 * @property {(request: Request) => void} send
 * @property {() => Promise<Reply>} receive
 * @property {() => void} close
 */

export const RETRY_INTERVAL_MILLISECONDS = 100;
const CONNECT_TIMEOUT_MILLISECONDS = 10_000;
const TLS_SCHEME = "tls://";
const SERVICE_TITLES = {
  AgentService: "evaluator",
  EnvService: "env server",
  PolicyService: "learner",
};

const CHANNEL_OPTIONS = {
  "grpc.max_receive_message_length": -1,
  "grpc-node.flow_control_window": 2 ** 26, // By default a batch waits for a round trip every 64 kB.
  "grpc.use_local_subchannel_pool": 1, // A shared subchannel keeps another client's backoff.
  "grpc.initial_reconnect_backoff_ms": RETRY_INTERVAL_MILLISECONDS,
  "grpc.max_reconnect_backoff_ms": 500,
  // Pings distinguish a frozen server or a lost connection from a slow step.
  "grpc.keepalive_time_ms": 5_000,
  "grpc.keepalive_timeout_ms": 10_000,
};

/** A channel to one service. Its calls throw Refusal or UnreachableError, and never hang. */
export class Connection {
  #stub;
  #metadata = new grpc.Metadata();
  #usesTls;

  /**
   * @param {keyof typeof SERVICE_TITLES} service
   * @param {string} address HOST:PORT or tls://HOST:PORT.
   * @param {ConnectionOptions} options
   */
  constructor(service, address, { token, credentials, caPath = process.env.SIMYARD_TLS_CA }) {
    const hasScheme = address.startsWith(TLS_SCHEME);
    const target = hasScheme ? address.slice(TLS_SCHEME.length) : address;
    /** The service and its address, for error messages. */
    this.serviceName = `the ${SERVICE_TITLES[service]} at ${address}`;
    this.#usesTls = hasScheme || Boolean(credentials);
    credentials ??= hasScheme ? createTlsCredentials(caPath) : grpc.credentials.createInsecure();
    const options = { ...CHANNEL_OPTIONS, ...getServerNameOptions(target) };
    const Stub = grpc.makeClientConstructor(getServiceDefinition(service), service);
    this.#stub = new Stub(target, credentials, options);
    if (token) this.#metadata.set("authorization", `Bearer ${token}`);
  }

  /**
   * Makes a unary call, and resolves to its response.
   * @param {string} method
   * @param {object} request
   * @param {number} timeoutMilliseconds
   * @returns {Promise<any>}
   */
  call(method, request, timeoutMilliseconds) {
    const { promise, resolve, reject } = Promise.withResolvers();
    const options = { deadline: Date.now() + timeoutMilliseconds };
    /** @type {grpc.requestCallback<unknown>} */
    const handleResponse = (error, response) =>
      error ? reject(convertError(error)) : resolve(response);
    const call = this.#stub[method](request, this.#metadata, options, handleResponse);
    const convertError = this.#watchCall(call);
    return promise;
  }

  /**
   * Opens a bidirectional stream. Once `receive` has thrown, open another.
   * @param {string} method
   * @returns {Stream<any, any>}
   */
  openStream(method) {
    const call = this.#stub[method](this.#metadata).on("error", () => {}); // `receive` throws it
    const convertError = this.#watchCall(call);
    const replies = call[Symbol.asyncIterator]();
    return {
      send: (request) => call.write(request),
      receive: async () => {
        try {
          const { value, done } = await replies.next();
          if (!done) return value;
        } catch (error) {
          throw convertError(/** @type {grpc.ServiceError} */ (error));
        }
        throw new UnreachableError(`${this.serviceName} ended the stream`);
      },
      close: () => call.cancel(),
    };
  }

  close() {
    this.#stub.getChannel().close(); // the stub's own `close` is hidden by EnvService's
  }

  /**
   * Cancels `call` unless the channel connects in time, and returns the converter for its errors.
   * grpc-js has no handshake timeout, and sends pings only after the handshake.
   * @param {grpc.Call} call
   * @returns {(error: grpc.ServiceError) => Error}
   */
  #watchCall(call) {
    /** @type {Error | undefined} */
    let timeoutError;
    const timer = setTimeout(() => {
      const state = this.#stub.getChannel().getConnectivityState(false);
      if (state === grpc.connectivityState.READY) return;
      const cause = `it did not answer the handshake in ${CONNECT_TIMEOUT_MILLISECONDS / 1000} s`;
      timeoutError = new UnreachableError(`cannot reach ${this.serviceName}: ${cause}`);
      call.cancel();
    }, CONNECT_TIMEOUT_MILLISECONDS);
    call.on("metadata", () => clearTimeout(timer)).on("status", () => clearTimeout(timer));
    return (error) => timeoutError ?? convertCallError(error, this.serviceName, this.#usesTls);
  }
}

/** @param {string | undefined} caPath */
function createTlsCredentials(caPath) {
  if (!caPath) {
    const authorities = [...getCACertificates("default"), ...getCACertificates("system")];
    return grpc.credentials.createSsl(Buffer.from(authorities.join("\n")));
  }
  try {
    const authorities = readFileSync(caPath);
    new X509Certificate(authorities); // createSsl would accept any text
    return grpc.credentials.createSsl(authorities);
  } catch (cause) {
    throw new Error(`cannot read a PEM certificate from ${caPath}`, { cause });
  }
}

/**
 * grpc-js sends the host as the TLS server name, where Node.js refuses an IP address. With a
 * trailing dot it is accepted, and the certificate is still verified against that IP address.
 * @param {string} target
 */
function getServerNameOptions(target) {
  const host = target.replaceAll(/^\[|\]?:\d+$/g, "");
  return isIP(host) ? { "grpc.ssl_target_name_override": `${host}.` } : {};
}
