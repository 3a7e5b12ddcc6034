// The errors that calls to simyard's services throw.
import grpc from "@grpc/grpc-js";

const { CANCELLED, DEADLINE_EXCEEDED, UNAVAILABLE, UNIMPLEMENTED } = grpc.status;

// gRPC gives every connection failure the code UNAVAILABLE, so only its text distinguishes them.
/** @type {[RegExp, string][]} */
const CONNECTION_CAUSES = [
  [/certificate has expired/, "its TLS certificate has expired"],
  [/certificate is not yet valid/, "its TLS certificate is not yet valid"],
  [/does not match certificate/, "its TLS certificate is for another host name"],
  [
    /self.signed certificate|unable to (verify|get).* certificate|certificate signature failure/,
    "its TLS certificate is not trusted; set SIMYARD_TLS_CA to the PEM file of the authority " +
      "that signed it",
  ],
  [/wrong version number/, "it does not use TLS; remove tls:// from the address"],
  [/ECONNREFUSED/, "Connection refused"],
  [/Deadline exceeded/, "it did not answer before the call's deadline"],
  [/^Connection dropped/, "the connection dropped, or it stopped answering keepalive pings"],
];
// A TLS server closes a plaintext connection without a reply.
const CLOSED_IN_HANDSHAKE = /Last error: .*(Failed to connect|closed|ECONNRESET|EPIPE)/;

/** The server rejected a request. `name` is the error's class, such as "ActionError". */
export class Refusal extends Error {
  /**
   * @param {{ error: string, message: string }} refusal
   * @param {ErrorOptions} [options]
   */
  constructor({ error, message }, options) {
    super(message, options);
    this.name = error;
  }
}

/** The connection failed, or the server stopped answering. The message names the cause. */
export class UnreachableError extends Error {
  name = "UnreachableError";
}

/**
 * Converts a gRPC error, which becomes the result's `cause`.
 * @param {grpc.ServiceError} cause
 * @param {string} serviceName The service and its address.
 * @param {boolean} usesTls
 */
export function convertCallError(cause, serviceName, usesTls) {
  const errorName = cause.metadata?.get("simyard-error")[0]?.toString();
  if (errorName === "UnreachableError") return new UnreachableError(cause.details, { cause });
  if (errorName) return new Refusal({ error: errorName, message: cause.details }, { cause });
  if ([UNAVAILABLE, DEADLINE_EXCEEDED, CANCELLED].includes(cause.code)) {
    const description = describeConnectionFailure(cause.details, usesTls);
    return new UnreachableError(`cannot reach ${serviceName}: ${description}`, { cause });
  }
  if (cause.code === UNIMPLEMENTED) {
    const title = cause.metadata?.get("simyard-service")[0]?.toString();
    const found = title ? `that is the address of the ${title}` : "another service answers there";
    return new Error(`cannot reach ${serviceName}: ${found}`, { cause });
  }
  return new Error(`${serviceName} failed: ${cause.details ?? cause.message}`, { cause });
}

/**
 * @param {string} details
 * @param {boolean} usesTls
 */
function describeConnectionFailure(details, usesTls) {
  const match = CONNECTION_CAUSES.find(([pattern]) => pattern.test(details));
  if (match) return match[1];
  if (!usesTls && CLOSED_IN_HANDSHAKE.test(details)) {
    return "it closed the plaintext connection; if it uses TLS, start the address with tls://";
  }
  return details.replaceAll(/^.*Last error: (Error: )?|\.? Resolution note: $/g, "");
}
