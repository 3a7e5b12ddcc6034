// The services and messages of the protos, which build.js copies into the package.
import { join } from "node:path";

import loader from "@grpc/proto-loader";

const PROTO_FILES = ["agent", "env", "policy"].map((name) => `simyard/v1/${name}.proto`);
const definitions = loader.loadSync(PROTO_FILES, {
  includeDirs: [join(import.meta.dirname, "generated/protos")],
  enums: String,
  longs: String,
  defaults: true,
  oneofs: true,
});

/**
 * Returns a service's methods, each with its serializers.
 * @param {"AgentService" | "EnvService" | "PolicyService"} service
 */
export const getServiceDefinition = (service) =>
  /** @type {loader.ServiceDefinition} */ (definitions[`simyard.v1.${service}`]);
