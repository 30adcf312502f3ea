// Earlier versions of the playground's rules, for undo and redo.

const MOST_VERSIONS = 50;

/** The nearest version is the last of each. */
export const history = { earlier: [], later: [] };

export function remember(version) {
  history.earlier = [...history.earlier, version].slice(-MOST_VERSIONS);
  history.later = [];
}

export const forget = () => Object.assign(history, { earlier: [], later: [] });

/** Trades the current version for the nearest of `from`, which is "earlier" or "later". */
export function travel(from, current) {
  history[from === "earlier" ? "later" : "earlier"].push(current);
  return history[from].pop();
}
