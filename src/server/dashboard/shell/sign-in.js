// The sign-in screen, and the screen for a server that cannot be reached.

import { h } from "../common/dom.js";
import { empty, errorMessage, field, form, submitButton } from "../common/widgets.js";

export function brand() {
  const logo = h("img", { src: "/assets/logo.svg", alt: " ", "aria-hidden": "true" });
  return h("a", { class: "brand", href: "#/" }, logo, "orchestrate");
}

/** @param {boolean} wasRefused @param {(token: string) => Promise<void>} submit */
export function signIn(wasRefused, submit) {
  document.title = "Sign in · orchestrate";
  const input = h("input", {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "off",
  });
  queueMicrotask(() => input.focus());
  const apiError = { message: "The server refused that token.", hint: "It may have been revoked." };
  const card = form(
    "card stack",
    ({ token }) => submit(token.trim()),
    h("h1", {}, "Sign in"),
    h(
      "p",
      "muted",
      ["Open the link that ", h("code", {}, "orchestrate serve"), " printed, or paste a token. "],
      [h("code", {}, "orchestrate token create"), " makes one for someone else."],
    ),
    wasRefused && errorMessage(apiError),
    field("Token", input),
    submitButton("Sign in"),
  );
  return h("main", "gate", brand(), card);
}

export function unreachable() {
  const advice = [
    "Start it with ",
    h("code", {}, "orchestrate serve"),
    ". This page keeps trying.",
  ];
  return h("main", "gate", empty("cancelled", "The server does not answer", advice));
}
