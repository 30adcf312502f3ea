// Keeps asking walmask how it is, and draws the page that the address names.

import { explain, request } from "./api.js";
import { columnsPage } from "./columns.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { PHASES, overviewPage } from "./overview.js";
import { playgroundPage } from "./playground.js";
import { pluginsPage } from "./plugins.js";
import { signInPage } from "./sign-in.js";
import { badge, empty } from "./widgets.js";

const POLL_MS = 2000;
const PAGES = new Map([
  ["overview", ["Overview", overviewPage]],
  ["columns", ["Columns", columnsPage]],
  ["playground", ["Playground", playgroundPage]],
  ["plugins", ["Plugins", pluginsPage]],
]);

const app = { state: null, review: null, failure: null, draw };
let nextPoll;

const pageName = () => (PAGES.has(location.hash.slice(1)) ? location.hash.slice(1) : "overview");
const needsToken = () => app.failure?.status === 401;

function status() {
  if (needsToken()) return ["Locked", "neutral"];
  if (app.failure) return ["Unreachable", "bad"];
  return PHASES[app.state?.phase] ?? ["Connecting", "neutral"];
}

function drawHeader() {
  const link = ([name, [title]]) =>
    h("a", { href: `#${name}`, "aria-current": name === pageName() ? "page" : null }, title);
  document.title = `${status()[0]} · ${app.review?.source.database ?? "console"} · walmask`;
  render(
    document.getElementById("top"),
    h("span.brand", h("img", { src: "assets/icon.svg", alt: "" }), "walmask"),
    h("nav", { "aria-label": "Pages" }, [...PAGES].map(link)),
    h("span.status", { role: "status" }, badge(...status())),
  );
}

function content() {
  const [title, page] = PAGES.get(pageName());
  if (needsToken()) return signInPage(poll);
  if (!app.state) return empty("Connecting…");
  if (!app.review && page !== overviewPage) return empty("walmask has not read the source's catalog yet.");
  return [h("h1.unseen", title), page(app)];
}

function draw() {
  const isCutOff = app.failure && !needsToken();
  drawHeader();
  render(
    document.getElementById("page"),
    isCutOff && h("p.notice.bad", { role: "alert" }, sentence(`out of date: ${explain(app.failure)}`)),
    h("div.stack", { "data-key": pageName() }, content()),
  );
}

async function poll() {
  const before = { ...app };
  try {
    const state = await request("state");
    // A process that has just started counts its revisions anew.
    const isSame = state.revision === app.state?.revision && state.uptime_seconds >= app.state.uptime_seconds;
    if (!isSame || app.failure) app.review = await request("review");
    Object.assign(app, { state, failure: null });
  } catch (error) {
    app.failure = error;
  }
  clearTimeout(nextPoll);
  nextPoll = setTimeout(() => document.hidden || poll(), POLL_MS);
  const hasNews = !before.state || app.review !== before.review || app.failure !== before.failure;
  if (hasNews || pageName() === "overview") draw();
  else drawHeader();
}

document.addEventListener("visibilitychange", () => document.hidden || poll());
window.addEventListener("hashchange", () => {
  draw();
  document.getElementById("page").focus({ preventScroll: true });
  window.scrollTo(0, 0);
});
draw();
poll();
