// An answer goes to the request on its card.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open, press, runIs, sees, startRun, visit } from "./rig.js";

// The scripted agent asks one thing at a time. This one asks two, and reports the answers.
const AGENT = String.raw`
  const send = (frame) => console.log(JSON.stringify({ jsonrpc: "2.0", ...frame }));
  const commands = { risky: "deploy production", harmless: "# note\ntouch note \x1b[2K" };
  const options = [
    { optionId: "yes", name: "Yes", kind: "allow_once" },
    { optionId: "no", name: "No", kind: "reject_once" },
  ];
  const answers = [];
  let prompt, cwd;
  require("node:readline").createInterface(process.stdin).on("line", (line) => {
    const { id, method, params, result } = JSON.parse(line);
    if (method === "initialize") send({ id, result: { protocolVersion: 1 } });
    if (method === "session/new") {
      cwd = params.cwd;
      send({ id, result: { sessionId: "s" } });
    }
    if (method === "session/prompt") {
      prompt = id;
      for (const [id, command] of Object.entries(commands)) {
        const toolCall = { toolCallId: id, kind: "execute", rawInput: { command } };
        send({ id, method: "session/request_permission", params: { sessionId: "s", toolCall, options } });
      }
    }
    if (result && answers.push(id + " " + result.outcome.optionId) === 2) {
      require("node:fs").writeFileSync(cwd + "/answers.txt", answers.join(", "));
      send({ id: prompt, result: { stopReason: "end_turn" } });
    }
  });`;

test("of two open requests, Allow grants the one on its card", async (t) => {
  const { project, page } = await open(t, {
    "agents.toml": `[agents.asker]
      command = ${JSON.stringify(process.execPath)}
      args = ${JSON.stringify(["-e", AGENT])}
      [permissions]
      ask = "execute"`,
    "plan.toml": `[tasks.a]\nprompt = "Work."`,
  });
  await startRun(project, page);
  await visit(page, /^Needs you/);
  const harmless = page.getByRole("article").filter({ hasText: "touch note" });
  const risky = page.getByRole("article").filter({ hasText: "deploy production" });
  await risky.waitFor();
  const shown = await harmless.locator("pre").innerText();
  assert.equal(shown, "execute `# note\ntouch note \\u{1b}[2K`");
  await sees(page, "1 task cannot go on alone");

  await press(harmless, "Allow");
  await harmless.waitFor({ state: "detached" });
  await press(risky, "Deny");
  await sees(page, "Nothing needs you");
  await page.goBack();
  await runIs(page, "Done");
  await visit(page, "Changes");
  await sees(page, "harmless yes, risky no");
});
