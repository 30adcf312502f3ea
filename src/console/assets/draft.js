// The playground's state: the edited rules, and what walmask last said of them. One request is out at a time.

import { Refusal, explain, request } from "./api.js";
import { edits, pathAfterEdits, removesItem } from "./edit-queue.js";
import { forget, history, remember, travel } from "./history.js";
import { chosenSink } from "./recipients.js";

const STORED = "walmask-draft";
const TYPING_PAUSE_MS = 250;
const BUSY_PAUSE_MS = 400;
const OUTAGE_PAUSE_MS = 2000;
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
  /** While this holds, the table view shows another text, so it cannot be edited. */
  isReplaced: false,
};

/** Called once no request is due or out. */
const waiting = [];
let [review, sink, draw] = [null, null, () => {}];
let [isDue, isSending, isTyping, timer] = [false, false, false, null];
/** Why an edit was refused. The edits that were queued behind it must not hide that. */
let refusal = null;

const runningTexts = () => new Map(review.files.map(({ name, text }) => [name, text]));
const areRunning = (texts) => JSON.stringify([...texts]) === JSON.stringify([...runningTexts()]);
const changedFiles = () => [...draft.texts].filter(([name, text]) => text !== draft.base.get(name));
const version = () => ({ base: [...draft.base], texts: [...draft.texts] });
const adopt = ({ base, texts }) => Object.assign(draft, { base: new Map(base), texts: new Map(texts) });
export const isEdited = () => changedFiles().length > 0 || edits.length > 0;
export const canUndo = () => history.earlier.length > 0 || edits.length > 0;
export const canRedo = () => history.later.length > 0 && !edits.length;

/** Typed rows are left out: someone may have pasted a real one, and a browser may write this to its disk. */
function store() {
  for (const kept of [history, {}]) {
    try {
      return sessionStorage.setItem(STORED, JSON.stringify({ ...version(), table: draft.table, edits, history: kept }));
    } catch {
      // It is too large. An older draft must not come back in its place.
      sessionStorage.removeItem(STORED);
    }
  }
}

function restore() {
  const stored = JSON.parse(sessionStorage.getItem(STORED));
  if (!stored) return;
  adopt(stored).table = stored.table;
  edits.push(...stored.edits);
  Object.assign(history, stored.history);
}

/** Takes up the chosen sink, the pipeline's latest review, and its rules unless that would lose edits. */
export function follow(app) {
  if (review === app.review && sink === chosenSink(review)) return;
  ({ review, draw } = app);
  sink = chosenSink(review);
  if (!areRunning(draft.base) && (!isEdited() || areRunning(draft.texts))) {
    adopt({ base: runningTexts(), texts: runningTexts() }).isReplaced = true;
    forget();
  }
  draft.isOutdated = !areRunning(draft.base);
  if (!review.tables.some((it) => it.table === draft.table)) draft.table = review.tables[0]?.table ?? null;
  schedule(0);
}

function replace(next) {
  adopt(next);
  Object.assign(draft, { isOutdated: !areRunning(draft.base), isReplaced: true });
  [edits.length, isTyping, refusal] = [0, false, null];
  schedule(0);
}

export function reset() {
  if (changedFiles().length) remember(version());
  draft.rows = new Map();
  replace({ base: runningTexts(), texts: runningTexts() });
}

export function undo() {
  if (!edits.pop()) return replace(travel("earlier", version()));
  // Its answer may be on the way.
  draft.isReplaced = true;
  schedule(0);
}

export const redo = () => replace(travel("later", version()));

export function chooseTable(name) {
  draft.table = name;
  if (review) schedule(0);
}

export function setText(file, text) {
  if (!isTyping) remember(version());
  draft.texts.set(file, text);
  // The text on screen wins over an edit that it does not show yet.
  [edits.length, isTyping, draft.isReplaced] = [0, true, true];
  schedule(TYPING_PAUSE_MS);
}

/** Without `rows`, walmask makes some up. */
export function setRows(rows) {
  if (rows) draft.rows.set(draft.table, rows);
  else draft.rows.delete(draft.table);
  schedule(TYPING_PAUSE_MS);
}

/** `shown` is a path in the rules on the page. `action` is "remove", `{ set: toml }` or `{ add: toml }`. */
export function edit(file, shown, action, drops_empty = false) {
  const path = pathAfterEdits(file, shown);
  if (draft.isReplaced || !path) return;
  edits.push({ file, path, action, drops_empty });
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
  store();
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
    draft.failure = refusal;
    if (edit && edit === edits[0]) accept(edits.shift(), draft.outcome.edited);
  } catch (error) {
    draft.failure = explain(error);
    if (error.status === TOO_MANY_REQUESTS) pause = BUSY_PAUSE_MS;
    // The last verdict is about another text.
    else if (!edit) draft.outcome = null;
    else if (!(error instanceof Refusal)) pause = OUTAGE_PAUSE_MS;
    else if (edit === edits[0]) reject(edits.shift());
  }
  isSending = false;
  if (isDue || pause || edits.length) return schedule(pause);
  draft.isBusy = draft.isReplaced = isTyping = false;
  refusal = null;
  store();
  draw();
  waiting.splice(0).forEach((resolve) => resolve());
}

function accept({ file }, text) {
  if (text !== draft.texts.get(file)) remember(version());
  draft.texts.set(file, text);
}

function reject(edit) {
  refusal = draft.failure;
  // The paths of the later ones count on it.
  if (removesItem(edit)) edits.length = 0;
  isDue ||= !draft.outcome;
}

restore();
