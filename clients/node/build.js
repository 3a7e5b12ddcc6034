// Builds generated/ from the repository's sources. npm runs it for `npm ci` and `npm pack`.
import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";

import loadWabt from "wabt";

const PROTO_FILES = ["agent", "env", "evaluator", "policy"].map(
  (name) => `simyard/v1/${name}.proto`,
);
const MESSAGE_TYPE_OPTIONS = [
  ...["--enums=String", "--longs=String", "--defaults", "--oneofs"], // As in protos.js.
  ...["--includeComments", "--importFileExtension=.js"],
  ...["--includeDirs=generated/protos", "--outDir=generated/messages"],
];

process.chdir(import.meta.dirname);
rmSync("generated", { recursive: true, force: true });
cpSync("../../LICENSE", "LICENSE");
for (const file of PROTO_FILES) cpSync(`../../protos/${file}`, `generated/protos/${file}`);

const kernels = (await loadWabt()).parseWat("kernels.wat", readFileSync("kernels.wat", "utf8"));
writeFileSync("generated/kernels.wasm", kernels.toBinary({}).buffer);

execFileSync("proto-loader-gen-types", [...MESSAGE_TYPE_OPTIONS, ...PROTO_FILES], {
  stdio: "inherit",
  shell: process.platform === "win32",
});
execFileSync("tsc", { stdio: "inherit", shell: process.platform === "win32" });
