// Queues an evaluation over AMQP, and prints the reply. With SIMYARD_BROKER_URL set:
//   npm ci && node evaluate.js '{"target": "pretrained/bicnet-3m", "episodes": 1000}'
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import amqp from "amqplib";

// As for the evaluator, any ssl_* parameter enables TLS. Node.js verifies the host name.
const url = new URL(process.env.SIMYARD_BROKER_URL);
const query = Object.fromEntries(url.searchParams);
if (Object.keys(query).some((name) => name.startsWith("ssl_"))) url.protocol = "amqps:";
const readPem = (path) => (path ? readFileSync(path) : undefined);
const connection = await amqp.connect(url.href, {
  ca: readPem(query.ssl_ca_certs),
  cert: readPem(query.ssl_certfile),
  key: readPem(query.ssl_keyfile ?? query.ssl_certfile),
  servername: query.ssl_server_hostname,
});
const channel = await connection.createConfirmChannel();
await channel.checkQueue("simyard.jobs"); // The evaluator declares it.
const { queue: replyTo } = await channel.assertQueue("", { exclusive: true });
const replyMessage = new Promise((resolve) => channel.consume(replyTo, resolve, { noAck: true }));

const properties = { replyTo, correlationId: randomUUID(), persistent: true };
channel.sendToQueue("simyard.jobs", Buffer.from(process.argv[2]), properties);
await channel.waitForConfirms();

const reply = JSON.parse((await replyMessage).content);
console.log(JSON.stringify(reply, null, 2));
await connection.close();
process.exitCode = reply.state === "done" ? 0 : 1;
