// The panes of a task that show its checks, its receipt and its prompt.

import { h } from "../../common/dom.js";
import { capitalized, duration, number } from "../../common/format.js";
import { copy } from "../../common/overlays.js";
import { taskLink } from "../../common/router.js";
import { empty, iconButton, logTail, mark, output, section, time } from "../../common/widgets.js";

/** @import { Child } from "../../common/dom.js" */

const MAX_NEEDS = 50;

/** @param {string} title @param {Child[]} items */
function listed(title, items) {
  const rows = items.filter(Boolean).map((item) => h("li", "row top words", item));
  return rows.length > 0 && section(title, h("ul", "stack tight", rows));
}

/** @param {string} text */
function code(text) {
  return h("span", "mono", text);
}

/** @param {Api.ChangedChecks | null} changed */
function changedChecks(changed) {
  if (!changed) return false;
  /** @param {string} label @param {string[]} names */
  const labelled = (label, names) => names.map((name) => h("span", {}, label, code(name)));
  return listed("Changed checks", [
    ...labelled("Fails as it was: ", changed.failing),
    ...labelled("No longer runs: ", changed.removed),
    ...labelled("Changed file: ", changed.files),
    `The author's reason: ${changed.reason ?? "none given"}`,
  ]);
}

/** @param {string[]} hosts */
function refusedHosts(hosts) {
  if (!hosts.length) return null;
  const where =
    "To allow them, add this under [workspace] in the plan, or to the agent in agents.toml:";
  const line = `hosts = [${hosts.map((host) => JSON.stringify(host)).join(", ")}]`;
  const copyLine = iconButton("copy", "Copy the line", () => copy(line));
  return section(
    "Hosts that the sandbox refused",
    h("p", "muted", where),
    h("div", "row top", h("pre", "block grow", line), copyLine),
  );
}

/** What failed, and the lines of its output that say why.
 * @param {string} message @param {string | null | undefined} excerpt */
export function failureNotice(message, excerpt) {
  const attributes = { class: "failure notice stack tight", "data-state": "failed" };
  return h("div", attributes, h("p", "words", capitalized(message)), excerpt && output(excerpt));
}

/** Each run of the task's checks. The row of one that failed opens its output.
 * @param {Api.TaskDetail} task */
export function checkRuns({ checks, unchecked }) {
  const none = unchecked
    ? "The plan gives this task no check, so only the agent vouches for it."
    : "None of its own has run. Checks of the branch are in the run's log.";
  const row = (/** @type {Api.TimedCheck} */ check) => {
    const { at, command, passed, flaky, millis } = check;
    const cells = [
      mark(passed ? "done" : "failed", passed ? "passed" : "failed"),
      h("span", "mono grow", command),
      h("small", "fixed", flaky && "flaky · ", `${duration(millis / 1000)} · `, time(at)),
    ];
    if (!check.output) return cells;
    return h("details", "grow", h("summary", {}, cells), h("pre", "block", check.output));
  };
  return listed("Checks", checks.map(row)) || section("Checks", h("p", "muted", none));
}

/** @param {Api.TaskDetail} task */
export function checks(task) {
  const escalation = (/** @type {Api.Escalation} */ { from, to, failure, ref }) =>
    h(
      "span",
      {},
      h("b", {}, `From ${from.join(", ")} to ${to.join(", ")}: `),
      failure.message,
      ref && [". The failed work is at ", code(ref)],
    );
  return [
    changedChecks(task.changed_checks),
    checkRuns(task),
    listed("Escalations", task.escalations.map(escalation)),
    task.log_tail && section("End of the log", logTail(task.log_tail)),
  ];
}

/** @param {Api.TaskDetail} task */
export function receipt({ receipt, changed_checks }) {
  if (!receipt)
    return empty("file", "No receipt yet", "A task gets one when its work has passed its checks.");
  const { summary, files, more_files, verified, proved_by, approved_by, pointers } = receipt;
  /** @param {boolean} isSeen @param {Child[]} words */
  const evidence = (isSeen, ...words) => [
    mark(isSeen ? "done" : "skipped"),
    h("span", {}, ...words),
  ];
  return [
    section("The agent's summary", h("p", "words", summary || "None given.")),
    listed("What orchestrate saw", [
      ...verified.map((command) => evidence(true, "Passed: ", code(command))),
      ...(receipt.known_failures ?? []).map((test) =>
        evidence(false, "Fails, as it did before: ", code(test)),
      ),
      !verified.length && evidence(false, "Unchecked: the task has no check"),
      proved_by && evidence(true, "Failed without the fix, as it must: ", code(proved_by)),
      approved_by && evidence(true, `Approved in review by ${approved_by}`),
      ...pointers.map(([path, isRead]) =>
        evidence(isRead, isRead ? "Read: " : "Not seen read: ", code(path)),
      ),
    ]),
    changedChecks(changed_checks),
    refusedHosts(receipt.sandbox?.refused_hosts ?? []),
    listed("Claims, not confirmed", receipt.claims),
    listed("Open questions", receipt.open_questions),
    listed("Files", [...files.map(code), more_files > 0 && `and ${number(more_files)} more`]),
  ];
}

/** @param {Api.TaskDetail} task @param {string} run */
export function promptPane({ title, prompt, outputs, needs, branch }, run) {
  const links = needs
    .slice(0, MAX_NEEDS)
    .map((need) => h("a", { class: "link", href: taskLink(run, need) }, need));
  return [
    title && section("Title", h("p", "words", title)),
    section("Prompt", h("p", "words", prompt)),
    listed("Needs", [
      ...links,
      needs.length > MAX_NEEDS && `and ${number(needs.length - MAX_NEEDS)} more`,
    ]),
    listed(
      "Outputs",
      outputs.map((path) => h("span", "mono", path)),
    ),
    branch && section("Branch", h("p", "mono words", branch)),
  ];
}
