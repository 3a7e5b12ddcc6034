// The package's public API.
export { Refusal, UnreachableError } from "./errors.js";
export { evaluate } from "./evaluation.js";
export { Policy } from "./policy.js";
export { Pool } from "./pool.js";

/** @typedef {import("./decoder.js").Arrays} Arrays */
/** @typedef {import("./decoder.js").OutputOptions} OutputOptions */
/** @typedef {import("./evaluation.js").Agent} Agent */
/** @typedef {import("./evaluation.js").AgentBatch} AgentBatch */
/** @typedef {import("./evaluation.js").Evaluation} Evaluation */
/** @typedef {import("./fields.js").FieldArray} FieldArray */
/** @typedef {import("./service.js").ConnectionOptions} ConnectionOptions */
/** @typedef {import("#messages/AgentStart.js").AgentStart} AgentStart */
/** @typedef {import("#messages/Field.js").Field__Output} Field */
/** @typedef {import("#messages/Load.js").Load} Load */
/** @typedef {import("#messages/OpenRequest.js").OpenRequest} OpenRequest */
/** @typedef {import("#messages/Spec.js").Spec__Output} Spec */
