// Shows a patch by file, in the colours of its syntax. A large one is shown a part at a time.

import { h, show } from "../../common/dom.js";
import { count, number } from "../../common/format.js";
import { loadLive } from "../../common/live-updates.js";
import { link } from "../../common/router.js";
import { button, empty, errorMessage, loading, moreButton } from "../../common/widgets.js";
import { parsePatch } from "./parse-patch.js";
import { tokenizeLines } from "./syntax.js";

/** @import { Comments } from "../../review/comments.js" */
/** @import { App } from "../../shell/shell.js" */
/** @import { RunState } from "../state.js" */
/** @import { FileChange, Line } from "./parse-patch.js" */
/** @import { Token } from "./syntax.js" */

const FILES_AT_ONCE = 50;
const LINES_AT_ONCE = 400;
/** The files after this many lines start folded. */
const LINES_UNFOLDED = 800;
const SIGNS = { added: "+", removed: "−", same: "", note: "" };

/** What a task, or a whole run, has changed.
 * @param {App} app @param {RunState} state @param {string | undefined} task @param {AbortSignal} signal */
export function diffView({ connection }, { id: run }, task, signal) {
  const when = task
    ? "A task's work is saved when its turn ends."
    : "Work appears here as it lands.";
  const patch = new PatchView(when);
  patch.showInstead(loading());
  loadLive(
    connection,
    signal,
    () => connection.get("diff", { run, task }),
    (diff) => patch.show(diff),
    (apiError) => patch.showInstead(errorMessage(apiError)),
  );
  const review =
    task && h("a", { class: "link", href: link(["review", run, task]) }, "Open beside its receipt");
  return h("div", { class: "pane stack", tabindex: 0 }, review, patch.element);
}

export class PatchView {
  element = h("div", "stack diff");
  #whenEmpty;
  /** @type {Api.RunDiff | undefined} */
  #diff;
  /** @type {FileChange[]} */
  #files = [];
  #fileLimit = FILES_AT_ONCE;
  /** How many lines of a file the reader has asked for, by its path.
   * @type {Map<string, number>} */
  #asked = new Map();
  /** @type {Comments | undefined} */
  #comments;
  #drawnComments = "";

  /** @param {string} whenEmpty */
  constructor(whenEmpty) {
    this.#whenEmpty = whenEmpty;
    this.element.addEventListener("keydown", moveBetweenLines);
  }

