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

export function codeArea(path) {
  const stored = textOf(path);
  // A text area has only line feeds.
  const text = stored.replace(/\r\n?/g, "\n");
  const oninput = ({ target: { value } }) => {
    const model = app.disk.get(path)?.text ?? stored;
    setText(path, model.includes("\r\n") ? value.replaceAll("\n", "\r\n") : value);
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
