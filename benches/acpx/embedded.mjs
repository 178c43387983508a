// node embedded.mjs AGENT_COMMAND PROMPT...: each prompt in a new session of acpx's embedded runtime.
import { homedir } from "node:os";
import { createAcpRuntime, createAgentRegistry, createRuntimeStore } from "acpx/runtime";

const [command, ...prompts] = process.argv.slice(2);
const runtime = createAcpRuntime({
  cwd: process.cwd(),
  sessionStore: createRuntimeStore({ stateDir: `${homedir()}/.acpx` }),
  agentRegistry: createAgentRegistry({ overrides: { agent: command } }),
  permissionMode: "approve-all",
});
for (const [number, text] of prompts.entries()) {
  const name = `task-${number}`;
  const handle = await runtime.ensureSession({ sessionKey: name, agent: "agent", mode: "oneshot" });
  for await (const event of runtime.runTurn({ handle, text, mode: "prompt", requestId: name })) {
    if (event.type === "error") throw new Error(event.message);
  }
}
