// What `orchestrate` tells the launcher, and the folders that it gives it.

import fs from "node:fs";
import path from "node:path";

/**
 * @typedef {object} Settings
 * @property {string} program The `openclaw` executable.
 * @property {string | null} usersConfig The path of the user's own `openclaw.json`.
 * @property {{ provider: string, value: string } | null} savedKey From the user's OpenClaw login.
 * @property {string[]} hiddenVariables The variables that commands must not inherit.
 * @property {Record<string, string>} files The user's files, by their path in a state folder.
 */

/** @type {Settings} */
export const settings = JSON.parse(
  fs.readFileSync(path.join(import.meta.dirname, "settings.json"), "utf8"),
);

if (!process.env.OPENCLAW_STATE_DIR) throw new Error("OPENCLAW_STATE_DIR is not set");

/** This folder ends with the process, so it is the place for a file that holds a secret. */
export const processFolder = fs.realpathSync(process.env.OPENCLAW_STATE_DIR);

/** This folder outlasts the process. */
export const keptFolder = path.join(processFolder, "orchestrate-sessions");

/**
 * Makes the state folder of a session's gateway, with the user's files. Each session has its own,
 * as two gateways cannot share one.
 * @param {string} id
 */
export function prepareSessionFolder(id) {
  const folder = path.join(keptFolder, id);
  fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  for (const [name, text] of Object.entries(settings.files)) {
    // It holds keys, so the gateway gets it as variables instead.
    if (name === ".env") continue;
    const file = path.join(folder, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, text, { mode: 0o600 });
  }
  return fs.realpathSync(folder);
}

/** @param {string} id */
export function sessionExists(id) {
  return /^[\da-f-]{36}$/.test(id) && fs.existsSync(path.join(keptFolder, id));
}

/** Reads the version from OpenClaw's package, which a wrapper script does not lead to. */
export function openClawVersion() {
  try {
    const file = path.join(path.dirname(fs.realpathSync(settings.program)), "package.json");
    const { name, version } = JSON.parse(fs.readFileSync(file, "utf8"));
    return name === "openclaw" ? String(version) : "unknown";
  } catch {
    return "unknown";
  }
}
