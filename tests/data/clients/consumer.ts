// A user's program outside the checkout: node consumer.ts HOST:PORT
import type { Arrays, Spec } from "simyard-client";
import { evaluate, Policy, Pool, Refusal, UnreachableError } from "simyard-client";

await using pool = await Pool.open(process.argv[2], { envId: "snake", numEnvs: 2 });
const spec: Spec = pool.spec;
await pool.reset(5n);
const arrays: Arrays = await pool.step([Int32Array.of(1, 1)], { copy: false });
console.log(spec.envId, pool.transport, arrays.get("obs/board")?.join(""));

/** Never called. Each expected error fails the compilation if a type is missing or `any`. */
export async function checkTypes(policy: Policy, error: Refusal | UnreachableError) {
  await pool.step([await policy.act(pool.batch)]);
  // @ts-expect-error: envId is required.
  await Pool.open("", { numEnvs: 1 });
  // @ts-expect-error: OpenRequest has no such field.
  await Pool.open("", { envId: "snake", numEnvs: 1, threadCount: 2 });
  // @ts-expect-error: actions are typed arrays.
  await pool.step([[1, 1]]);
  // @ts-expect-error: a shape has numbers.
  spec.fields[0].shape satisfies string[];
  // @ts-expect-error: target is required.
  await Policy.load("", { numEnvs: 1 });
  const result = await evaluate("", { envId: "snake" }, ({ slots }) => [slots]);
  // @ts-expect-error: a mean is a number.
  result.metrics.won.mean satisfies string;
  // @ts-expect-error: an agent returns typed arrays.
  await evaluate("", { envId: "snake" }, () => [[1]]);
  // @ts-expect-error: a message is a string.
  error.message satisfies number;
}
