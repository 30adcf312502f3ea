// One file's text, with line numbers, colours, and each problem at its line.

import { h } from "../assets/dom.js";
import { highlight } from "./highlight.js";
import { app, open, problemsIn, setText, textOf } from "./store.js";

/** Beyond this many characters, colours would make typing slow. */
const LONGEST_COLOURED = 60_000;
const INDENT = "    ";
const LINES_ABOVE = 8;

/** After Escape, Tab moves the focus as it does elsewhere. */
let isLeaving = false;

export const toneOf = ({ severity }) => (severity === "error" ? "bad" : "warn");

/** A text area has only line feeds. */
const asShown = (stored) => stored.replace(/\r\n?/g, "\n");

/** Puts what changed in a text area into the stored text, so that other lines keep their ends. */
function splice(stored, value, caret, newLineEnd) {
  const shown = asShown(stored);
  const shorter = Math.min(shown.length, value.length);
  let [head, tail] = [0, 0];
  // An edit ends at the caret, which tells equal lines apart.
  while (tail < Math.min(shorter, value.length - caret) && shown.at(-1 - tail) === value.at(-1 - tail)) tail++;
  while (head < shorter - tail && shown[head] === value[head]) head++;
  while (tail < shorter - head && shown.at(-1 - tail) === value.at(-1 - tail)) tail++;
  const [from, to] = [head, shown.length - tail].map((offset) => storedOffset(stored, offset));
  const replacedEnds = stored.slice(from, to).match(/\r\n?|\n/g) ?? [];
  const [first, ...others] = value.slice(head, value.length - tail).split("\n");
  const typed = [first, ...others.map((line, at) => (replacedEnds[at] ?? newLineEnd) + line)];
  // A lone CR that comes to lie before a line feed must stay a line end of its own.
  const pieces = [stored.slice(0, from), ...typed, stored.slice(to)].filter(Boolean);
  return pieces.map((it, at) => (it.endsWith("\r") && pieces[at + 1]?.startsWith("\n") ? `${it}\n` : it)).join("");
}

function storedOffset(stored, shownOffset) {
  let offset = 0;
  for (let count = 0; count < shownOffset; count++) offset += stored.startsWith("\r\n", offset) ? 2 : 1;
  return offset;
}

export function codeArea(path) {
  const text = asShown(textOf(path));
  const oninput = ({ target: { value, selectionEnd } }) => {
    const stored = textOf(path) ?? "";
    const newLineEnd = (app.disk.get(path)?.text ?? stored).match(/\r?\n/)?.[0] ?? "\n";
    setText(path, splice(stored, value, selectionEnd, newLineEnd));
  };
  const lines = text.split("\n");
  const errorsLast = problemsIn(path).toReversed().sort((a, b) => b.severity.localeCompare(a.severity));
  const marks = new Map(errorsLast.map((problem) => [Math.min(problem.line, lines.length), problem]));
  const area = { id: "code", "aria-label": "Code", wrap: "off", spellcheck: "false", autocapitalize: "off" };
  return h("div.code", { "data-key": path },
    h("div.sheet",
      h("pre.gutter", { "aria-hidden": true }, lineNumbers(lines.length, marks)),
      h("div.painted", { "aria-hidden": true },
        text.length > LONGEST_COLOURED ? h("div", `${text}\n`) : highlight(path, text).map((it, at) => paint(it, marks.get(at + 1)))),
      h("textarea", { ...area, value: text, oninput, onkeydown })));
}

function paint(pieces, problem) {
  return h(problem ? `div.${toneOf(problem)}` : "div",
    pieces.map(([text, kind]) => (kind ? h(`span.${kind}`, text) : text)),
    problem && h("em", problem.message.split("\n")[0]));
}

function lineNumbers(count, marks) {
  const pieces = [""];
  for (let line = 1; line <= count; line++) {
    if (marks.has(line)) pieces.push(h(`mark.${toneOf(marks.get(line))}`, line), "\n");
    else pieces[pieces.length - 1] += `${line}\n`;
  }
  return pieces;
}

/** Unlike setting the value, this can be undone. */
const type = (text) => document.execCommand("insertText", false, text);

function onkeydown(event) {
  const { key, target: area, shiftKey } = event;
  const wasLeaving = isLeaving;
  if (key !== "Shift") isLeaving = key === "Escape";
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const { value, selectionStart: from, selectionEnd: to } = area;
  const lineStart = value.slice(0, from).lastIndexOf("\n") + 1;
  if (key === "Enter") {
    const before = value.slice(lineStart, from);
    type(`\n${before.match(/^[ \t]*/)[0]}${/[:{([]$/.test(before) ? INDENT : ""}`);
  } else if (key !== "Tab" || wasLeaving) {
    return;
  } else if (from === to && !shiftKey) {
    type(INDENT);
  } else {
    const lineEnd = `${value}\n`.indexOf("\n", Math.max(from, to - 1));
    const lines = value.slice(lineStart, lineEnd);
    const shifted = shiftKey ? lines.replace(/^( {1,4}|\t)/gm, "") : lines.replace(/^(?=.)/gm, INDENT);
    area.setSelectionRange(lineStart, lineEnd);
    if (shifted !== lines) type(shifted);
    if (from !== to) area.setSelectionRange(lineStart, lineStart + shifted.length);
  }
  event.preventDefault();
}

export function goToLine(file, line) {
  open(file);
  const area = document.getElementById("code");
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((total, text) => total + text.length + 1, 0);
  area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  area.focus({ preventScroll: true });
  const frame = area.closest(".code");
  const { lineHeight, paddingTop } = getComputedStyle(area);
  frame.scrollTo(0, (line - 1 - LINES_ABOVE) * parseFloat(lineHeight) + parseFloat(paddingTop));
  frame.scrollIntoView({ block: "nearest" });
}
