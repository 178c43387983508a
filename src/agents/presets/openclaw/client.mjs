// The connection to the ACP client: JSON-RPC on stdin and stdout.

import { MAX_QUESTION_WAIT_MS, readLines } from "./plugin/wire.mjs";
import { ErrorCode, Requests, RpcError } from "./requests.mjs";

const requests = new Requests(send);

/** @param {object} message */
function send(message) {
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
}

/**
 * Handles the client's messages until it closes stdin.
 * @param {(method: string, params: any) => Promise<object>} handleRequest
 * @param {(method: string, params: any) => void} handleNotification
 */
export async function serveClient(handleRequest, handleNotification) {
  for await (const line of readLines(process.stdin)) {
    const { id, method, params, result, error } = JSON.parse(line);
    if (method === undefined) {
      requests.settle(id, result, error);
    } else if (id === undefined) {
      handleNotification(method, params);
    } else {
      // Not awaited, as a prompt needs the client's later messages in order to end.
      handleRequest(method, params).then(
        (result) => send({ id, result }),
        (error) => {
          const code = error instanceof RpcError ? error.code : ErrorCode.internal;
          send({ id, error: { code, message: error.message } });
        },
      );
    }
  }
}

/**
 * @param {string} method
 * @param {object} params
 */
export function notify(method, params) {
  send({ method, params });
}

/**
 * @param {string} sessionId
 * @param {object} update
 */
export function sendUpdate(sessionId, update) {
  notify("session/update", { sessionId, update });
}

/**
 * @param {string} sessionId
 * @param {object} toolCall
 * @returns {Promise<boolean>} whether the client allows the call
 */
export async function requestPermission(sessionId, toolCall) {
  const options = [
    { optionId: "allow", name: "Allow", kind: "allow_once" },
    { optionId: "deny", name: "Deny", kind: "reject_once" },
  ];
  const params = { sessionId, toolCall, options };
  const answer = await requests.call("session/request_permission", params, MAX_QUESTION_WAIT_MS);
  return answer?.outcome?.optionId === "allow";
}
