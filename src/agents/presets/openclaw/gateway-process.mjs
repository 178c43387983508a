// The process of a private gateway.

import { spawn } from "node:child_process";
import { settings } from "./settings.mjs";
import { withDeadline } from "./wait.mjs";

/** A gateway takes long to shut down, and has saved each message by then. */
const STOP_TIMEOUT_MS = 1000;

export class GatewayProcess {
  #child;

  /**
   * Resolves, with the reason, once the process has ended or has failed to start.
   * @type {Promise<string>}
   */
  ended;

  /**
   * @param {string} folder its state folder. In the worktree, it would load the project's `.env`.
   * @param {import("./environment.mjs").Variables} variables
   */
  constructor(folder, variables) {
    this.#child = spawn(settings.program, ["gateway", "run"], {
      cwd: folder,
      env: variables,
      // Our stdout is for ACP alone.
      stdio: ["ignore", process.stderr, process.stderr],
    });
    this.ended = new Promise((resolve) => {
      this.#child.on("error", ({ message }) => resolve(`cannot start OpenClaw: ${message}`));
      this.#child.on("exit", (status, signal) => {
        resolve(`OpenClaw's gateway ended with ${signal ?? `exit status ${status}`}`);
      });
    });
  }

  async stop() {
    for (const signal of /** @type {const} */ (["SIGTERM", "SIGKILL"])) {
      this.#child.kill(signal);
      await withDeadline(this.ended, STOP_TIMEOUT_MS, "the gateway to end").catch(() => {});
    }
  }
}
