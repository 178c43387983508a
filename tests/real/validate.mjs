// Checks the frames that the client sent, in the transcripts given as arguments, against the
// published ACP v1 schema. Prints the name of the definition that each one met.
//
// The schema's root takes nearly anything as an extension, so each frame is also held to the
// definition for its method, and to no fields but that definition's.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import Ajv from "ajv/dist/2020.js";

const require = createRequire(import.meta.url);
const stablePath = require.resolve("@agentclientprotocol/sdk/schema/v1/schema.json");
const schema = require(stablePath);
// The two methods that we call from outside the stable schema, on agents that offer them.
const { SetSessionTitleRequest } = require(stablePath.replace(/json$/, "unstable.json")).$defs;
schema.$defs.SetSessionTitleRequest = SetSessionTitleRequest;
// The protocol has dropped this one, but Gemini has no other way to select a model.
schema.$defs.SetSessionModelRequest = {
  "x-method": "session/set_model",
  "x-side": "agent",
  properties: { sessionId: { type: "string" }, modelId: { type: "string" } },
  required: ["sessionId", "modelId"],
};
const ajv = new Ajv({ strict: false, validateFormats: false, validateSchema: false });
ajv.addSchema(schema, "acp");

function definitionOf(method, side, suffix) {
  const fits = ([name, definition]) =>
    definition["x-method"] === method && definition["x-side"] === side && name.endsWith(suffix);
  const found = Object.entries(schema.$defs).find(fits);
  if (!found) throw new Error(`the schema has no ${suffix} for ${method}`);
  return found[0];
}

/** The definition that a frame's payload must meet, and that payload. */
function payloadOf(frame, asked) {
  if ("method" in frame) {
    const suffix = "id" in frame ? "Request" : "Notification";
    return [definitionOf(frame.method, "agent", suffix), frame.params];
  }
  const method = asked.get(frame.id);
  if (!asked.delete(frame.id)) throw new Error("it answers no open request");
  if ("error" in frame && "result" in frame) throw new Error("it has an error and a result");
  if ("error" in frame) return ["Error", frame.error];
  return [definitionOf(method, "client", "Response"), frame.result];
}

function check(frame, asked) {
  const [name, payload] = payloadOf(frame, asked);
  const closed = `closed-${name}`;
  if (!ajv.getSchema(closed)) {
    ajv.addSchema({ $ref: `acp#/$defs/${name}`, unevaluatedProperties: false }, closed);
  }
  if (!ajv.validate(closed, payload) || !ajv.validate("acp", frame)) {
    throw new Error(`it is no ${name}: ${ajv.errorsText()}`);
  }
  return name;
}

for (const transcript of process.argv.slice(2)) {
  const asked = new Map();
  for (const line of readFileSync(transcript, "utf8").split("\n").filter(Boolean)) {
    const { dir, msg } = JSON.parse(line);
    if (dir === "in" && msg?.method && "id" in msg) asked.set(msg.id, msg.method);
    if (dir !== "out") continue;
    try {
      console.log(check(msg, asked));
    } catch (error) {
      console.error(`bad frame: ${error.message}\n${line}`);
      process.exitCode = 1;
    }
  }
}
