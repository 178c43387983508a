// A run with something on every page, in ordinary or in very long words.

import { until } from "./browser.js";
import { hold } from "./project.js";

/** @import { Project } from "./project.js" */
/** @typedef {{name: string, folder: string, text: string}} Words */

/** @type {Words} */
export const ORDINARY = { name: "totals", folder: "src", text: "Round each total to cents." };
/** @type {Words} */
export const LONG = {
  name: "a_very_long_name_".repeat(3),
  folder: "packages/storefront/src/components/widgets/forms/inputs/generated",
  text: `${"Unbroken".repeat(24)} ${"and many more words ".repeat(40)}`,
};

/** @param {Words} words */
export function filesOf({ name, folder, text }) {
  const code = `// ${text}\\nexport function total(cents) {\\n  return format('EUR', cents / 100);\\n}\\n`;
  return {
    "check.sh": `seq -f 'ok %g' 40; test -f broken || exit 0; echo "not ok 41 - ${text}"; exit 1`,
    "plan.toml": `name = "${name}"
      budget.usd = 5
      merge.verify = "sh check.sh"
      [tasks]
      landed = { prompt = "${text}", outputs = "${folder}/landed.js" }
      working = { prompt = "${text}", needs = "landed" }
      unsure = { prompt = "${text}", needs = "landed" }
      ${name} = { prompt = "${text}", needs = "landed", review = "user", verify = "sh check.sh" }
      last = { run = "true", needs = ["working", "${name}"] }
      [tasks.migrate]
      for_each = ["${folder}/cart.js", "${folder}/order.js"]
      run = "touch broken"
      verify = "sh check.sh"
      retries = 0`,
    "script.toml": `[[turn]]
      task = "working"
      steps = [{ say = "${text}" }, { read = "${folder}/landed.js" }, ${hold("never")}]
      [[turn]]
      task = "unsure"
      steps = [{ say = "BLOCKED: ${text}" }]
      [[turn]]
      steps = [
        { write = "${folder}/{task}.js", text = "${code}" },
        { write = "tests/{task}.test.js", text = "import '{task}.js';\\n" },
        { tokens = 18400, usd = 0.42 },
        { say = "Summary: ${text}" },
      ]`,
  };
}

/** Starts the run, and returns when nothing more will happen in it.
 * @param {Project} project @param {Words} words */
export async function fill(project, { name, folder, text }) {
  const run = `${name}-1`;
  await project.call("run_start", { plan: "plan.toml", id: run });
  await until("the run has settled", async () => {
    /** @type {{tasks: Api.TaskStatus[]}} */
    const { tasks } = await project.call("status", { run });
    const states = tasks.map((task) => task.status).sort();
    return states.join(" ") === "blocked done failed failed pending running waiting";
  });
  await project.call("send", { run, task: "working", text });
  await project.call("mail_send", {
    run,
    from: `${name}-member`,
    to: "user",
    subject: text.slice(0, 190),
    body: text,
  });
  await project.call("chat_post", { run, text, as: `${name}-member` });
  await project.call("queue_add", { run, text, id: `${name}-item` });
  await project.call("queue_claim", { run, id: `${name}-item`, as: `${name}-member` });
  await project.call("stream_add", { run, text });
  return { run, reviewed: name, failed: `migrate[${folder}/cart.js]` };
}
