// Needs an env server at SIMYARD_ADDRESS. tests/system/test_clients.py runs it on both transports.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";

import { Pool, Refusal } from "../index.js";

const ADDRESS = process.env.SIMYARD_ADDRESS;
const SEED = 7;
const STEP_COUNT = 40;
const openSnakes = () => Pool.open(ADDRESS, { envId: "snake", numEnvs: 2 });
const copyArrays = (arrays) => new Map([...arrays].map(([name, values]) => [name, values.slice()]));

/** Selects each agent's last legal action. */
function selectActions({ spec, envs }, arrays) {
  const { name, shape } = spec.fields.find((field) => field.name.startsWith("mask/"));
  const getMask = (row) => arrays.get(name).subarray(row * shape[1], (row + 1) * shape[1]);
  return [Int32Array.from({ length: envs * shape[0] }, (_, row) => getMask(row).lastIndexOf(1))];
}

/** Returns `record` of each step's result. `getOptions` receives the previous result. */
async function recordSteps(pool, getOptions, record) {
  const records = [];
  let arrays = await pool.reset(SEED);
  while (records.length < STEP_COUNT) {
    arrays = await pool.step(selectActions(pool, arrays), getOptions(arrays));
    records.push(record(arrays));
  }
  return records;
}

for (const envId of ["snake", "battle/3m"]) {
  test(`${envId}: retained results equal those of out and copy: false`, async () => {
    await using pool = await Pool.open(ADDRESS, { envId, numEnvs: 101 });
    const retained = await recordSteps(
      pool,
      () => ({}),
      (arrays) => arrays,
    );
    assert.ok(retained.some((arrays) => arrays.get("episodes/length").length > 0));
    assert.deepEqual(await recordSteps(pool, (out) => ({ out }), copyArrays), retained);
    assert.deepEqual(await recordSteps(pool, () => ({ copy: false }), copyArrays), retained);
    assert.equal(pool.transport, process.env.SIMYARD_TRANSPORT === "grpc" ? "grpc" : "local");
  });
}

test("out overwrites an earlier result's arrays", async () => {
  await using pool = await openSnakes();
  const out = await pool.reset();
  const arrays = await pool.step(selectActions(pool, out), { out });
  assert.equal(arrays.get("obs/board"), out.get("obs/board"));
});

test("a refused step changes nothing", async () => {
  await using pool = await openSnakes();
  const actions = selectActions(pool, await pool.reset(SEED));
  const expected = await pool.step(actions);
  await pool.reset(SEED);
  const isActionError = (error) => error instanceof Refusal && error.name === "ActionError";
  await assert.rejects(pool.step([Int32Array.of(0, 99)]), isActionError);
  assert.deepEqual(await pool.step(actions), expected);
});

test("invalid arguments are rejected by name", async () => {
  await using pool = await openSnakes();
  await assert.rejects(pool.step(Int32Array.of(0, 0)), { name: "TypeError", message: /actions/ });
  await assert.rejects(pool.step([[0, 0]]), { name: "TypeError", message: /actions/ });
  for (const seed of [-1, 0.5, "x", 2n ** 64n]) {
    await assert.rejects(pool.reset(seed), { name: "RangeError", message: /seed/ });
  }
});

test("a second concurrent command is rejected", async () => {
  await using pool = await openSnakes();
  const first = pool.reset();
  await assert.rejects(pool.reset(), /pending/);
  await first;
});

test("close rejects the pending command and later ones", async () => {
  const pool = await openSnakes();
  const rejection = assert.rejects(pool.reset(), /closed/);
  await pool.close();
  await rejection;
  await assert.rejects(pool.reset(), /closed/);
});

test("close releases the socket and the shared memory", async () => {
  const countFiles = () => readdirSync("/proc/self/fd").length;
  const initialCount = countFiles();
  for (let index = 0; index < 10; index += 1) {
    await using pool = await Pool.open(ADDRESS, { envId: "snake", numEnvs: 500 });
    await pool.reset();
  }
  assert.ok(countFiles() <= initialCount + 2); // The last gRPC sockets close asynchronously.
});
