// The edits of the table view that walmask has not made yet, so that the page does not show them either.

/** Each has the path that its target will have once those before it are made. */
export const edits = [];

export const removesItem = ({ action, path }) => action === "remove" && typeof path.at(-1) === "number";

/** Where something on the page will be after the queued edits, or null if they remove it. */
export function pathAfterEdits(file, shown) {
  const path = [...shown];
  for (const removal of edits.filter((edit) => edit.file === file && removesItem(edit))) {
    const [list, index] = [removal.path.slice(0, -1), removal.path.at(-1)];
    if (!list.every((step, depth) => step === path[depth])) continue;
    if (path[list.length] === index) return null;
    if (path[list.length] > index) path[list.length]--;
  }
  return path;
}
