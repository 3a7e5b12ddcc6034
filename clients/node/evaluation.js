// Plays an evaluation job on a simyard evaluator, with actions from a function of the caller.
import { BatchDecoder } from "./decoder.js";
import { packActions } from "./fields.js";
import { Connection } from "./service.js";

/** @import { AgentAccepted__Output as Accepted } from "#messages/AgentAccepted.js" */
/** @import { AgentReply__Output as AgentReply } from "#messages/AgentReply.js" */
/** @import { AgentRequest } from "#messages/AgentRequest.js" */
/** @import { AgentStart } from "#messages/AgentStart.js" */
/** @import { Spec__Output as Spec } from "#messages/Spec.js" */
/** @import { Arrays } from "./decoder.js" */
/** @import { ConnectionOptions, Stream } from "./service.js" */

/**
 * @typedef {object} AgentBatch An agent's input. Episodes run in consecutive blocks, and a block
 *   starts one episode in each of its slots.
 * @property {Arrays} arrays By field name, with a row for each episode that is still running. The
 *   next batch overwrites them.
 * @property {Uint32Array} slots Each row's slot, ascending and less than `slotCount`.
 * @property {number} slotCount
 * @property {number} stepIndex The block's step count. At 0, discard all recurrent state.
 * @property {Spec} spec
 */

/**
 * @callback Agent
 * @param {AgentBatch} batch
 * @returns {ArrayBufferView[] | Promise<ArrayBufferView[]>} An Int32Array [rows, agents] for each
 *   head, and then a typed array for each control.
 */

/**
 * @typedef {object} Evaluation What `simyard eval --json` prints, and the id of the stored job.
 * @property {number} jobId
 * @property {Record<string, { mean: number, low: number | null, high: number | null }>} metrics
 *   Each metric's mean and 95% confidence interval.
 * @property {number} episodes
 * @property {string} player
 * @property {string} env
 * @property {number} env_version
 * @property {Record<string, unknown>} options
 * @property {number} seed
 * @property {number} first_episode
 * @property {boolean} greedy
 * @property {number | null} instances
 */

const DEFAULT_EPISODE_COUNT = 100;
const MAX_ERROR_LENGTH = 500;

/**
 * Scores `agent` on the evaluator at `address`, which is HOST:PORT or tls://HOST:PORT. The evaluator
 * steps the envs and stores the job. An error that `agent` throws fails the job, and is rethrown.
 * @param {string} address
 * @param {AgentStart & { envId: string }} request
 * @param {Agent} agent
 * @param {ConnectionOptions} [options]
 * @returns {Promise<Evaluation>}
 */
export async function evaluate(address, request, agent, options = {}) {
  if (typeof agent !== "function") throw new TypeError("agent must be a function of a batch");
  const start = { name: agent.name || "anonymous", episodes: DEFAULT_EPISODE_COUNT, ...request };
  for (const key of /** @type {const} */ (["episodes", "seed", "firstEpisode"])) {
    const text = String(start[key] ?? 0); // The encoder would wrap or truncate any other value.
    const bitCount = key === "episodes" ? 32n : 64n;
    if (!/^\d+$/.test(text) || BigInt(text) >= 2n ** bitCount) {
      throw new RangeError(`${key} must be an integer from 0 to 2 ** ${bitCount} - 1, not ${text}`);
    }
  }
  const connection = new Connection("AgentService", address, options);
  const stream = connection.openStream("Evaluate");
  try {
    stream.send({ start });
    return await playJob(stream, agent);
  } finally {
    stream.close();
    connection.close();
  }
}

/**
 * @param {Stream<AgentRequest, AgentReply>} stream
 * @param {Agent} agent
 * @returns {Promise<Evaluation>}
 */
async function playJob(stream, agent) {
  const accepted = /** @type {Accepted} */ ((await stream.receive()).accepted);
  const spec = /** @type {Spec} */ (accepted.spec);
  const decoder = new BatchDecoder(spec.fields, accepted.maxSlots);
  decoder.allocateViews();
  while (true) {
    const { batch, job } = await stream.receive();
    if (job) return { jobId: Number(job.id), ...JSON.parse(job.resultJson) };
    if (!batch) throw new Error("the evaluator sent neither a batch nor a result");
    const slots = new Uint32Array(new Uint8Array(batch.slots).buffer);
    decoder.getInputBuffer(batch.data.length).set(batch.data);
    const arrays = decoder.decode(0, { copy: false }, slots.length);
    const { slotCount, stepIndex } = batch;
    try {
      const actions = await agent({ arrays, slots, slotCount, stepIndex, spec });
      stream.send({ actions: packActions(actions) });
    } catch (error) {
      stream.send({ error: String(error).slice(0, MAX_ERROR_LENGTH).toWellFormed() });
      await stream.receive().catch(() => {}); // The evaluator ends the stream once it has the cause.
      throw error;
    }
  }
}
