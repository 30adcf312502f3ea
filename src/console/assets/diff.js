// The edits as a patch, to take away.

import { h } from "./dom.js";
import { currentDiff } from "./draft.js";
import { button, card, empty, prose } from "./widgets.js";

const FILE = "rules.diff";
const MOST_LINES = 2000;

let copied = null;

export function diffCard(outcome, draw) {
  const { diff } = outcome;
  if (!diff) return card("Diff", null, empty(diff === "" ? "No edits yet." : "There is no diff until the errors are solved."));
  const copy = async () => {
    const current = await currentDiff();
    if (!current) return;
    await navigator.clipboard.writeText(current);
    copied = current;
    draw();
  };
  // Browsers give the clipboard only to pages on loopback or HTTPS.
  const tools = [
    navigator.clipboard && button(copied === diff ? "Copied" : "Copy", copy),
    h("button.primary", { onclick: download }, "Download"),
  ];
  const lines = diff.trimEnd().split(/\r?\n/);
  return card("Diff", tools,
    h("pre.diff", { tabindex: 0, "aria-label": "Diff" }, lines.slice(0, MOST_LINES).map(line)),
    lines.length > MOST_LINES && empty("The download has the rest."),
    h("ol.steps.muted", { "aria-label": "Steps to apply the diff" }, steps(outcome).map((step) => h("li", h("p", step)))));
}

const forShell = (word) => (/^[\w.-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function steps(outcome) {
  const resync = ["walmask", "resync", ...outcome.resyncs, ...onlySink(outcome)];
  const needsResync = outcome.resyncs.length > 0;
  return [
    prose(`In the config's folder, run \`patch -p1 < ${FILE}\`.`),
    prose(`Run \`walmask check\`${needsResync ? ", which should ask for nothing but a resync" : ""}.`),
    prose("Reload walmask: `kill -HUP` its process."),
    ...(needsResync ? [["Run ", h("code", resync.map(forShell).join(" ")), "."]] : []),
  ];
}

/** The other sinks are spared a backfill if all that changes is for one. */
function onlySink({ problems, errors, holdups }) {
  const changes = problems.filter(({ severity }) => severity === "error");
  const sinks = new Set(changes.flatMap(({ sinks }) => sinks ?? [null]));
  const isAll = changes.length === errors && !holdups.some(({ outlook }) => outlook === "ends-after-resync");
  return isAll && sinks.size === 1 && !sinks.has(null) ? ["--sink", ...sinks] : [];
}

function line(text) {
  if (/^(--- "?a\/|\+\+\+ "?b\/|@@)/.test(text)) return h("span.muted", text);
  return h({ "+": "ins.good", "-": "del.bad" }[text[0]] ?? "span", text);
}

async function download() {
  const diff = await currentDiff();
  if (!diff) return;
  const href = URL.createObjectURL(new Blob([diff], { type: "text/x-diff" }));
  h("a", { href, download: FILE }).click();
  URL.revokeObjectURL(href);
}
