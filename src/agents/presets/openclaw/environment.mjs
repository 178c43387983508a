// The variables of the gateway, and of the commands that it runs.

import fs from "node:fs";
import path from "node:path";
import { parseEnv } from "node:util";
import { PORT_VARIABLE, SECRET_VARIABLE } from "./plugin/wire.mjs";
import { keptFolder, settings } from "./settings.mjs";

export const TOKEN_VARIABLE = "OPENCLAW_GATEWAY_TOKEN";
export const SAVED_KEY_VARIABLE = "ORCHESTRATE_SAVED_KEY";
const SCRIPT_VARIABLE = "ORCHESTRATE_COMMAND_VARIABLES";

const SWITCHES = {
  OPENCLAW_CONFIG_READONLY: "1",
  OPENCLAW_DISABLE_BONJOUR: "1",
  OPENCLAW_EXEC_SHELL_SNAPSHOT: "0",
  OPENCLAW_NO_AUTO_UPDATE: "1",
  OPENCLAW_OFFLINE: "1",
  OPENCLAW_SKIP_CANVAS_HOST: "1",
  OPENCLAW_SKIP_CHANNELS: "1",
  OPENCLAW_SKIP_CRON: "1",
  OPENCLAW_SKIP_GMAIL_WATCHER: "1",
  // Without these two, OpenClaw starts itself again in a second process.
  OPENCLAW_NO_RESPAWN: "1",
  OPENCLAW_PACKAGED_COMPILE_CACHE_RESPAWNED: "1",
};

/** A shell sets these itself, and refuses to have some of them set. */
const SHELL_VARIABLES = ["_", "PWD", "OLDPWD", "SHLVL", "SHELLOPTS", "BASHOPTS", "UID", "EUID"];

/**
 * @typedef {Record<string, string | undefined>} Variables
 * @typedef {{ port: number, secret: string }} Address A loopback port, and what opens it.
 */

/**
 * @param {{ folder: string, configFile: string, gateway: Address, launcher: Address }} places
 * @returns {Variables}
 */
export function gatewayVariables({ folder, configFile, gateway, launcher }) {
  const { usersConfig, savedKey, files, hiddenVariables } = settings;
  const inherited = withoutOpenClaws(process.env);
  const variables = {
    ...withoutOpenClaws(parseEnv(files[".env"] ?? "")),
    ...inherited,
    ...SWITCHES,
    OPENCLAW_STATE_DIR: folder,
    OPENCLAW_CONFIG_PATH: configFile,
    OPENCLAW_INCLUDE_ROOTS: usersConfig ? path.dirname(fs.realpathSync(usersConfig)) : undefined,
    OPENCLAW_GATEWAY_PORT: String(gateway.port),
    [TOKEN_VARIABLE]: gateway.secret,
    [PORT_VARIABLE]: String(launcher.port),
    [SECRET_VARIABLE]: launcher.secret,
    [SAVED_KEY_VARIABLE]: savedKey?.value,
    NODE_COMPILE_CACHE: path.join(keptFolder, "compile-cache"),
  };

  const kept = Object.entries(inherited).filter(([name]) => !hiddenVariables.includes(name));
  const dropped = [...Object.keys(variables), ...hiddenVariables, SCRIPT_VARIABLE].filter(
    (name) => !kept.some(([keptName]) => keptName === name),
  );
  return { ...variables, [SCRIPT_VARIABLE]: variablesScript(kept, dropped) };
}

/**
 * Makes a command run with the launcher's own variables, less the hidden ones. OpenClaw would give
 * it the model's key and the gateway's token, and withhold what build tools need in the sandbox,
 * such as `CARGO_HOME`. The values stay out of the command line, which other users can read.
 * @param {string} command
 */
export function withCommandVariables(command) {
  return `eval "$${SCRIPT_VARIABLE}"; ${command}`;
}

/**
 * @param {[string, string | undefined][]} kept
 * @param {string[]} dropped
 */
function variablesScript(kept, dropped) {
  const exports = kept
    .filter(([name]) => canSet(name))
    .map(([name, value = ""]) => `export ${name}='${value.replaceAll("'", "'\\''")}'`);
  return [`unset ${dropped.filter(canSet).join(" ")}`, ...exports].join("\n");
}

/** @param {string} name */
function canSet(name) {
  return /^[A-Za-z_]\w*$/.test(name) && !SHELL_VARIABLES.includes(name);
}

/**
 * The user's own `OPENCLAW_*` variables could lead to their gateway or their state.
 * @param {object} variables
 * @returns {Variables}
 */
function withoutOpenClaws(variables) {
  return Object.fromEntries(
    Object.entries(variables).filter(([name]) => !name.startsWith("OPENCLAW_")),
  );
}
