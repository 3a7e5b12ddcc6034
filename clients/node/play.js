// node play.js HOST:PORT ENV_ID ENVS EPISODES [FILE]
// Runs EPISODES episodes and prints each one's length. Writes every received array to FILE.
import { openSync, writeFileSync } from "node:fs";

import { ARRAY_TYPES, countValues } from "./fields.js";
import { Pool } from "./pool.js";

/** Cycles through each agent's legal actions, and sets each control to 0.5, clamped to bounds. */
function selectActions({ spec, envs }, arrays, stepIndex) {
  const maskFields = spec.fields.filter((field) => field.name.startsWith("mask/"));
  const discreteActions = maskFields.map(({ name, shape: [agentCount, actionCount] }) =>
    Int32Array.from({ length: envs * agentCount }, (_, row) => {
      const mask = arrays.get(name).subarray(row * actionCount, (row + 1) * actionCount);
      const legalActions = [...mask.keys()].filter((action) => mask[action]);
      return legalActions[(Math.floor(stepIndex / 9) + row) % legalActions.length];
    }),
  );
  const controls = spec.controls.map(({ dtype, shape, low, high, lows, highs }) =>
    ARRAY_TYPES[dtype].from({ length: envs * countValues(shape) }, (_, index) => {
      const column = index % countValues(shape);
      return Math.min(Math.max(0.5, lows[column] ?? low), highs[column] ?? high);
    }),
  );
  return [...discreteActions, ...controls];
}

async function runEpisodes(address, envId, envCount, episodeCount, outputPath) {
  if (!episodeCount) throw new Error("usage: node play.js HOST:PORT ENV_ID ENVS EPISODES [FILE]");
  const request = { envId, numEnvs: Number(envCount) };
  await using pool = await Pool.open(address, request, { token: process.env.SIMYARD_TOKEN });
  const file = outputPath && openSync(outputPath, "w");
  let arrays = await pool.reset();
  for (let stepIndex = 0, endedCount = 0; ; stepIndex += 1) {
    if (file) arrays.forEach((array) => writeFileSync(file, array));
    for (const length of arrays.get("episodes/length")) {
      console.log(`episode ${(endedCount += 1)}: ${length} steps`);
    }
    if (endedCount >= Number(episodeCount)) break;
    arrays = await pool.step(selectActions(pool, arrays, stepIndex), { copy: false });
  }
}

await runEpisodes(...process.argv.slice(2)).catch((error) => {
  console.error(`error: ${error.message}`);
  process.exit(1); // grpc-js cannot close a socket whose TLS handshake is still pending
});
