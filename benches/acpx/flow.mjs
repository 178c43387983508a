// A chain with one step for each line of $PROMPTS, each in a session of its own.
import { acp, defineFlow } from "acpx/flows";

const prompts = (process.env.PROMPTS ?? "").split("\n");

/** @param {string} text */
const step = (text) => acp({ session: { isolated: true }, prompt: () => text });

export default defineFlow({
  name: "chain",
  startAt: "t0",
  nodes: Object.fromEntries(prompts.map((text, number) => [`t${number}`, step(text)])),
  edges: prompts.slice(1).map((_, number) => ({ from: `t${number}`, to: `t${number + 1}` })),
});
