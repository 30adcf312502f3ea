// The files on disk, the edits that are not written yet, and what the page asks walmask to do with them.

import { explain, request } from "../assets/api.js";

const POLL_MS = 2000;
const BUSY_POLL_MS = 300;
const TYPING_PAUSE_MS = 400;
const FIRST_FILES = ["src/lib.rs", "plugin.py", "plugin.js", "plugin.ts", "plugin.go"];

export const app = {
  /** The last answer to `state`. */
  state: null,
  /** Each path's `{ text, digest }`. */
  disk: new Map(),
  /** Each edited path's `{ text, base }`, where `base` is the digest that the edits began from. */
  drafts: new Map(),
  /** Each checked path's `{ text, problems }`. */
  syntax: new Map(),
  /** Those of the last build, which are still worth offering after an edit. */
  masks: [],
  path: null,
  /** Why the last poll failed, and why the last action did. */
  failure: null,
  complaint: null,
  /** How many actions are under way. */
  pending: 0,
  draw() {},
};

let queue = Promise.resolve();
let nextPoll;
let nextCheck;

export const ask = (action, fields) => request("editor", { action, ...fields });
/** A lock file is long, and is not the author's own writing, so it comes last. */
export const isLockFile = (path) => /(\.lock|package-lock\.json|go\.sum)$/.test(path);
export const paths = () =>
  [...new Set([...app.disk.keys(), ...app.drafts.keys()])].sort().sort((a, b) => isLockFile(a) - isLockFile(b));
export const textOf = (path) => (app.drafts.get(path) ?? app.disk.get(path))?.text;
export const isEdited = (path) => textOf(path) !== app.disk.get(path)?.text;
export const edited = () => [...app.drafts.keys()].filter(isEdited);
export const isRunning = () => app.state?.job?.outcome === null;
export const isBusy = () => app.pending > 0 || isRunning();

const digestOf = (path) => app.disk.get(path)?.digest ?? null;
export const conflicts = () => edited().filter((path) => app.drafts.get(path).base !== digestOf(path));

/** Whether a file is as the last job saw it. */
export const isAsJobSaw = (path) => !isEdited(path) && app.state.job?.digests[path] === app.disk.get(path)?.digest;

export function syntaxProblems(path) {
  const checked = app.syntax.get(path);
  return checked && checked.text === textOf(path) ? checked.problems : [];
}

export function problemsIn(path) {
  const found = isAsJobSaw(path) ? (app.state.job?.problems ?? []) : [];
  return [...syntaxProblems(path), ...found.filter(({ file }) => file === path)];
}

const storageKey = () => `walmask-drafts:${app.state.folder}`;

function remember() {
  try {
    sessionStorage.setItem(storageKey(), JSON.stringify([...app.drafts]));
  } catch {
    // Storage is full. Older drafts must not come back, and the browser still asks before it leaves the page.
    sessionStorage.removeItem(storageKey());
  }
}

export function setText(path, text) {
  app.drafts.set(path, { text, base: app.drafts.has(path) ? app.drafts.get(path).base : digestOf(path) });
  remember();
  checkSoon();
  app.draw();
}

export function open(path) {
  app.path = path;
  checkSoon();
  app.draw();
}

function checkSoon() {
  clearTimeout(nextCheck);
  nextCheck = setTimeout(async () => {
    const [path, text] = [app.path, textOf(app.path)];
    if (text === undefined || app.syntax.get(path)?.text === text) return;
    // A poll or a write reports the same failure.
    const problems = await ask("check", { path, text }).catch(() => null);
    if (problems && text === textOf(path)) app.syntax.set(path, { text, problems });
    app.draw();
  }, TYPING_PAUSE_MS);
}

function dropWrittenDrafts() {
  app.drafts = new Map([...app.drafts].filter(([path]) => isEdited(path)));
}

async function refresh() {
  const before = JSON.stringify([app.state, app.failure?.message]);
  try {
    const { files, ...state } = await ask("state", { known: app.state?.source });
    const isNewFolder = state.folder !== app.state?.folder;
    Object.assign(app, { state, failure: null, masks: state.build?.masks ?? app.masks });
    // A draft that has been written must go first, or it would look like an edit of what replaced it.
    dropWrittenDrafts();
    if (isNewFolder) app.drafts = new Map(JSON.parse(sessionStorage.getItem(storageKey())));
    if (files) app.disk = new Map(Object.entries(files));
    dropWrittenDrafts();
    if (!paths().includes(app.path)) app.path = FIRST_FILES.find((it) => app.disk.has(it)) ?? paths()[0];
    remember();
    if (files) checkSoon();
  } catch (error) {
    app.failure = error;
  }
  clearTimeout(nextPoll);
  nextPoll = setTimeout(() => document.hidden || poll(), isRunning() && !app.failure ? BUSY_POLL_MS : POLL_MS);
  if (before !== JSON.stringify([app.state, app.failure?.message])) app.draw();
}

/** Polls and actions take turns, so that an old answer never undoes a write. */
function inTurn(work) {
  const done = queue.then(work);
  queue = done.catch(() => {});
  return done;
}

export const poll = () => inTurn(refresh);

function act(work) {
  app.pending += 1;
  app.complaint = null;
  app.draw();
  return inTurn(async () => {
    await work().catch((error) => (app.complaint = explain(error)));
    app.pending -= 1;
    await refresh();
    app.draw();
  });
}

async function write(path, winner) {
  const { text, base } = app.drafts.get(path);
  const { digest } = await ask("write", { path, text, base, winner });
  if (winner === "disk") {
    if (textOf(path) === text) app.drafts.delete(path);
  } else {
    // The draft may have moved on meanwhile.
    app.drafts.get(path).base = digest;
    app.disk.set(path, { text, digest });
    app.state.source = null;
  }
}

/** Writes the edits, and then does `work`, which sees them on disk. */
export function afterWriting(work = async () => {}) {
  return act(async () => {
    for (const path of edited()) await write(path);
    await work();
  });
}

export const resolve = (path, winner) => act(async () => app.drafts.has(path) && write(path, winner));
export const stop = () => act(() => ask("stop"));

export function create(path, done) {
  return act(async () => {
    if (!paths().includes(path)) await ask("write", { path, text: "", base: null });
    app.path = path;
    done();
  });
}

export const remove = (path) => afterWriting(() => ask("write", { path, text: null, base: digestOf(path) }));