  /** @param {Api.RunDiff} diff @param {Comments} [comments] With these, each line takes a comment. */
  show(diff, comments) {
    const [isNew, written] = [
      diff.patch !== this.#diff?.patch,
      JSON.stringify(comments?.all ?? null),
    ];
    this.#comments = comments;
    if (!isNew && written === this.#drawnComments) return;
    if (isNew) this.#files = parsePatch(diff.patch);
    [this.#diff, this.#drawnComments] = [diff, written];
    this.#draw();
  }

  /** @param {HTMLElement} message */
  showInstead(message) {
    this.#diff = undefined;
    show(this.element, message);
  }

  /** @param {string} path */
  has(path) {
    return this.#files.some((file) => file.path === path);
  }

  /** Unfolds a file, and moves to it.
   * @param {string} path */
  reveal(path) {
    const index = this.#files.findIndex((file) => file.path === path);
    this.#fileLimit = Math.max(this.#fileLimit, index + 1);
    this.#draw();
    const file = this.element.querySelectorAll("details")[index];
    file.open = true;
    file.scrollIntoView();
    file.querySelector("summary")?.focus();
  }

  #draw() {
    const files = this.#files;
    if (!files.length) return show(this.element, empty("file", "No changes", this.#whenEmpty));
    const showMore = () => {
      this.#fileLimit += FILES_AT_ONCE;
      this.#draw();
    };
    const cut =
      "The patch is too large to show whole. This is its start, and `orchestrate diff` prints it all.";
    let linesAbove = 0;
    show(
      this.element,
      h(
        "p",
        "row",
        h("span", "muted", `${count(files.length, "file")} changed`),
        lineCounts(files),
      ),
      this.#diff?.is_cut && h("p", { class: "notice", "data-state": "waiting" }, cut),
      files.slice(0, this.#fileLimit).map((file) => {
        const startsOpen = linesAbove < LINES_UNFOLDED;
        linesAbove += Math.min(file.lines.length, LINES_AT_ONCE);
        return this.#fileElement(file, startsOpen);
      }),
      moreButton(files.length - this.#fileLimit, "more files", showMore),
    );
  }

  /** @param {FileChange} file @param {boolean} startsOpen */
  #fileElement(file, startsOpen) {
    const { path, note, lines } = file;
    const limit = this.#asked.get(path) ?? (startsOpen ? LINES_AT_ONCE : 0);
    const showMore = () => {
      this.#asked.set(path, limit + LINES_AT_ONCE);
      this.#draw();
    };
    const ontoggle = (/** @type {ToggleEvent} */ event) =>
      event.newState === "open" && !limit && showMore();
    const shown = lines.slice(0, limit);
    const tokens = tokenizeLines(path, shown);
    const first = shown.find((line) => line.kind !== "note");
    const rows = shown.flatMap((line, index) => [
      lineElement(line, tokens[index], this.#commentButton(path, line, line === first)),
      line.kind !== "note" && this.#comments?.below(path, line),
    ]);
    return h(
      "details",
      { class: "file card", "data-key": path, open: startsOpen, ontoggle },
      h(
        "summary",
        {},
        h("span", "grow words", h("b", "mono", path), " ", h("small", {}, note)),
        this.#diff?.test_files.includes(path) && h("span", "tag fixed", "test"),
        lineCounts([file]),
      ),
      h("div", "lines", rows),
      lines.length > limit &&
        button(`Show more of ${count(lines.length - limit, "line")}`, showMore, {
          class: "button quiet",
        }),
    );
  }

  /** Tab stops only at a file's first line, and the arrows go on from there.
   * @param {string} path @param {Line} line @param {boolean} isFirst */
  #commentButton(path, line, isFirst) {
    if (!this.#comments || line.kind === "note") return null;
    const which = line.after === undefined ? `removed line ${line.before}` : `line ${line.after}`;
    return button(null, () => this.#comments?.edit(path, line), {
      class: "comment-button",
      "aria-label": `Comment on ${which}`,
      tabindex: isFirst ? 0 : -1,
    });
  }
}

/** @param {KeyboardEvent} event */
function moveBetweenLines(event) {
  const { key, target } = event;
  const step = key === "ArrowDown" ? 1 : key === "ArrowUp" && -1;
  if (!step || !(target instanceof HTMLElement) || !target.matches(".comment-button")) return;
  event.preventDefault();
  const buttons = target.closest(".lines")?.querySelectorAll(".comment-button") ?? [];
  const next = buttons[[...buttons].indexOf(target) + step];
  if (next instanceof HTMLElement) next.focus();
}

/** @param {FileChange[]} files */
function lineCounts(files) {
  const sum = (/** @type {"added" | "removed"} */ side) =>
    h("span", side, SIGNS[side] + number(files.reduce((total, file) => total + file[side], 0)));
  return h("span", "tally", sum("added"), sum("removed"));
}

/** The numbers and the sign are drawn by the style sheet, so that a copy holds only the code.
 * @param {Line} line @param {Token[]} tokens @param {HTMLElement | null} commentButton */
function lineElement({ kind, before, after }, tokens, commentButton) {
  const numbers = { class: `line ${kind}`, "data-before": before, "data-after": after };
  const tag = kind === "added" ? "ins" : kind === "removed" ? "del" : "span";
  const code = tokens.map(([type, text]) =>
    type === "plain" ? text : h("span", `syntax-${type}`, text),
  );
  return h("div", numbers, commentButton, h(tag, { "data-sign": SIGNS[kind] }, code));
}
