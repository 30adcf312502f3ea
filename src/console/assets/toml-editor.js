// The rules as text, a file at a time.

import { h } from "./dom.js";
import { draft, setText } from "./draft.js";

const FEWEST_LINES = 16;
const LINES_ABOVE = 4;

let chosenFile = null;

export function tomlEditor(draw) {
  const files = [...draft.texts.keys()];
  const file = files.includes(chosenFile) ? chosenFile : files.find((name) => draft.texts.get(name)) ?? files[0];
  const choose = ({ target }) => {
    chosenFile = target.value;
    draw();
  };
  const text = draft.texts.get(file);
  const lines = text.split("\n").length;
  const area = {
    id: "toml",
    "aria-label": "Rules as TOML",
    // One more than it needs, for a scroll bar.
    rows: Math.max(lines + 1, FEWEST_LINES),
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
    value: text,
    oninput: ({ target }) => setText((chosenFile = file), target.value),
  };
  return [
    files.length > 1 &&
      h("label.inline.padded.ruled", "File",
        h("select.name", { value: file, onchange: choose }, files.map((name) => h("option", { value: name }, name)))),
    h("div.editor", { "data-key": file }, h("pre", { "aria-hidden": true }, lineNumbers(file, lines)), h("textarea", area)),
  ];
}

/** Those of lines with a problem are marked. */
function lineNumbers(file, lines) {
  const problems = (draft.outcome?.problems ?? []).filter((problem) => problem.file === file);
  const severities = new Map(problems.toReversed().map((problem) => [problem.line, problem.severity]));
  const pieces = [""];
  for (let line = 1; line <= lines; line++) {
    if (severities.has(line)) pieces.push(h(`mark.${severities.get(line) === "error" ? "bad" : "warn"}`, line), "\n");
    else pieces[pieces.length - 1] += `${line}\n`;
  }
  return pieces;
}

/** Opens the editor where a rule or a problem is. */
export function scrollToLine({ file, line }, draw) {
  chosenFile = file;
  draw();
  const area = document.getElementById("toml");
  area.parentElement.scrollTop = (line - 1 - LINES_ABOVE) * parseFloat(getComputedStyle(area).lineHeight);
  return area;
}

export function selectLine({ file, line }, draw) {
  const area = scrollToLine({ file, line }, draw);
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((total, text) => total + text.length + 1, 0);
  area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  area.focus({ preventScroll: true });
  area.parentElement.scrollIntoView({ block: "nearest" });
}
