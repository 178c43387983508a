// The page's pure parts, which need no browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { cost, duration, tokens } from "../../src/server/dashboard/common/format.js";
import { placeOf, requestText } from "../../src/server/dashboard/review/request-text.js";
import { parsePatch } from "../../src/server/dashboard/run/diff/parse-patch.js";
import { tokenizeLines } from "../../src/server/dashboard/run/diff/syntax.js";
import { computeLayout, overlaps } from "../../src/server/dashboard/run/graph/layout.js";

/** @param {number} seed */
function randomGraph(seed) {
  let state = seed;
  const below = (/** @type {number} */ limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
  return Array.from({ length: 1 + below(90) }, (_, index) => ({
    id: `t${index}`,
    needs: [...new Set(Array.from({ length: index && below(3) }, () => `t${below(index)}`))],
  }));
}

test("in random graphs, no tasks overlap, and each need is an edge that leads down", () => {
  for (let seed = 1; seed <= 300; seed++) {
    const tasks = randomGraph(seed);
    const { nodes, edges, width, height } = computeLayout(seed % 2 ? tasks : tasks.toReversed());
    assert.equal(nodes.length, tasks.length);
    for (const node of nodes) {
      const isInside =
        node.x >= 0 && node.x + node.width <= width + 0.01 && node.y + node.height <= height;
      assert(isInside, `seed ${seed}: ${node.id} is outside`);
      assert.deepEqual(
        nodes.filter((other) => overlaps(node, other)),
        [node],
        `seed ${seed}`,
      );
    }
    assert(
      edges.every(({ from, to }) => from.y + from.height < to.y),
      `seed ${seed}`,
    );
    const drawn = edges.flatMap(({ from, to }) =>
      from.tasks.flatMap((need) => to.tasks.map((task) => `${need.id}>${task.id}`)),
    );
    const wanted = tasks.flatMap(({ id, needs }) => needs.map((need) => `${need}>${id}`));
    assert.deepEqual(drawn.sort(), wanted.sort(), `seed ${seed}`);
  }
});

test("a wide fan becomes one frame with two edges", () => {
  const fan = Array.from({ length: 2000 }, (_, index) => ({ id: `t${index}`, needs: ["first"] }));
  const last = { id: "last", needs: fan.map(({ id }) => id) };
  const { frames, edges, width, height } = computeLayout([
    { id: "first", needs: [] },
    ...fan,
    last,
  ]);
  assert.deepEqual([frames.length, edges.length], [1, 2]);
  assert(width < 2 * height && height < 2 * width);
});

test("a patch is read with its renames, odd paths and lines that look like headers", () => {
  const files = parsePatch(String.raw`diff --git a/my b/file.sql b/my b/file.sql
--- a/my b/file.sql
+++ b/my b/file.sql
@@ -7,2 +9,2 @@ context
 same
--- a comment
+++ plus
\ No newline at end of file
diff --git a/old b/newer
rename from old
rename to newer
diff --git "a/gr\303\274n \"x\".png" "b/gr\303\274n \"x\".png"
new file mode 100644
Binary files /dev/null and b/x differ
`);
  assert.deepEqual(
    files.map(({ path, note, added, removed }) => [path, note, added, removed]),
    [
      ["my b/file.sql", "", 1, 1],
      ["newer", "renamed from old", 0, 0],
      ['grün "x".png', "new, binary", 0, 0],
    ],
  );
  assert.deepEqual(files[0].lines.slice(2, 4), [
    { kind: "removed", text: "-- a comment", before: 8 },
    { kind: "added", text: "++ plus", after: 10 },
  ]);
});

test("an unknown amount is not zero, and times round over", () => {
  assert.deepEqual([tokens(null), tokens(0), tokens(1540)], ["–", "0", "1.5K"]);
  const costs = [null, 0, 0.001].map((usd) => cost({ cost_usd: usd, cost_is_estimate: false }));
  assert.deepEqual(costs, ["–", "$0.00", "<$0.01"]);
  assert.equal(cost({ cost_usd: 2, cost_is_estimate: true }), "~$2.00");
  assert.deepEqual([0, 1.26, 59.7, 61, 3599.6, 3720].map(duration), [
    "0s",
    "1.3s",
    "1m",
    "1m 1s",
    "1h",
    "1h 2m",
  ]);
});

/** @param {string} path @param {string[]} lines Each starts with its sign. */
function coloured(path, ...lines) {
  const patch = `diff --git a/${path} b/${path}\n@@ -1 +1 @@\n${lines.join("\n")}\n`;
  return tokenizeLines(path, parsePatch(patch)[0].lines)
    .slice(1)
    .map((tokens) =>
      tokens.map(([type, text]) => (type === "plain" ? text : `${type}‹${text}›`)).join(""),
    );
}

test("syntax is told by the file's name, and a comment goes on only on its own side", () => {
  assert.deepEqual(coloured("a.rs", `+fn f<'a>(x1: &'a str) { g("if //", '"', 2) } // if`), [
    `keyword‹fn› f<'a>(x1: &'a str) { g(string‹"if //"›, string‹'"'›, number‹2›) } comment‹// if›`,
  ]);
  assert.deepEqual(coloured("a.js", "+/* if", "-if", "+*/ if"), [
    "comment‹/* if›",
    "keyword‹if›",
    "comment‹*/› keyword‹if›",
  ]);
  assert.deepEqual(coloured("notes.txt", "+if 1"), ["if 1"]);
});

test("whatever a line holds, its tokens are exactly its text", () => {
  const pieces = [
    '"',
    "'",
    "`",
    '"""',
    "/*",
    "*/",
    "//",
    "#",
    "\\",
    " ",
    "if",
    "1",
    "é",
    "😀",
    "<!--",
  ];
  let state = 1;
  const piece = () => {
    state = (state * 48271) % 2147483647;
    return pieces[state % pieces.length];
  };
  for (const path of ["a.js", "a.rs", "a.py", "a.html", "a.sql", "Makefile"]) {
    const texts = Array.from({ length: 300 }, () => Array.from({ length: 12 }, piece).join(""));
    const tokens = tokenizeLines(
      path,
      texts.map((text) => ({ kind: "added", text })),
    );
    assert.deepEqual(
      tokens.map((line) => line.map(([, text]) => text).join("")),
      texts,
    );
  }
});

test("a request for changes quotes its lines, in the order of the files", () => {
  const comments = [10, 9].map((after) => ({
    place: placeOf("a.js", { kind: "added", text: "", after }),
    code: `  code ${after}`,
    text: "Why?",
  }));
  const quoted = "a.js, line 9:\n> code 9\nWhy?\n\na.js, line 10:\n> code 10\nWhy?";
  assert.equal(requestText("Two things. ", comments), `Two things.\n\n${quoted}`);
  assert.equal(requestText(" ", []), "");
  assert.equal(placeOf("a.js", { kind: "removed", text: "", before: 3 }), "a.js, removed line 3");
});
