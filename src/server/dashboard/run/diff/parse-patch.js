// Reads a patch in git's format. Pure.

/** @typedef {{kind: "added" | "removed" | "same" | "note", text: string, before?: number, after?: number}} Line */
/** @typedef {{path: string, note: string, added: number, removed: number, lines: Line[]}} FileChange */

/** @type {[prefix: string, note: string][]} */
const NOTES = [
  ["new file", "new"],
  ["deleted file", "deleted"],
  ["new mode", "mode changed"],
  ["Binary files", "binary"],
  ["GIT binary patch", "binary"],
];

/** @param {string} patch */
export function parsePatch(patch) {
  /** @type {FileChange[]} */
  const files = [];
  let [before, after] = [0, 0];
  for (const line of patch.split("\n")) {
    const file = files.at(-1);
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    const text = line.slice(1);
    if (line.startsWith("diff --git ")) {
      files.push({ path: pathIn(line), note: "", added: 0, removed: 0, lines: [] });
    } else if (file && hunk) {
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
      file.lines.push({ kind: "note", text: line });
    } else if (file && !file.lines.length) {
      readHeader(file, line);
    } else if (file && line[0] === "+") {
      file.added++;
      file.lines.push({ kind: "added", text, after: after++ });
    } else if (file && line[0] === "-") {
      file.removed++;
      file.lines.push({ kind: "removed", text, before: before++ });
    } else if (line[0] === " ") {
      file?.lines.push({ kind: "same", text, before: before++, after: after++ });
    } else if (line[0] === "\\") {
      file?.lines.push({ kind: "note", text: text.trim() });
    }
  }
  return files;
}

/** @param {FileChange} file @param {string} line */
function readHeader(file, line) {
  const [, side, path] = /^rename (from|to) (.*)/.exec(line) ?? [];
  if (side === "from") file.note = `renamed from ${unquote(path)}`;
  if (side === "to") file.path = unquote(path);
  const note = NOTES.find(([prefix]) => line.startsWith(prefix))?.[1];
  if (note) file.note = [file.note, note].filter(Boolean).join(", ");
}

/** The line names the path twice, and it may hold spaces. A rename is put right by its header.
 * @param {string} line */
function pathIn(line) {
  const both = line.slice("diff --git ".length);
  return unquote(both.slice((both.length + 1) / 2)).replace(/^b\//, "");
}

/** Git writes an unusual path as a C string, with its bytes in octal.
 * @param {string} path */
function unquote(path) {
  if (!path.startsWith('"')) return path;
  return path.slice(1, -1).replace(/((?:\\[0-7]{3})+)|\\(["\\])/g, (_, octal, letter) => {
    if (letter) return letter;
    const bytes = String(octal).split("\\").slice(1);
    return new TextDecoder().decode(Uint8Array.from(bytes, (byte) => Number.parseInt(byte, 8)));
  });
}
