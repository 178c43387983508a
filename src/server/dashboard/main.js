// Finds a token that the server accepts, and then opens the dashboard with it.

import { Connection, identify } from "./common/connection.js";
import { h, Slot } from "./common/dom.js";
import { toasts } from "./common/overlays.js";
import { loadPreference, savePreference } from "./common/preferences.js";
import { readRoute } from "./common/router.js";
import { applyTheme } from "./common/theme.js";
import { shell } from "./shell/shell.js";
import { signIn, unreachable } from "./shell/sign-in.js";

const RETRY_MS = 2000;
const screen = new Slot(h("div", "screen"), new AbortController().signal);
let latestEntry = 0;

/** Takes a token out of the address, so that it reaches neither the history nor a shared link. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null || !location.hash.startsWith("#token=")) return false;
  savePreference("token", token);
  history.replaceState(null, "", "#/");
  return true;
}

/** @param {boolean} wasRefused */
function signOut(wasRefused) {
  savePreference("token", null);
  const submit = (/** @type {string} */ token) => {
    savePreference("token", token);
    return openDashboard();
  };
  screen.hold(`sign in ${latestEntry}`, () => signIn(wasRefused, submit));
}

async function openDashboard() {
  const [token, entry] = [loadPreference("token"), ++latestEntry];
  if (!token) return signOut(false);
  const identity = await identify(token);
  if (entry !== latestEntry) return;
  if (identity === "refused") return signOut(true);
  if (identity === "unreachable") {
    setTimeout(() => entry === latestEntry && openDashboard(), RETRY_MS);
    return screen.hold("unreachable", unreachable);
  }
  screen.hold(`dashboard ${entry}`, (signal) => {
    const connection = new Connection(token, signal);
    connection.state.watch(signal, (state) => state === "refused" && signOut(true));
    return shell(connection, identity, signal, () => signOut(false));
  });
}

addEventListener("hashchange", () => {
  if (takeToken()) openDashboard();
  readRoute();
});
applyTheme();
takeToken();
readRoute();
document.body.append(screen.element, toasts);
openDashboard();
