// A task's live transcript: its prompts, replies and tool calls.

import { h, oncePerFrame, show, showLog } from "../../common/dom.js";
import { empty, errorMessage, loading, mark, output, time } from "../../common/widgets.js";

/** @import { RunState } from "../state.js" */
/** @import { App } from "../../shell/shell.js" */

/** Anything longer starts folded. */
const MAX_UNFOLDED_LENGTH = 900;
/** The server sends no more than this many. */
const MAX_REMARKS = 300;

/** @type {Map<string | undefined, Api.TaskState>} */
const TOOL_STATES = new Map([
  ["completed", "done"],
  ["failed", "failed"],
  ["in_progress", "running"],
]);

/** @param {App} app @param {RunState} state @param {string} task @param {AbortSignal} signal */
export function transcriptView({ connection }, state, task, signal) {
  const element = h(
    "div",
    { class: "pane transcript", role: "log", "aria-label": "Transcript", tabindex: 0 },
    loading(),
  );
  /** @type {Api.TranscriptItem[]} */
  let remarks = [];
  const redraw = oncePerFrame(signal, () => {
    const silence = "What the task is told, says and does appears here as it happens.";
    showLog(
      element,
      remarks.length >= MAX_REMARKS &&
        h(
          "small",
          {},
          "These are the latest. ",
          h("code", {}, "orchestrate transcript"),
          " has the rest.",
        ),
      remarks.length ? entriesOf(remarks) : empty("team", "Nothing said yet", silence),
    );
  });
  connection.subscribe(
    signal,
    "transcript",
    { run: state.id, task },
    (update) => {
      remarks = update.remarks;
      redraw();
    },
    (apiError) => show(element, errorMessage(apiError)),
  );
  return element;
}

/** @param {Api.TranscriptItem[]} remarks */
function entriesOf(remarks) {
  /** @type {Api.TranscriptItem[]} */
  const joined = [];
  for (const remark of remarks) {
    const last = joined.at(-1);
    // A command's output comes a line at a time, and a tool's in pieces.
    if (remark.kind === "output" && last?.kind === "output" && last.call === remark.call) {
      last.text += (remark.call ? "" : "\n") + remark.text;
    } else joined.push({ ...remark });
  }
  return joined.map((remark) => {
    const entry = entryOf(remark);
    // The oldest remarks drop out, so a position would not name the same one for long.
    entry.dataset.key = `${remark.kind} ${remark.kind === "output" ? remark.call : remark.at}`;
    return entry;
  });
}

/** @param {Api.TranscriptItem} remark */
function entryOf({ at, kind, text, call, status }) {
  /** @param {string} label @param {HTMLElement} body @param {boolean} open */
  const folded = (label, body, open) =>
    h(
      "details",
      { class: kind, open },
      h("summary", {}, h("span", "grow", label), at && time(at)),
      body,
    );
  switch (kind) {
    case "prompt":
      return folded("Prompt", h("p", "words", text.trim()), text.length <= MAX_UNFOLDED_LENGTH);
    case "thought":
      return folded("Thinking", h("p", "words muted", text.trim()), false);
    case "tool":
      return h(
        "div",
        "tool row top",
        mark(TOOL_STATES.get(status) ?? "pending", status),
        h("span", "mono words", text),
      );
    case "output":
      return call
        ? folded("Output", output(text), text.length <= MAX_UNFOLDED_LENGTH)
        : h("pre", "block", text);
    default:
      return h("p", "reply words", text.trim());
  }
}
