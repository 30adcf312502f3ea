// The saved versions, their diffs, and restoring one.

import { explain } from "../assets/api.js";
import { h } from "../assets/dom.js";
import { badge, button, card, empty, switcher } from "../assets/widgets.js";
import { afterWriting, app, ask, edited, isLockFile, textOf } from "./store.js";

const MOST_LINES = 2000;
const COMPARISONS = [["own", "What it changed"], ["since", "Changes since"]];
const when = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

let chosen = null;
let comparison = "own";
/** The diff that was last asked for: its `key`, and then its `files` or its `failure`. */
let diff = {};

const isCurrent = ({ source }) => source === app.state.source && edited().length === 0;

export function saveForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    const field = event.target.elements.note;
    const note = field.value;
    afterWriting(async () => {
      await ask("save", { note });
      field.value = "";
      chosen = null;
    });
  };
  return h("form.inline.saver", { onsubmit },
    h("input", { name: "note", required: true, maxlength: 200, autocomplete: "off", placeholder: "What changed?", "aria-label": "Note" }),
    h("button", { disabled: app.pending > 0 }, "Save version"));
}

export function currentVersion() {
  return app.state.versions.find(isCurrent);
}

export function versionsPage() {
  const { versions } = app.state;
  if (versions.length === 0) return card("Versions", null, empty("No version is saved yet."));
  const shown = versions.find(({ number }) => number === chosen) ?? versions[0];
  return h("div.bench.history",
    card("Versions", null,
      h("ul.versions", versions.map((version) => item(version, version === shown))),
      versions.at(-1).number > 1 && empty("Older versions are in git.")),
    diffCard(shown));
}

function item(version, isShown) {
  const { number, note, time, commit, source, plugin } = version;
  const choose = () => {
    chosen = number;
    app.draw();
  };
  const digest = (text) => h("dd.digest", isShown ? text : text.slice(0, 12));
  return h("li", { "aria-current": isShown, onclick: choose },
    h("div.inline",
      button(`Version ${number}`, null, { class: "link" }),
      isCurrent(version) && badge("Current", "good"),
      h("time.muted", when.format(time * 1000))),
    h("p", note),
    h("dl",
      source && [h("dt", "Source"), digest(source)],
      h("dt", "plugin.wasm"), plugin ? digest(plugin) : h("dd.muted", "not built"),
      isShown && [h("dt", "Commit"), digest(commit)]));
}

function load({ number, commit }) {
  const edits = Object.fromEntries(edited().map((path) => [path, textOf(path)]));
  const fields = comparison === "own" ? { from: number - 1, to: number } : { from: number, edits };
  const key = JSON.stringify([fields, commit, app.state.source]);
  if (diff.key === key) return;
  const mine = (diff = { key });
  ask("diff", fields)
    .then((files) => (mine.files = files), (error) => (mine.failure = explain(error)))
    .then(app.draw);
}

function diffCard(version) {
  load(version);
  const compare = (value) => {
    comparison = value;
    app.draw();
  };
  const restore = () => {
    chosen = version.number;
    afterWriting(() => ask("restore", { version: version.number }));
  };
  const tools = [
    switcher("Comparison", COMPARISONS, comparison, compare),
    button("Restore", restore, { class: "primary", disabled: isCurrent(version) || app.pending > 0 }),
  ];
  const files = diff.files?.toSorted((a, b) => isLockFile(a.path) - isLockFile(b.path));
  return card(`Version ${version.number}`, tools,
    files?.length ? files.map(fileDiff) : empty(diff.failure ?? (files ? "No file differs." : "Comparing…")),
    h("p.padded.muted", "Restoring first keeps your present files as a version. It does not rebuild plugin.wasm."));
}

function fileDiff({ path, change, hunks }) {
  const lines = hunks.replace(/\n$/, "").split(/\r?\n/);
  const line = (text) => h({ "+": "ins.good", "-": "del.bad", "@": "span.muted" }[text[0]] ?? "span", text);
  return h("details", { "data-key": path, open: !isLockFile(path) },
    h("summary.changed.ruled", h("span.name", path), " ", h("span.muted", change)),
    hunks && h("pre.diff", { tabindex: 0, "aria-label": `Diff of ${path}` }, lines.slice(0, MOST_LINES).map(line)),
    lines.length > MOST_LINES && empty(`${lines.length - MOST_LINES} more lines are not shown.`));
}
