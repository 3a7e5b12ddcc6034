// node score.js EVALUATOR ENV EPISODES
// Scores an agent that always takes its last legal action, and prints the result as JSON.
import { evaluate } from "./index.js";

function takeLastLegalAction({ arrays, spec }) {
  const heads = spec.fields.filter((field) => field.name.startsWith("mask/"));
  return heads.map(({ name, shape: [, choiceCount] }) => {
    const mask = arrays.get(name); // [rows, agents, choices]
    return Int32Array.from({ length: mask.length / choiceCount }, (_, index) =>
      mask.subarray(index * choiceCount, (index + 1) * choiceCount).lastIndexOf(1),
    );
  });
}

try {
  const [address, envId, episodes] = process.argv.slice(2);
  if (!episodes) throw new Error("usage: node score.js EVALUATOR ENV EPISODES");
  const request = { envId, episodes: Number(episodes) };
  const options = { token: process.env.SIMYARD_TOKEN };
  console.log(JSON.stringify(await evaluate(address, request, takeLastLegalAction, options)));
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exit(1); // grpc-js cannot close a socket whose TLS handshake is still pending
}
