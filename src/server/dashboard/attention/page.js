// The "Needs you" page: every request that waits for a person, with the buttons that answer it.

import { h, show } from "../common/dom.js";
import { capitalized, count } from "../common/format.js";
import { link } from "../common/router.js";
import { badge, empty, loading, moreButton, pageHeader } from "../common/widgets.js";
import { attentionCard } from "./card.js";
import { pausedRuns } from "./waiting.js";

/** @import { App } from "../shell/shell.js" */

const CARDS_AT_ONCE = 200;

/** @param {App} app @param {AbortSignal} signal */
export function attentionPage(app, signal) {
  const element = h("div", "page narrow");
  let limit = CARDS_AT_ONCE;
  const showMore = () => {
    limit += CARDS_AT_ONCE;
    draw();
  };
  const draw = () => {
    const needs = app.needs.value;
    if (!needs) return show(element, loading());
    const calm = "Permission requests, approvals and questions from every run appear here.";
    const tasks = new Set(needs.map(({ run, task }) => `${run}/${task}`)).size;
    const paused = pausedRuns(app);
    show(
      element,
      pageHeader("Needs you", tasks > 0 && `${count(tasks, "task")} cannot go on alone`),
      needs.length + paused.length === 0 && empty("done", "Nothing needs you", calm),
      needs.slice(0, limit).map((need) => attentionCard(app, need, true)),
      moreButton(needs.length - limit, "the rest", showMore),
      paused.length > 0 && h("h2", {}, "Paused runs"),
      paused.map(pausedCard),
    );
  };
  app.needs.watch(signal, draw);
  app.runs.watch(signal, draw);
  return element;
}

/** @param {Api.RunListing} run */
function pausedCard({ id, reason }) {
  const name = h("a", { class: "strong words", href: link(["runs", id]) }, id);
  return h(
    "article",
    { class: "need card", "data-key": id, "aria-label": `${id} is paused` },
    h("header", "row wrap", name, badge("paused")),
    h("p", { class: "words", tabindex: 0 }, capitalized(reason ?? "")),
  );
}
