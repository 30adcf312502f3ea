// Lays out the playground: the rules on one side, and what comes of them on the other.

import { diffCard } from "./diff.js";
import { h } from "./dom.js";
import { canRedo, canUndo, chooseTable, draft, follow, isEdited, redo, reset, undo } from "./draft.js";
import { sentence } from "./format.js";
import { maskTrial } from "./mask-trial.js";
import { sinkPicker } from "./recipients.js";
import { ruleTable } from "./rule-table.js";
import { sampleCard } from "./sample.js";
import { scrollToLine, selectLine, tomlEditor } from "./toml-editor.js";
import { verdictCard } from "./verdict.js";
import { button, card, singleClick, switcher } from "./widgets.js";

const MODES = [["table", "Table"], ["toml", "TOML"]];
const OUTDATED = "The pipeline has reloaded other rules since these edits began, and the diff would undo that.";

let mode = "table";

export function playgroundPage(app) {
  const { review, draw } = app;
  follow(app);
  const { outcome } = draft;
  const setMode = (chosen) => {
    const rule = outcome?.outline?.rules.find((it) => it.is_relevant);
    mode = chosen;
    if (mode === "toml" && rule) scrollToLine(rule, draw);
    else draw();
  };
  const showLine = (problem) => {
    mode = "toml";
    selectLine(problem, draw);
  };
  const picker = { value: draft.table ?? "", onchange: (event) => chooseTable(event.target.value) };
  const tools = [
    button("Undo", undo, { disabled: !canUndo() }),
    button("Redo", redo, { disabled: !canRedo() }),
    button("Discard edits", singleClick(reset), { disabled: !isEdited() && !draft.isOutdated && !draft.failure }),
    switcher("Edit as", MODES, mode, setMode),
  ];
  return [
    h("div.toolbar",
      h("label.inline", "Source table",
        h("select.name", picker, review.tables.map(({ table }) => h("option", { value: table }, table)))),
      sinkPicker(review, draw, outcome?.audiences.length ? outcome.audiences : undefined),
      h("span.muted", "Made-up rows and a throwaway key. Nothing here changes the pipeline.")),
    draft.isOutdated && h("p.notice.warn", { role: "alert" }, OUTDATED),
    maskTrial(app),
    h("div.playground", { "aria-busy": draft.isBusy },
      card("Rules", tools,
        draft.failure && h("p.notice.bad.pinned", { role: "alert" }, sentence(draft.failure)),
        mode === "table" ? h("div", { inert: draft.isReplaced }, ruleTable(review, draw)) : tomlEditor(draw)),
      outcome && h("div.stack", verdictCard(outcome, showLine), sampleCard(review, draw)),
      outcome && diffCard(outcome, draw)),
  ];
}
