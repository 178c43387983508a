// Writes a review's remarks as the one request for changes that its author reads. Pure.

/** @import { Line } from "../run/diff/parse-patch.js" */
/** @typedef {{place: string, code: string, text: string}} LineComment */

const MAX_QUOTED_LENGTH = 200;

/** @param {string} path @param {Line} line */
export function placeOf(path, { before, after }) {
  return after === undefined ? `${path}, removed line ${before}` : `${path}, line ${after}`;
}

/** @param {string} general @param {LineComment[]} comments */
export function requestText(general, comments) {
  const inOrder = comments.toSorted((one, other) =>
    one.place.localeCompare(other.place, "en", { numeric: true }),
  );
  // The first line stands for the whole request in reports.
  const opening = general.trim() || (comments.length ? "See the comments on these lines." : "");
  const quoted = inOrder.map(
    ({ place, code, text }) => `${place}:\n> ${code.trim().slice(0, MAX_QUOTED_LENGTH)}\n${text}`,
  );
  return [opening, ...quoted].join("\n\n");
}
