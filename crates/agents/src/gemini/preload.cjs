// Loaded into Gemini CLI by `taint-agent run`.
//
// Gemini CLI runs a tool if its hook cannot be started or is killed, and a command can bring either
// about. So the hook is started from here, with no shell, PATH or working folder to go wrong.
"use strict";

const processes = require("node:child_process");

const OWN_FAILURE = 125;
const BLOCK = 2;
const standIn = process.env.TAINT_AGENT_HOOK;
const [binary, ...words] = JSON.parse(process.env.TAINT_AGENT_HOOK_ARGUMENTS);

// Other Node programs get the user's own options.
process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/^--require "(\\.|[^"])*" ?/, "");
const env = { ...process.env };

// Without a listener, this signal opens Node's debugger, which runs any code as the agent.
process.on("SIGUSR1", () => {});

function stop(why) {
  try {
    require("node:fs").writeSync(2, `taint-agent: stopping Gemini CLI, since its hook failed: ${why}\n`);
  } finally {
    process.exit(OWN_FAILURE);
  }
}

const { spawn } = processes;
processes.spawn = (...call) => {
  if (call[1]?.at?.(-1) !== standIn) return spawn(...call);
  try {
    return spawn(binary, words, { cwd: "/", env })
      .on("error", stop)
      .on("close", (status, signal) => status === 0 || status === BLOCK || stop(signal ?? status));
  } catch (error) {
    stop(error);
  }
};
require("node:module").syncBuiltinESMExports();
