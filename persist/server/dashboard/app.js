// The dashboard's entry: learns who is asking, then shows the page that the address names.

import { ask, server } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { noteAddress, placeOfAddress } from "./lib/places.js";
import { path } from "./lib/router.js";
import { beginSession, claimAddress, hasToken, setTitle, shareToken, signOut, takeLinkToken } from "./lib/session.js";
import { broadcast, followQuery } from "./lib/signals.js";
import { linkToken, token } from "./lib/stored.js";
import { zone } from "./lib/time.js";
import { pageAt } from "./pages/routes.js";
import { listenForKeys } from "./shell/keyboard.js";
import { applyTheme } from "./shell/preferences.js";
import { sidebar } from "./shell/sidebar.js";
import { signIn } from "./shell/sign-in.js";
import { errorState, warnings } from "./ui/blocks.js";

const REFRESH_EVERY = 15_000;

const serverWarning = h("div.live");
const main = h("main.stack", { tabindex: -1 });
let me, starting;
let shownPath, shownZone;

function draw() {
  const { section, title, content } = pageAt(path());
  shownPath = path().join("/");
  shownZone = zone();
  setTitle(section?.title ?? title, title);
  const skip = h("button.skip.button.primary", { onclick: () => main.focus() }, "Skip to content");
  fill(document.body, skip, h("div.shell", sidebar(section, me), fill(main, serverWarning, content)));
  noteAddress();
}

function onAddressChange() {
  if (takeLinkToken()) return start();
  const restoreScroll = history.state && placeOfAddress(); // only an entry that was visited before has a state
  claimAddress();
  if (!main.isConnected) return;
  const samePage = path().join("/") === shownPath;
  if (samePage && zone() === shownZone) broadcast("query");
  else draw();
  if (restoreScroll) restoreScroll();
  else if (!samePage) window.scrollTo(0, 0);
  if (!samePage) main.focus({ preventScroll: true });
}

function onRefused({ detail }) {
  if (me?.auth === "proxy" && me.user) return location.reload(); // the proxy signs the user in again
  if (!hasToken()) return;
  token.set(null);
  linkToken.set(null);
  start(detail);
}

async function start(refusal) {
  const hadToken = hasToken();
  const asking = (starting = ask("me"));
  const [{ value, reason: error }] = await Promise.allSettled([asking]);
  if (asking !== starting || (error?.status === 401 && hadToken)) return;
  if (error) {
    const leave = hadToken && h("button.button", { onclick: signOut }, "Sign out, or use another token");
    return fill(document.body, h("main", errorState(error, () => start(), leave)));
  }
  me = value;
  if (!me.user && ["token", "local"].includes(me.auth)) {
    setTitle("Sign in");
    return fill(document.body, signIn(me.auth, start, refusal));
  }
  if (me.user) beginSession();
  claimAddress();
  draw();
}

const tick = () => document.hidden || broadcast("tick");

applyTheme();
listenForKeys();
server.addEventListener("refused", onRefused);
server.addEventListener("warning", ({ detail }) => fill(serverWarning, warnings([detail])));
window.addEventListener("hashchange", onAddressChange);
document.addEventListener("visibilitychange", tick);
setInterval(tick, REFRESH_EVERY);
followQuery(main, noteAddress);
takeLinkToken();
claimAddress();
shareToken(start);
start();
