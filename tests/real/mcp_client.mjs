// Calls `orchestrate mcp` with the official SDK's client, and prints each tool's result by name.
//
//     node mcp_client.mjs PROGRAM CALLS.json
//
// The file is a list of [tool, arguments], made in order. It fails if a call does, if arguments do
// not meet their tool's schema, or if the server lists a tool that is not called.

import { readFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import Ajv from "ajv";

const [command, file] = process.argv.slice(2);
const calls = JSON.parse(readFileSync(file, "utf8"));
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args: ["mcp"], env: process.env }));

try {
  const { tools } = await client.listTools();
  const uncalled = tools.filter((tool) => !calls.some(([name]) => name === tool.name));
  if (uncalled.length) throw new Error(`not called: ${uncalled.map((tool) => tool.name)}`);

  const ajv = new Ajv();
  const results = {};
  for (const [name, args] of calls) {
    const tool = tools.find((tool) => tool.name === name);
    if (!tool?.description) throw new Error(`${name} is not listed with a description`);
    if (!ajv.validate({ ...tool.inputSchema, additionalProperties: false }, args)) {
      throw new Error(`${name}: ${ajv.errorsText()}`);
    }
    const result = await client.callTool({ name, arguments: args });
    if (result.isError) throw new Error(`${name}: ${result.content[0].text}`);
    results[name] = result.structuredContent;
  }
  console.log(JSON.stringify(results));
} finally {
  await client.close();
}
