// What a task, or a whole run, has changed. A large patch is shown a part at a time.

import { h, show } from "../common/dom.js";
import { count, number } from "../common/format.js";
import { loadLiveInto } from "../common/live-updates.js";
import { button, empty } from "../common/widgets.js";
import { parsePatch } from "./parse-patch.js";

/** @import { FileChange, Line } from "./parse-patch.js" */
/** @import { RunState } from "./state.js" */
/** @import { App } from "../shell/shell.js" */

const FILES_AT_ONCE = 50;
const LINES_AT_ONCE = 400;
/** The files after this many lines start folded. */
const LINES_UNFOLDED = 800;
const SIGNS = { added: "+", removed: "−", same: "", note: "" };

/** @param {App} app @param {RunState} state @param {string | undefined} task @param {AbortSignal} signal */
export function diffView({ connection }, state, task, signal) {
  const element = h("div", { class: "pane stack diff", tabindex: 0 });
  let fileLimit = FILES_AT_ONCE;
  /** How many lines of a file the reader has asked for, by its path.
   * @type {Map<string, number>} */
  const asked = new Map();
  /** @type {Api.RunDiff | undefined} */
  let diff;
  /** @type {FileChange[]} */
  let files = [];

  /** @param {FileChange} file @param {boolean} startsOpen */
  const fileElement = (file, startsOpen) => {
    const { path, note, lines } = file;
    const limit = asked.get(path) ?? (startsOpen ? LINES_AT_ONCE : 0);
    const showMore = () => {
      asked.set(path, limit + LINES_AT_ONCE);
      draw();
    };
    const ontoggle = (/** @type {ToggleEvent} */ event) =>
      event.newState === "open" && !limit && showMore();
    return h(
      "details",
      { class: "file card", "data-key": path, open: startsOpen, ontoggle },
      h("summary", {}, h("b", "mono words", path), h("small", "grow", note), lineCounts([file])),
      h("div", "lines", lines.slice(0, limit).map(lineElement)),
      lines.length > limit &&
        button(`Show more of ${count(lines.length - limit, "line")}`, showMore, {
          class: "button quiet",
        }),
    );
  };
  const showMoreFiles = () => {
    fileLimit += FILES_AT_ONCE;
    draw();
  };
  const draw = () => {
    if (!files.length) {
      const when = task
        ? "A task's work is saved when its turn ends."
        : "Work appears here as it lands.";
      return show(element, empty("file", "No changes", when));
    }
    let linesAbove = 0;
    show(
      element,
      h(
        "p",
        "row",
        h("span", "muted", `${count(files.length, "file")} changed`),
        lineCounts(files),
      ),
      diff?.is_cut &&
        h(
          "p",
          { class: "notice", "data-state": "waiting" },
          "The patch is too large to show whole. This is its start.",
        ),
      files.slice(0, fileLimit).map((file) => {
        const startsOpen = linesAbove < LINES_UNFOLDED;
        linesAbove += Math.min(file.lines.length, LINES_AT_ONCE);
        return fileElement(file, startsOpen);
      }),
      files.length > fileLimit && button("Show more files", showMoreFiles),
    );
  };
  const load = () => connection.get("diff", { run: state.id, task });
  return loadLiveInto(element, connection, signal, load, (answer) => {
    if (answer.patch === diff?.patch && !element.querySelector(".problem")) return;
    diff = answer;
    files = parsePatch(answer.patch);
    draw();
  });
}

/** @param {FileChange[]} files */
function lineCounts(files) {
  const sum = (/** @type {"added" | "removed"} */ side) =>
    h("span", side, SIGNS[side] + number(files.reduce((total, file) => total + file[side], 0)));
  return h("span", "tally", sum("added"), sum("removed"));
}

/** The numbers and the sign are drawn by the style sheet, so that a copy holds only the code.
 * @param {Line} line */
function lineElement({ kind, text, before, after }) {
  const numbers = { class: `line ${kind}`, "data-before": before, "data-after": after };
  const tag = kind === "added" ? "ins" : kind === "removed" ? "del" : "span";
  return h("div", numbers, h(tag, { "data-sign": SIGNS[kind] }, text));
}
