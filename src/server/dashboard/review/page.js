// The page for judging one task's work: its diff, beside its receipt, its checks and its changed tests.

import { toApiError } from "../common/connection.js";
import { h, show } from "../common/dom.js";
import { count } from "../common/format.js";
import { loadLive } from "../common/live-updates.js";
import { linkWith, route, taskLink } from "../common/router.js";
import { badge, button, errorMessage, loading, section, tabs } from "../common/widgets.js";
import { PatchView } from "../run/diff/patch-view.js";
import { checkRuns, receipt } from "../run/task/details.js";
import { Comments } from "./comments.js";
import { verdictButtons } from "./verdict.js";

/** @import { ApiError, Connection } from "../common/connection.js" */
/** @import { App } from "../shell/shell.js" */

/**
 * @typedef {object} Work
 * @property {Api.TaskDetail} detail
 * @property {Api.RunDiff} [latest] What has changed since the last request for changes.
 * @property {Api.RunDiff} [whole]
 * @property {ApiError} [whyNoDiff]
 */

const [SINCE, ALL] = ["since your review", "all changes"];

/** @param {App} app @param {string} run @param {string} task @param {AbortSignal} signal */
export function reviewPage(app, run, task, signal) {
  const { connection, canSteer } = app;
  const head = h("header", "page-header wrap");
  const round = h("div", "stack tight trouble");
  const evidence = h("section", { class: "review-evidence stack", "aria-label": "Evidence" });
  const patch = new PatchView("A task's work is saved when its turn ends.");
  const leave = () => location.assign(taskLink(run, task));
  /** @type {Work | undefined} */
  let work;

  const draw = () => {
    const need = work && openReviewOf(app, run, work.detail);
    const comments = need?.can_hear && canSteer ? new Comments(need, draw) : undefined;
    show(
      head,
      title(run, task, work?.detail, need, work?.whole && comments),
      need && canSteer && h("div", "row wrap", verdictButtons(connection, need, leave)),
    );
    if (!work) return;
    const { detail, latest, whole, whyNoDiff } = work;
    const chosen = route.value.query.get("show") === "all" ? ALL : SINCE;
    const diff = chosen === ALL ? whole : latest;
    show(round, latest?.since_request ? lastRequest(latest.since_request, chosen) : null);
    if (diff) patch.show(diff, comments);
    if (whyNoDiff) patch.showInstead(errorMessage(whyNoDiff));
    show(
      evidence,
      h("h2", {}, "Evidence"),
      whole && changedTests(whole.test_files, patch),
      checkRuns(detail),
      receipt(detail),
    );
  };
  const showWork = (/** @type {Work} */ loaded) => {
    work = loaded;
    draw();
  };
  const showError = (/** @type {ApiError} */ error) => patch.showInstead(errorMessage(error));
  patch.showInstead(loading());
  loadLive(connection, signal, () => loadWork(connection, run, task), showWork, showError);
  for (const source of [app.needs, route]) source.watch(signal, draw);
  const changes = h("section", { class: "stack", "aria-label": "Changes" }, round, patch.element);
  return h("div", "page review", head, h("div", "review-columns", changes, evidence));
}

/** The diff is asked for last, so that it is never older than the request in `detail`.
 * @param {Connection} connection @param {string} run @param {string} task @returns {Promise<Work>} */
async function loadWork(connection, run, task) {
  const detail = await connection.get("task", { run, task });
  try {
    const latest = await connection.get("diff", { run, task, since_review: true });
    const isWhole = latest.since_request === null;
    return {
      detail,
      latest,
      whole: isWhole ? latest : await connection.get("diff", { run, task }),
    };
  } catch (error) {
    if (toApiError(error).isOffline) throw error;
    // A run in a shared folder has no diff, and its work is judged by the evidence alone.
    return { detail, whyNoDiff: toApiError(error) };
  }
}

/** A later round is left out until its diff is on screen, or a verdict would go to work that nobody has seen.
 * @param {App} app @param {string} run @param {Api.TaskDetail} detail */
function openReviewOf(app, run, { id, requests }) {
  const shown = requests.find(({ kind }) => kind === "review");
  const isShown = (/** @type {Api.AttentionItem} */ need) =>
    need.run === run && need.task === id && need.request === shown?.id;
  return shown && app.needs.value?.find(isShown);
}

/** @param {string} request @param {string} chosen */
function lastRequest(request, chosen) {
  const linkTo = (/** @type {string} */ name) => linkWith({ show: name === ALL ? "all" : null });
  return [
    h("p", { class: "block scrolls", tabindex: 0 }, h("b", {}, "You asked: "), request),
    tabs("Rounds of the review", [SINCE, ALL], chosen, linkTo),
  ];
}

/**
 * @param {string} run
 * @param {string} task
 * @param {Api.TaskDetail | undefined} detail
 * @param {Api.AttentionItem | undefined} need
 * @param {Comments | undefined} comments
 */
function title(run, task, detail, need, comments) {
  const written = comments?.all.length;
  const hint = written
    ? `${count(written, "comment")}, not sent yet`
    : "Press a line's number to comment.";
  return h(
    "div",
    "review-title",
    h("h1", "words", task),
    h(
      "p",
      "row wrap",
      need ? badge("waiting", "Needs your review") : detail && badge(detail.status),
      h("a", { class: "link words", href: taskLink(run, task) }, `Open it in ${run}`),
      comments && h("span", "muted", hint),
    ),
  );
}

/** @param {string[]} paths @param {PatchView} patch */
function changedTests(paths, patch) {
  const jump = (/** @type {string} */ path) =>
    h(
      "li",
      {},
      patch.has(path)
        ? button(path, () => patch.reveal(path), { class: "link mono words" })
        : h("span", "mono words", path),
    );
  const none = h("p", "muted", "No test file has changed.");
  return section("Changed tests", paths.length ? h("ul", "stack tight", paths.map(jump)) : none);
}
