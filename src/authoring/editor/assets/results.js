// Syntax errors, and how the last build or test went.

import { h } from "../assets/dom.js";
import { badge, button, card, empty, prose } from "../assets/widgets.js";
import { goToLine, toneOf } from "./code.js";
import { app, isAsJobSaw, isRunning, paths, stop, syntaxProblems } from "./store.js";

const TITLES = {
  build: { running: "Building…", passed: "Built", failed: "The build failed" },
  test: { running: "Running the cases…", passed: "The cases pass", failed: "The cases fail" },
  rows: { running: "Masking the rows…", passed: "The rows are masked", failed: "Masking the rows failed" },
};
const TONES = { running: "accent", passed: "good", failed: "bad", stopped: "neutral" };

export const isJobOutdated = () => ![...paths(), ...Object.keys(app.state.job.digests)].every(isAsJobSaw);

function verdict(title, tone, tools, ...content) {
  const section = card(title, tools, content);
  section.classList.add("result", tone);
  return section;
}

export function syntaxCard() {
  const problems = paths().flatMap(syntaxProblems);
  return problems.length > 0 && verdict("Syntax", "bad", null, problemList(problems));
}

export function resultCard() {
  const { job, build } = app.state;
  if (!job) return card("Result", null, empty("Build the plugin, or run its cases."));
  const outcome = job.outcome ?? "running";
  const isOutdated = isJobOutdated();
  const tools = isRunning() ? button("Stop", stop) : isOutdated && badge("Changed since", "neutral");
  const isTest = job.stage === "test";
  const isExplained = job.problems.some(({ line }) => line);
  const isOpen = isTest || (job.stage === "build" && outcome !== "passed" && !isExplained);
  const output = job.output &&
    h("details", { "data-key": `${job.id} ${job.stage} ${outcome}`, open: isOpen },
      h("summary", "Output"),
      h(isTest ? "pre.output.wrapped" : "pre.output", { tabindex: 0, "aria-label": "Output" }, linked(job.output)));
  const problems = job.problems.length > 0 && problemList(job.problems);
  const checksum = build && !isOutdated && outcome === "passed" &&
    h("p.padded", h("small.muted", "SHA-256 of plugin.wasm"), h("span.digest", build.sha256));
  const tone = isOutdated && job.outcome ? "neutral" : TONES[outcome];
  // A problem without a line refers to the output above it.
  return verdict(TITLES[job.stage][outcome] ?? "Stopped", tone, tools, checksum, isExplained ? [problems, output] : [output, problems]);
}

const place = (file, line) => button(`${file}:${line}`, () => goToLine(file, line), { class: "link" });

function problemList(problems) {
  const item = (problem) =>
    h("li",
      h("div.inline", badge(problem.severity, toneOf(problem)), paths().includes(problem.file) && place(problem.file, problem.line)),
      h("p", prose(problem.message)),
      problem.remedy && h("p.muted", prose(problem.remedy)));
  return h("ul.problems.scroll", problems.map(item));
}

/** Makes a link of each `file:line` of the author's, as in a panic or a traceback. */
export function linked(text) {
  const known = new Set(paths());
  return text.split(/(?<![\w./-])([\w./-]+:\d+)/).map((piece, index) => {
    const [file, line] = piece.replace(/^\.\//, "").split(":");
    return index % 2 && known.has(file) ? place(file, Number(line)) : piece;
  });
}
