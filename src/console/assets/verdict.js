// What preflight says of the edited rules.

import { h } from "./dom.js";
import { draft } from "./draft.js";
import { count, plural } from "./format.js";
import { empty, problemList } from "./widgets.js";

const VERDICTS = {
  passes: ["Preflight passes", "good"],
  "needs-resync": ["Passes after a resync", "warn"],
  refused: ["Preflight refuses", "bad"],
};

export function verdictCard({ verdict, errors, warnings, problems }, showLine) {
  const [title, tone] = VERDICTS[verdict];
  const place = (problem) => {
    const text = `${draft.texts.size > 1 ? `${problem.file}, ` : ""}line ${problem.line}`;
    return draft.texts.has(problem.file) && h("button.link", { onclick: () => showLine(problem) }, text);
  };
  const list = (severity, total) => {
    const listed = problems.filter((problem) => problem.severity === severity);
    const rest = total > listed.length && empty(`${count(total - listed.length)} more are not listed.`);
    return h("div.scroll", { tabindex: 0 }, problemList(listed, place), rest);
  };
  return h(`section.card.verdict.${tone}`,
    h("header", { role: "status" }, h("h2", title), h("span.muted", plural(errors, "error"))),
    errors > 0 && list("error", errors),
    warnings > 0 && h("details", h("summary", plural(warnings, "warning")), list("warning", warnings)));
}
