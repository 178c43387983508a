// Finds a token that the server accepts, and then opens the dashboard with it.

import { Connection, identify } from "./common/connection.js";
import { h, Slot } from "./common/dom.js";
import { forgetDrafts } from "./common/drafts.js";
import { closeOverlays, toast, toasts } from "./common/overlays.js";
import { loadPreference, onChangeInOtherTab, savePreference } from "./common/preferences.js";
import { readRoute } from "./common/router.js";
import { applyTheme } from "./common/theme.js";
import { shell } from "./shell/shell.js";
import { signIn, unreachable } from "./shell/sign-in.js";

const RETRY_MS = 2000;
const screen = new Slot(h("div", "screen"), new AbortController().signal);
let latestEntry = 0;

/** Takes a token out of the address, so that it reaches neither the history nor a shared link. */
function takeToken() {
  if (!location.hash.startsWith("#token=")) return null;
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", "#/");
  // With no other token to lose, this one is stored at once, and so outlasts a reload.
  if (!loadPreference("token")) savePreference("token", token);
  return token;
}

/** @param {boolean} wasRefused */
function askForToken(wasRefused) {
  savePreference("token", null);
  closeOverlays();
  screen.hold(`sign in ${++latestEntry}`, () => signIn(wasRefused, openDashboard));
}

function signOut() {
  forgetDrafts();
  askForToken(false);
}

/** A token that is refused never erases another one.
 * @param {string} token */
async function handleRefusal(token) {
  const stored = loadPreference("token");
  if (!stored || stored === token) return askForToken(true);
  toast("failed", "The server refused that token.", "The one that you signed in with is kept.");
  await openDashboard(stored);
}

/** @param {string | null} token */
async function openDashboard(token) {
  if (!token) return askForToken(false);
  const entry = ++latestEntry;
  const identity = await identify(token);
  if (entry !== latestEntry) return;
  if (identity === "refused") return handleRefusal(token);
  if (identity === "unreachable") {
    setTimeout(() => entry === latestEntry && openDashboard(token), RETRY_MS);
    return screen.hold("unreachable", unreachable);
  }
  savePreference("token", token);
  screen.hold(`dashboard ${token}`, (signal) => {
    const connection = new Connection(token, signal);
    connection.state.watch(signal, (state) => state === "refused" && handleRefusal(token));
    return shell(connection, identity, signal, signOut);
  });
}

addEventListener("hashchange", () => {
  const token = takeToken();
  if (token) openDashboard(token);
  readRoute();
});
onChangeInOtherTab("token", (token) => (token ? openDashboard(token) : signOut()));
applyTheme();
document.body.append(screen.element, toasts);
openDashboard(takeToken() || loadPreference("token"));
readRoute();
