// A throwaway repository and home, with the real server running in them.

import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

assert(process.env.ORCHESTRATE, "set ORCHESTRATE to the path of the binary");
const BINARY = resolve(process.env.ORCHESTRATE);

/** A step of a script that holds the agent until the test calls `release` with the same name.
 * @param {string} name */
export function hold(name) {
  return `{ shell = 'until [ -e "$GATES/${name}" ]; do sleep 0.05; done' }`;
}

export class Project {
  top = realpathSync(mkdtempSync(join(tmpdir(), "dashboard-")));
  repo = join(this.top, "repo");
  url = "";
  token = "";
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #server;
  /** @type {import("node:child_process").ChildProcess[]} */
  #helpers = [];
  /** @type {Record<string, string | undefined>} */
  environment = {
    PATH: process.env.PATH,
    HOME: join(this.top, "home"),
    GATES: join(this.top, "gates"),
  };

  /** @param {Record<string, string>} files They are committed. */
  constructor(files) {
    const all = {
      "../home/.gitconfig": "[user]\nname = Test\nemail = test@example.com\n",
      "agents.toml": "[agents.scripted]\nscript = 'script.toml'\n",
      "script.toml": "",
      ...files,
    };
    // The sandbox passes `GATES` on only if it names a folder that exists.
    mkdirSync(join(this.top, "gates"));
    for (const [path, text] of Object.entries(all)) this.write(path, text);
    this.git("init", "--quiet", "--initial-branch=main");
    this.git("add", ".");
    this.git("commit", "--quiet", "--message=Start");
  }

  get #options() {
    return { cwd: this.repo, env: this.environment };
  }

  /** @param {string} path @param {string} text */
  write(path, text) {
    const file = join(this.repo, path);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text);
  }

  /** @param {string} path @param {string} text */
  commit(path, text) {
    this.write(path, text);
    this.git("add", path);
    this.git("commit", "--quiet", `--message=Change ${path}`);
  }

  /** @param {string} name @param {Api.TokenRole} role @returns {Promise<string>} */
  async createToken(name, role) {
    const created = await this.orchestrate("token", "create", name, "--role", role, "--json");
    return JSON.parse(created).token;
  }

  /** @param {string} name */
  release(name) {
    this.write(`../gates/${name}`, "");
  }

  /** @param {string[]} words */
  git(...words) {
    return execFileSync("git", words, { ...this.#options, encoding: "utf8" }).trim();
  }

  /** Gives what it prints, and fails unless it exits with 0.
   * @param {string[]} words */
  async orchestrate(...words) {
    return (await promisify(execFile)(BINARY, words, this.#options)).stdout;
  }

  /** Starts a program that lasts as long as the project, and gives the match of `ready` in its stderr.
   * @param {string} program @param {string[]} words @param {RegExp} ready */
  async #start(program, words, ready) {
    const helper = spawn(program, words, { ...this.#options, stdio: ["ignore", "ignore", "pipe"] });
    this.#helpers.unshift(helper);
    let said = "";
    for await (const chunk of helper.stderr.iterator({ destroyOnReturn: false })) {
      said += chunk;
      if (ready.test(said)) break;
    }
    helper.stderr.resume();
    return ready.exec(said) ?? assert.fail(`${program} did not start: ${said}`);
  }

  /** Gives its URL. */
  async startNats() {
    const words = ["-js", "--store_dir=../nats", "--addr=127.0.0.1", "--port=-1"];
    const [, address] = await this.#start("nats-server", words, /connections on (\S+)\n.*ready/s);
    return `nats://${address}`;
  }

  /** @param {string[]} flags */
  async startWorker(...flags) {
    await this.#start(BINARY, ["worker", ...flags], / offers /);
  }

  /** Started again, it takes the same port.
   * @param {string[]} flags */
  async serve(...flags) {
    const port = this.url ? ["--port", new URL(this.url).port] : [];
    const server = spawn(BINARY, ["serve", "--json", ...port, ...flags], {
      ...this.#options,
      stdio: ["ignore", "pipe", "inherit"],
    });
    this.#server = server;
    const lines = createInterface(server.stdout);
    const [line] = await Promise.race([once(lines, "line"), once(lines, "close")]);
    assert(line, "the server ended before it listened");
    const { url, token } = JSON.parse(line);
    Object.assign(this, { url: new URL(url).origin, token });
  }

  /** @param {NodeJS.Signals} signal */
  async stopServer(signal = "SIGTERM") {
    const server = this.#server;
    if (server?.kill(signal)) await once(server, "exit");
  }

  /** @param {NodeJS.Signals} signal */
  signalServer(signal) {
    this.#server?.kill(signal);
  }

  /** @param {string} method @param {object} params */
  async call(method, params = {}) {
    const response = await fetch(`${this.url}/rpc`, {
      method: "POST",
      headers: { authorization: `Bearer ${this.token}`, "content-type": "application/json" },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    });
    const { result, error } = await response.json();
    assert.equal(error, undefined, `${method}: ${error?.message}`);
    return result;
  }

  async remove() {
    await this.stopServer();
    for (const helper of this.#helpers) if (helper.kill("SIGINT")) await once(helper, "exit");
    rmSync(this.top, { recursive: true, maxRetries: 5 });
  }
}
