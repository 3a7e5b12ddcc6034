// node replay.js HOST:PORT OPEN_REQUEST SEED ACTIONS_FILE STEPS
// For interfaces.py: runs the commands "reset" and "play" from stdin, and prints a line after each.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

import { Pool } from "../clients/node/pool.js";

const [address, request, seed, actionsPath, stepCount] = process.argv.slice(2);
const actions = new Int32Array(new Uint8Array(readFileSync(actionsPath)).buffer);
const actionsPerStep = actions.length / Number(stepCount);
const pool = await Pool.open(address, JSON.parse(request));

for await (const command of createInterface({ input: process.stdin })) {
  if (command === "reset") await pool.reset(seed, { copy: false });
  for (let offset = 0; command === "play" && offset < actions.length; offset += actionsPerStep) {
    await pool.step([actions.subarray(offset, offset + actionsPerStep)], { copy: false });
  }
  console.log("done");
}
await pool.close();
