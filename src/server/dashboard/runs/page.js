// The Runs page, which lists every run of the project.

import { h, show } from "../common/dom.js";
import { capitalized, cost, count, number } from "../common/format.js";
import { link } from "../common/router.js";
import {
  badge,
  button,
  empty,
  loading,
  meter,
  pageHeader,
  table,
  time,
} from "../common/widgets.js";
import { newRunButton } from "./new-run-dialog.js";

/** @import { App } from "../shell/shell.js" */

const PAGE_SIZE = 100;

/** @type {Record<Api.Merged, string>} */
const MERGED = { yes: "Merged", partly: "Partly merged", no: "Not merged" };

/** @param {App} app @param {AbortSignal} signal */
export function runsPage(app, signal) {
  const element = h("div", "page");
  let limit = PAGE_SIZE;
  const showMore = () => {
    limit += PAGE_SIZE;
    draw();
  };
  const draw = () => {
    const runs = app.runs.value;
    if (!runs) return show(element, loading());
    if (!runs.length) return show(element, pageHeader("Runs", ""), welcome(app));
    const going = runs.filter((run) => run.status === "running").length;
    const rows = runs.slice(0, limit).map((run) => row(run, app.needs.value ?? []));
    show(
      element,
      pageHeader("Runs", `${count(runs.length, "run")} in this project, ${going || "none"} going`),
      table("runs", ["Run", "Status", "Tasks done", "Cost", "Branch", "Started"], rows),
      runs.length > limit && button("Show older runs", showMore),
    );
  };
  app.runs.watch(signal, draw);
  app.needs.watch(signal, draw);
  return element;
}

/** @param {App} app */
function welcome(app) {
  const text = [
    "A run turns a plan or a goal into a tested branch. Those that you start with ",
    h("code", {}, "orchestrate run"),
    " appear here too.",
  ];
  return empty("runs", "No runs yet", text, newRunButton(app, "button primary"));
}

/** @param {Api.RunListing} run @param {Api.AttentionItem[]} needs */
function row(run, needs) {
  const { id, name, status, reason, done, tasks, branch, merged, started_at } = run;
  const progress = `${number(done)} of ${number(tasks)}`;
  const isWaiting = needs.some((need) => need.run === id);
  return h(
    "tr",
    { "data-key": id },
    h(
      "td",
      {},
      h("a", { class: "strong", href: link(["runs", id]) }, id),
      h("small", "words", name),
    ),
    h(
      "td",
      {},
      isWaiting ? badge("waiting", "Needs you") : badge(status),
      reason && h("small", "why", capitalized(reason)),
      merged && h("small", {}, MERGED[merged]),
    ),
    h("td", {}, h("div", "row", meter(progress, [["done", done]], tasks), progress)),
    h("td", {}, cost(run)),
    h("td", "mono muted words", branch ?? "–"),
    h("td", "muted", time(started_at)),
  );
}
