// node agent.js ENV_SERVER LEARNER TARGET EPISODES
// Runs EPISODES episodes on the env server, with actions from a policy that the learner serves.
import { Policy } from "./policy.js";
import { Pool } from "./pool.js";

async function runEpisodes(envAddress, learnerAddress, target, episodeCount) {
  if (!episodeCount) throw new Error("usage: node agent.js ENV_SERVER LEARNER TARGET EPISODES");
  const options = { token: process.env.SIMYARD_TOKEN };
  using policy = await Policy.load(learnerAddress, { target, numEnvs: 1 }, options);
  const { envId, optionsJson } = policy.spec;
  await using pool = await Pool.open(envAddress, { envId, optionsJson, numEnvs: 1 }, options);
  await pool.reset();
  for (let endedCount = 0; endedCount < Number(episodeCount);) {
    const arrays = await pool.step([await policy.act(pool.batch)]);
    for (const episodeReturn of arrays.get("episodes/return")) {
      console.log(`episode ${(endedCount += 1)}: return ${episodeReturn}`);
    }
  }
}

await runEpisodes(...process.argv.slice(2)).catch((error) => {
  console.error(`error: ${error.message}`);
  process.exit(1); // grpc-js cannot close a socket whose TLS handshake is still pending
});
