// Splits the lines of a patch into comments, strings, numbers and keywords. Pure.
//
// It knows only how each family of languages writes those four, which is enough for colours. A hunk
// that begins inside a long comment or string is coloured as if it did not.

/** @import { Line } from "./parse-patch.js" */
/** @typedef {"plain" | "comment" | "string" | "number" | "keyword"} TokenType */
/** @typedef {[type: TokenType, text: string]} Token */
/** @typedef {{type: TokenType, end: string}} Span A comment or string that can go on for many lines. */
/** @typedef {{pattern: RegExp, spans: Map<string, Span>, keywords: Set<string>}} Language */

/** A longer line is generated or minified, and stays plain. */
const MAX_LINE_LENGTH = 1000;

const DOUBLE_QUOTED = /"(?:\\.|[^"\\])*"/;
const QUOTED = /"(?:\\.|[^"\\])*"|(?<!\w\w\w)'(?:\\.|[^'\\])*'/;
/** In Rust, a lone quote starts a lifetime. */
const RUST_QUOTED = /"(?:\\.|[^"\\])*"|'(?:\\[^']+|\\'|[^'\\])'/;
const [SLASHES, HASH, DASHES, NO_COMMENT] = [/\/\/.*/, /(?<!\S)#.*/, /--.*/, /(?!)/];

/** @type {Record<string, Span>} */
const SPANS = {
  "/*": { type: "comment", end: "*/" },
  "<!--": { type: "comment", end: "-->" },
  "`": { type: "string", end: "`" },
  '"""': { type: "string", end: '"""' },
  "'''": { type: "string", end: "'''" },
};

const BRANCHES = "if else for while break continue return true false";
const EXCEPTIONS = "try catch finally throw";
const SQL = `select from where insert into values update set delete create alter drop table index view
  join on group order by having limit and or not null as primary foreign key references unique`;

/** The extensions of each language, its line comment, its strings, its spans and its keywords.
 * @type {[string, RegExp, RegExp, string[], string][]} */
const LANGUAGES = [
  [
    "js jsx mjs cjs ts tsx mts",
    SLASHES,
    QUOTED,
    ["/*", "`"],
    `${BRANCHES} ${EXCEPTIONS} async await case class const default do enum export extends from function
    import in instanceof interface let new null of static switch this type typeof undefined var yield`,
  ],
  [
    "rs",
    SLASHES,
    RUST_QUOTED,
    ["/*"],
    `${BRANCHES} as async await const crate dyn enum fn impl in let loop match mod move mut pub ref self
    Self static struct super trait type unsafe use where`,
  ],
  [
    "go",
    SLASHES,
    QUOTED,
    ["/*", "`"],
    `${BRANCHES} case chan const default defer func go import interface map nil package range select
    struct switch type var`,
  ],
  [
    "c h cc cpp hpp cs java kt scala swift php dart",
    SLASHES,
    QUOTED,
    ["/*", '"""'],
    `${BRANCHES} ${EXCEPTIONS} bool case char class const default do double enum extends final float fun
    func function import include int interface let long namespace new null override package private
    protected public static struct switch this typedef using val var void`,
  ],
  [
    "py pyi",
    HASH,
    QUOTED,
    ['"""', "'''"],
    `and as assert async await break class continue def del elif else except False finally for from if
    import in is lambda None not or pass raise return True try while with yield`,
  ],
  [
    "rb",
    HASH,
    QUOTED,
    [],
    `${BRANCHES} begin case class def do elsif end ensure module nil raise require rescue self unless when`,
  ],
  [
    "sh bash zsh Makefile Dockerfile",
    HASH,
    QUOTED,
    [],
    `${BRANCHES} case do done elif esac exit export fi function in local then until`,
  ],
  ["toml yaml yml ini tf", HASH, QUOTED, ['"""', "'''"], "true false null"],
  ["json jsonl jsonc", SLASHES, DOUBLE_QUOTED, [], "true false null"],
  ["sql", DASHES, QUOTED, ["/*"], `${SQL} ${SQL.toUpperCase()}`],
  ["css scss", NO_COMMENT, QUOTED, ["/*"], "important media import"],
  ["html xml svg vue", NO_COMMENT, DOUBLE_QUOTED, ["<!--"], ""],
];

/** @type {Map<string, Language>} */
const BY_EXTENSION = new Map();
for (const [extensions, comment, string, starts, keywords] of LANGUAGES) {
  const start = starts.map((it) => it.replace("*", "\\*")).join("|") || "(?!)";
  const parts = [
    `(?<start>${start})`,
    `(?<comment>${comment.source})`,
    `(?<string>${string.source})`,
    /(?<number>\d[\w.]*)|[\p{L}_$][\p{L}\d_$]*/u.source,
  ];
  const language = {
    pattern: new RegExp(parts.join("|"), "gu"),
    spans: new Map(starts.map((it) => [it, SPANS[it]])),
    keywords: new Set(keywords.split(/\s+/)),
  };
  for (const extension of extensions.split(" ")) BY_EXTENSION.set(extension, language);
}

/** The tokens of each line. Together they are always exactly its text.
 * @param {string} path @param {Line[]} lines @returns {Token[][]} */
export function tokenizeLines(path, lines) {
  const language = BY_EXTENSION.get(path.split(/[./]/).at(-1) ?? "");
  /** The old and the new text are read apart, since a change may open or close a span.
   * @type {{before?: Span, after?: Span}} */
  let open = {};
  return lines.map(({ kind, text }) => {
    if (kind === "note") open = {};
    if (!language || kind === "note" || text.length > MAX_LINE_LENGTH) return [["plain", text]];
    const { tokens, span } = tokenize(
      language,
      text,
      kind === "removed" ? open.before : open.after,
    );
    if (kind !== "added") open.before = span;
    if (kind !== "removed") open.after = span;
    return tokens;
  });
}

/** Also gives the span that is still open at the end of the line.
 * @param {Language} language @param {string} text @param {Span | undefined} span */
function tokenize({ pattern, spans, keywords }, text, span) {
  /** @type {Token[]} */
  const tokens = [];
  let at = 0;
  /** @param {TokenType} type @param {number} end */
  const take = (type, end) => {
    const last = tokens.at(-1);
    if (last?.[0] === type) last[1] += text.slice(at, end);
    else if (end > at) tokens.push([type, text.slice(at, end)]);
    at = end;
  };
  while (at < text.length) {
    if (span) {
      const end = text.indexOf(span.end, at);
      take(span.type, end < 0 ? text.length : end + span.end.length);
      if (end >= 0) span = undefined;
      continue;
    }
    pattern.lastIndex = at;
    const match = pattern.exec(text);
    take("plain", match?.index ?? text.length);
    if (!match) break;
    const { start, comment, string, number } = match.groups ?? {};
    span = spans.get(start);
    const word = keywords.has(match[0]) ? "keyword" : "plain";
    const type = (comment && "comment") || (string && "string") || (number && "number") || word;
    take(span?.type ?? type, at + match[0].length);
  }
  return { tokens, span };
}
