// The edits as a patch, to take away.

import { h } from "./dom.js";
import { currentDiff } from "./draft.js";
import { button, card, empty, prose } from "./widgets.js";

const FILE = "rules.diff";
const MOST_LINES = 2000;

let copied = null;

export function diffCard({ diff }, draw) {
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
    h("p.padded.muted", prose(`In the config's folder: \`patch -p1 < ${FILE}\`, then \`walmask check\`.`)));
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
