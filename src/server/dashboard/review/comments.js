// The comments that a person has made on the lines of one round of a review, until they are sent.

import { h } from "../common/dom.js";
import { loadDraft, saveDraft } from "../common/drafts.js";
import { openFormDialog } from "../common/overlays.js";
import { button, field } from "../common/widgets.js";
import { placeOf } from "./request-text.js";

/** @import { Line } from "../run/diff/parse-patch.js" */
/** @import { LineComment } from "./request-text.js" */

export class Comments {
  #key;
  #changed;

  /** @param {Api.AttentionItem} need @param {() => void} changed */
  constructor({ run, task, request }, changed = () => {}) {
    this.#key = JSON.stringify(["comments", run, task, request]);
    this.#changed = changed;
  }

  get all() {
    return /** @type {LineComment[]} */ (loadDraft(this.#key) ?? []);
  }

  clear() {
    saveDraft(this.#key, null);
  }

  /** Asks for a comment on a line, or for new words if it has one.
   * @param {string} path @param {Line} line */
  edit(path, line) {
    const place = placeOf(path, line);
    const box = h("textarea", { name: "text", rows: 4, required: true });
    box.value = this.#at(place, line)?.text ?? "";
    const body = [h("pre", "block", line.text || " "), field("Comment", box)];
    /** @param {Record<string, string>} values */
    const save = async ({ text }) => this.#set(place, line, text.trim());
    openFormDialog(`Comment on ${place}`, "Add to the review", body, save, [this.#key, place]);
  }

  /** What is shown under a line.
   * @param {string} path @param {Line} line */
  below(path, line) {
    const place = placeOf(path, line);
    const comment = this.#at(place, line);
    if (!comment) return null;
    const quiet = { class: "button quiet" };
    return h(
      "div",
      { class: "comment row wrap", "data-key": place },
      h("p", "words grow", comment.text),
      button("Edit", () => this.edit(path, line), quiet),
      button("Remove", () => this.#set(place, line, ""), quiet),
    );
  }

  /** @param {string} place @param {Line} line */
  #at(place, line) {
    return this.all.find((comment) => isOn(comment, place, line));
  }

  /** @param {string} place @param {Line} line @param {string} text With none, the comment is removed. */
  #set(place, line, text) {
    const others = this.all.filter((comment) => !isOn(comment, place, line));
    saveDraft(this.#key, text ? [...others, { place, code: line.text, text }] : others);
    this.#changed();
  }
}

/** One round and the whole work start from different files, so a removed line's number names two lines.
 * @param {LineComment} comment @param {string} place @param {Line} line */
function isOn(comment, place, line) {
  return comment.place === place && comment.code === line.text;
}
