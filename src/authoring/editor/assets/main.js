// Takes the token from the address, and draws the page that the address names.

import { explain, setToken } from "../assets/api.js";
import { h, render } from "../assets/dom.js";
import { plural, sentence } from "../assets/format.js";
import { badge, button, empty, prose } from "../assets/widgets.js";
import { conflictNotices, filesCard } from "./files.js";
import { resultCard, syntaxCard } from "./results.js";
import { rowsCard } from "./rows.js";
import { afterWriting, app, ask, edited, isBusy, poll } from "./store.js";
import { currentVersion, saveForm, versionsPage } from "./versions.js";

const PAGES = new Map([["code", ["Code", codePage]], ["versions", ["Versions", versionsPage]]]);

const pageName = () => (location.hash === "#versions" ? "versions" : "code");
const start = (task) => isBusy() || afterWriting(() => ask("start", { task }));

function codePage() {
  return [
    h("div.toolbar",
      h("div.inline",
        button("Write files", () => afterWriting(), { title: "Ctrl+S", disabled: edited().length === 0 }),
        button("Build", () => start("build"), { disabled: isBusy() }),
        button("Run cases", () => start("test"), { class: "primary", title: "Ctrl+Enter", disabled: isBusy() })),
      saveForm()),
    h("div.bench", filesCard(), h("div.stack", syntaxCard(), resultCard(), rowsCard())),
  ];
}

function status() {
  if (app.failure) return [app.failure.status === 401 ? "Locked" : "Out of date", "bad"];
  if (!app.state) return ["Connecting", "neutral"];
  if (edited().length) return [`${plural(edited().length, "file")} not written`, "warn"];
  const version = currentVersion();
  return version ? [`Saved as version ${version.number}`, "good"] : ["Not saved as a version", "neutral"];
}

function draw() {
  const name = app.state?.folder.split("/").at(-1) ?? "plugin";
  const link = ([page, [title]]) => h("a", { href: `#${page}`, "aria-current": page === pageName() ? "page" : null }, title);
  document.title = `${edited().length ? "● " : ""}${name} · walmask`;
  render(document.getElementById("top"),
    h("span.brand", h("img", { src: "assets/icon.svg", alt: "" }), "walmask", h("span.name.muted", { title: app.state?.folder }, name)),
    h("nav", { "aria-label": "Pages" }, [...PAGES].map(link)),
    h("span.status", { role: "status" }, badge(...status())));
  const [title, page] = PAGES.get(pageName());
  const complaint = app.failure ? explain(app.failure) : app.complaint;
  const notices = [complaint && h("p.notice.bad", { role: "alert" }, prose(sentence(complaint))), ...conflictNotices()];
  render(document.getElementById("page"),
    notices.some(Boolean) && h("div.stack", notices),
    app.state
      ? h("div.stack", { "data-key": pageName() }, h("h1.unseen", title), page())
      : !app.failure && empty("Connecting…"));
}

function follow() {
  const token = location.hash.match(/^#token=(\w+)$/)?.[1];
  if (token) {
    setToken(token);
    history.replaceState(null, "", location.pathname);
  }
  draw();
  poll();
}

window.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || !["s", "Enter"].includes(event.key) || !app.state) return;
  event.preventDefault();
  if (event.key === "s") afterWriting();
  else start("test");
});
window.addEventListener("beforeunload", (event) => edited().length > 0 && event.preventDefault());
window.addEventListener("hashchange", follow);
document.addEventListener("visibilitychange", () => document.hidden || poll());
app.draw = draw;
follow();
