// Keeps a project's plugins from running. OpenCode imports them unasked, even when it is told to
// ignore the project's settings.

import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";

const SETTINGS_FILES = [
  "opencode.json",
  "opencode.jsonc",
  ".opencode/opencode.json",
  ".opencode/opencode.jsonc",
];

/**
 * From now on, a module is empty if it is in the worktree or in a plugin that the project names.
 * The user's plugins have been imported by now, so one that both name still works.
 * @param {string} directory
 */
export function disableProjectPlugins(directory) {
  const named = SETTINGS_FILES.flatMap((name) => pluginsNamedIn(path.join(directory, name)));
  const places = [`^${escapeRegExp(fs.realpathSync(directory))}/`, ...named];
  const filter = new RegExp(places.join("|"));
  Bun.plugin({
    name: "orchestrate",
    setup: (build) => build.onLoad({ filter }, () => ({ contents: "export {}", loader: "js" })),
  });
}

/**
 * @param {string} file
 * @returns {string[]} for each plugin, a regular expression for the paths of its modules
 */
function pluginsNamedIn(file) {
  const { plugin, plugins } = readSettings(file);
  return [plugin, plugins]
    .flatMap((list) => (Array.isArray(list) ? list : []))
    .map((entry) => (Array.isArray(entry) ? entry[0] : (entry?.package ?? entry)))
    .filter((name) => typeof name === "string")
    .map((name) => modulePaths(name, path.dirname(file)));
}

/**
 * @param {string} name a path, a file URL or an npm package
 * @param {string} folder where a relative path starts
 */
function modulePaths(name, folder) {
  if (!/^(file:\/\/|\.{0,2}\/)/.test(name)) {
    // OpenCode installs each package in a folder of its cache, named as the settings name it.
    return `${escapeRegExp(path.join("/opencode/packages", name))}/`;
  }
  const file = name.startsWith("file://") ? fileURLToPath(name) : path.resolve(folder, name);
  return `^${escapeRegExp(fs.existsSync(file) ? fs.realpathSync(file) : file)}(/|$)`;
}

/**
 * @param {string} file
 * @returns {{ plugin?: unknown, plugins?: unknown }}
 */
function readSettings(file) {
  try {
    return Bun.JSONC.parse(fs.readFileSync(file, "utf8")) ?? {};
  } catch {
    // OpenCode too skips a file that is missing or does not parse.
    return {};
  }
}

/** @param {string} text */
function escapeRegExp(text) {
  return text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
}
