// The plugin's files: choosing, adding and removing one, and settling whose text it gets.

import { h } from "../assets/dom.js";
import { button, empty, singleClick } from "../assets/widgets.js";
import { codeArea } from "./code.js";
import { app, conflicts, create, isEdited, open, paths, problemsIn, remove, resolve } from "./store.js";

export function filesCard() {
  const { skipped } = app.state;
  const onsubmit = (event) => {
    event.preventDefault();
    const field = event.target.elements.path;
    create(field.value.trim(), () => (field.value = ""));
  };
  return h("section.card",
    h("div.tabs", { role: "group", "aria-label": "Files" }, paths().map(tab)),
    paths().includes(app.path) ? codeArea(app.path) : empty("No file is open."),
    h("div.inline.under",
      h("small.muted", "Esc, then Tab, leaves the code."),
      h("form.inline", { onsubmit },
        h("input.name", { name: "path", required: true, placeholder: "Path of a new file", "aria-label": "Path of a new file" }),
        h("button", "Add")),
      button("Remove this file", singleClick(() => remove(app.path)), { class: "quiet", disabled: !app.path || app.pending > 0 })),
    skipped.length > 0 &&
      h("small.under.muted", `Not edited or kept in versions, as links, binary or over 1 MB: ${skipped.join(", ")}`));
}

function tab(path) {
  const hasError = problemsIn(path).some(({ severity }) => severity === "error");
  const attributes = { "aria-pressed": path === app.path, class: hasError && "bad" };
  return button([path, isEdited(path) && h("span", { title: "Not written yet" }, " ●")], () => open(path), attributes);
}

export function conflictNotices() {
  return conflicts().map((path) =>
    h("div.notice.warn.inline", { role: "alert" },
      h("p", h("code", path), app.disk.has(path) ? " changed on disk" : " was removed from disk",
        " while you edited it. The text that you do not choose is kept as a version."),
      button("Keep my edits", () => resolve(path, "page")),
      button("Take what is on disk", () => resolve(path, "disk"))));
}
