// What preflight says of the edited rules.

import { h } from "./dom.js";
import { draft } from "./draft.js";
import { count, plural } from "./format.js";
import { badge, empty, problemList } from "./widgets.js";

const VERDICTS = {
  passes: ["Preflight passes", "good"],
  incomplete: ["Passes, but holds data back", "warn"],
  "needs-resync": ["Passes after a resync", "warn"],
  refused: ["Preflight refuses", "bad"],
};

const OUTLOOKS = {
  ends: ["Mended", "good", (state) => `is no longer ${state} after a reload.`],
  "ends-after-resync": ["Needs a resync", "warn", (state) => `stays ${state} until a reload and a resync.`],
  retried: ["Not checked", "neutral", (state) => `is ${state} over a row or a sink, which the playground cannot see. A reload tries again.`],
  stays: ["Held back", "warn", (state) => `is ${state} under these rules.`],
};

function holdup({ table, column, state, outlook }) {
  const [name, tone, describe] = OUTLOOKS[outlook];
  return h("li", h("p", badge(name, tone), " ", h("code", column ? `${table}.${column}` : table), " ", describe(state.replace("-", " "))));
}

export function verdictCard({ verdict, errors, warnings, problems, holdups }, showLine) {
  const [title, tone] = VERDICTS[verdict];
  const place = (problem) => {
    const text = `${draft.texts.size > 1 ? `${problem.file}, ` : ""}line ${problem.line}`;
    return draft.texts.has(problem.file) && h("button.link", { onclick: () => showLine(problem) }, text);
  };
  const list = (severity, total) => {
    const listed = problems.filter((problem) => problem.severity === severity);
    const rest = total > listed.length && empty(`${count(total - listed.length)} more are not listed.`);
    return h("div.scroll", { tabindex: 0 }, problemList(listed, { place }), rest);
  };
  return h(`section.card.verdict.${tone}`,
    h("header", { role: "status" }, h("h2", title), h("span.muted", plural(errors, "error"))),
    holdups.length > 0 && h("div.scroll", { tabindex: 0 }, h("ul.problems", holdups.map(holdup))),
    errors > 0 && list("error", errors),
    warnings > 0 && h("details", h("summary", plural(warnings, "warning")), list("warning", warnings)));
}
