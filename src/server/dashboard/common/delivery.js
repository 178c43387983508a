// Shows how far a message has got, and the reply to it.

import { h } from "./dom.js";
import { capitalized } from "./format.js";
import { badge } from "./widgets.js";

/** @type {Record<Api.DeliveryState, Api.TaskState>} */
const TONES = {
  queued: "waiting",
  delivered: "pending",
  acknowledged: "done",
  undeliverable: "failed",
};

/** @param {Api.DeliveryStatus} delivery */
export function deliveryBadge({ state }) {
  return badge(TONES[state], state);
}

/** @param {Api.DeliveryStatus} delivery */
export function deliveryDetail({ reason, reply }) {
  return [
    reason && h("p", "words muted", capitalized(reason)),
    reply && h("p", "answer words", h("b", {}, "Reply: "), reply.trim()),
  ];
}

/** Every person is the member `user`, and is told from the others by the name of their token.
 * @param {{ from: string, by?: string | null }} said */
export function senderName({ from, by }) {
  return (from === "user" && by) || from;
}
