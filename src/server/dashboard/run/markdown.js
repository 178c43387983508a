// Shows a run's summary. It reads only the Markdown that the summary is written in, and makes no
// link or image, so nothing in an agent's text can become more than text.

import { h } from "../common/dom.js";
import { table } from "../common/widgets.js";

/** @type {Record<string, string>} */
const ENTITIES = { "&lt;": "<", "&gt;": ">", "&amp;": "&", "&#8203;": "" };

/** @param {string} text */
export function markdown(text) {
  // The only fenced block is the graph, which has a tab of its own.
  const blocks = text.replace(/^```mermaid\n[\s\S]*?\n```$/m, "").split(/\n{2,}/);
  return blocks.filter((block) => block.trim()).map((block) => blockOf(block.trim().split("\n")));
}

/** @param {string[]} lines */
function blockOf(lines) {
  const [first] = lines;
  const unmarked = lines.map((line) => line.replace(/^(#+|-|>) ?/, "").trimEnd());
  if (first.startsWith("#")) return h("h3", {}, inline(unmarked.join(" ")));
  if (first.startsWith("- "))
    return h(
      "ul",
      {},
      unmarked.map((line) => h("li", {}, inline(line))),
    );
  if (first.startsWith(">")) return h("blockquote", "words", inline(unmarked.join("\n")));
  if (!first.startsWith("|")) return h("p", {}, inline(lines.join(" ")));
  const [headings, , ...rows] = lines.map(cellsOf);
  return table(
    "",
    headings,
    rows.map((cells) =>
      h(
        "tr",
        {},
        cells.map((cell) => h("td", {}, cell)),
      ),
    ),
  );
}

/** @param {string} line */
function cellsOf(line) {
  return [...line.matchAll(/((?:\\.|[^\\|])+)\|/g)].map(([, cell]) => plain(cell.trim()));
}

/** Only the summary's own labels are bold, and they start their line.
 * @param {string} text */
function inline(text) {
  const label = /^\*\*([^*]+)\*\*/.exec(text);
  return label ? [h("b", {}, label[1]), plain(text.slice(label[0].length))] : [plain(text)];
}

/** @param {string} text */
function plain(text) {
  return text.replace(/\\(.)|&(?:lt|gt|amp|#8203);/g, (match, letter) => letter ?? ENTITIES[match]);
}
