// The playground's state: the edited rules, and what walmask last said of them. One request is out at a time.

import { explain, request } from "./api.js";
import { chosenSink } from "./recipients.js";

const TYPING_PAUSE_MS = 250;
const BUSY_PAUSE_MS = 400;
const TOO_MANY_REQUESTS = 429;

export const draft = {
  /** Each file's rules by its name, as the edits began from them and as they are now. */
  base: new Map(),
  texts: new Map(),
  /** Whether the pipeline has reloaded other rules since the edits began. */
  isOutdated: false,
  table: null,
  /** Typed rows, by table. */
  rows: new Map(),
  outcome: null,
  failure: null,
  isBusy: false,
};

const edits = [];
/** Called once no request is due or out. */
const waiting = [];
let [review, sink, draw] = [null, null, () => {}];
let [isDue, isSending, timer] = [false, false, null];
/** While this holds, the rules on the page may have other places in the text, so they cannot be edited. */
let isShifting = false;

const runningTexts = () => new Map(review.files.map(({ name, text }) => [name, text]));
const areRunning = (texts) => JSON.stringify([...texts]) === JSON.stringify([...runningTexts()]);
const changedFiles = () => [...draft.texts].filter(([name, text]) => text !== draft.base.get(name));
export const isEdited = () => changedFiles().length > 0;

/** Takes up the chosen sink, the pipeline's latest review, and its rules unless that would lose edits. */
export function follow(app) {
  if (review === app.review && sink === chosenSink(review)) return;
  ({ review, draw } = app);
  sink = chosenSink(review);
  if (!isEdited() || areRunning(draft.texts)) [draft.base, draft.texts] = [runningTexts(), runningTexts()];
  draft.isOutdated = !areRunning(draft.base);
  if (!review.tables.some((it) => it.table === draft.table)) draft.table = review.tables[0]?.table ?? null;
  schedule(0);
}

export function reset() {
  Object.assign(draft, { base: runningTexts(), texts: runningTexts(), rows: new Map(), isOutdated: false });
  edits.length = 0;
  isShifting = true;
  schedule(0);
}

export function chooseTable(name) {
  draft.table = name;
  if (review) schedule(0);
}

export function setText(file, text) {
  draft.texts.set(file, text);
  // The text on screen wins over an edit that it does not show yet.
  edits.length = 0;
  isShifting = true;
  schedule(TYPING_PAUSE_MS);
}

/** Without `rows`, walmask makes some up. */
export function setRows(rows) {
  if (rows) draft.rows.set(draft.table, rows);
  else draft.rows.delete(draft.table);
  schedule(TYPING_PAUSE_MS);
}

/** `action` is "remove", `{ set: toml }` or `{ add: toml }`. */
export function edit(file, path, action) {
  if (isShifting) return;
  isShifting = action === "remove" && typeof path.at(-1) === "number";
  edits.push({ file, path, action });
  schedule(0);
}

/** The diff of what is on screen, once walmask has seen all of that. There is none if the last change fails. */
export async function currentDiff() {
  // A field hands over what was typed into it as it loses the focus.
  if (document.activeElement?.matches("input")) document.activeElement.blur();
  if (!draft.isBusy) return draft.outcome?.diff;
  await new Promise((resolve) => waiting.push(resolve));
  return draft.failure ? null : draft.outcome?.diff;
}

function schedule(pause) {
  isDue = draft.isBusy = true;
  clearTimeout(timer);
  timer = setTimeout(send, pause);
  queueMicrotask(draw);
}

async function send() {
  if (isSending) return;
  const [edit, table] = [edits[0], draft.table];
  const job = { files: Object.fromEntries(changedFiles()), edit, table, sink, rows: draft.rows.get(table) };
  let pause = 0;
  [isDue, isSending] = [false, true];
  try {
    draft.outcome = { ...(await request("playground", job)), table };
    draft.failure = null;
    if (edit && edit === edits[0]) draft.texts.set(edit.file, draft.outcome.edited);
  } catch (error) {
    draft.failure = explain(error);
    if (error.status === TOO_MANY_REQUESTS) pause = BUSY_PAUSE_MS;
    // An edit that fails changes nothing. Otherwise the last verdict is about another text.
    else if (!edit) draft.outcome = null;
  }
  if (edit === edits[0] && !pause) edits.shift();
  isSending = false;
  if (isDue || pause || edits.length) return schedule(pause);
  draft.isBusy = isShifting = false;
  draw();
  waiting.splice(0).forEach((resolve) => resolve());
}
