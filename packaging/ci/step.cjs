// Starts action.sh. Only a JavaScript action can have a step at the end of the job.
"use strict";

const { spawnSync } = require("node:child_process");

const env = { ...process.env };
// The runner keeps the hyphens of an input's name, which a shell cannot read.
for (const name of Object.keys(env).filter((name) => name.startsWith("INPUT_"))) {
  env[name.replaceAll("-", "_")] = env[name];
}
process.exit(spawnSync("bash", [`${__dirname}/action.sh`], { env, stdio: "inherit" }).status ?? 1);
