// Colours code well enough to read. The compiler, not this, says what is wrong with it.

const words = (list) => `\\b(?:${list.replaceAll(" ", "|")})\\b`;
const QUOTED = String.raw`"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'`;
const TRIPLE = String.raw`"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)`;
const SLASHED = String.raw`//.*|/\*[^]*?(?:\*/|$)`;
const NUMBER = String.raw`\b\d\w*(?:\.\d\w*)?`;

function grammar(kinds) {
  return new RegExp(Object.entries(kinds).map(([kind, pattern]) => `(?<${kind}>${pattern})`).join("|"), "g");
}

const SCRIPT = grammar({
  comment: SLASHED,
  string: "`(?:\\\\[^]|[^`\\\\])*(?:`|$)|" + QUOTED,
  keyword: words("as async await break case catch class const continue default delete do else export extends finally "
    + "for from function if import in instanceof interface let new of return switch this throw try typeof var while yield"),
  literal: `${NUMBER}|${words("true false null undefined")}`,
});

const GRAMMARS = new Map(Object.entries({
  rs: grammar({
    comment: SLASHED,
    string: String.raw`\br#+"[^]*?(?:"#+|$)|"(?:\\[^]|[^"\\])*"|'(?:\\.[^'\n]{0,8}|[^'\\\n])'`,
    keyword: words("as break const continue crate dyn else enum fn for if impl in let loop match mod move mut pub ref "
      + "return self Self static struct super trait type use where while"),
    literal: `${NUMBER}|${words("true false None Some Ok Err")}`,
  }),
  py: grammar({
    comment: "#.*",
    string: `${TRIPLE}|${QUOTED}`,
    keyword: words("and as assert break class continue def del elif else except finally for from global if import in "
      + "is lambda not or pass raise return try while with yield"),
    literal: `${NUMBER}|@\\w+|${words("True False None")}`,
  }),
  js: SCRIPT,
  mjs: SCRIPT,
  ts: SCRIPT,
  go: grammar({
    comment: SLASHED,
    string: "`[^`]*(?:`|$)|" + QUOTED,
    keyword: words("break case chan const continue default defer else fallthrough for func go goto if import interface "
      + "map package range return select struct switch type var"),
    literal: `${NUMBER}|${words("true false nil iota")}`,
  }),
  toml: grammar({ comment: "#.*", string: `${TRIPLE}|${QUOTED}`, literal: `${NUMBER}|${words("true false")}` }),
}));

/** Each line, as a list of `[text, kind]`. */
export function highlight(path, text) {
  const lines = [[]];
  const add = (piece, kind) =>
    piece.split("\n").forEach((part, index) => {
      if (index > 0) lines.push([]);
      if (part) lines.at(-1).push([part, kind]);
    });
  const tokens = GRAMMARS.get(path.split(".").at(-1));
  let done = 0;
  for (const { 0: token, index, groups } of tokens ? text.matchAll(tokens) : []) {
    add(text.slice(done, index));
    add(token, Object.keys(groups).find((kind) => groups[kind]));
    done = index + token.length;
  }
  add(text.slice(done));
  return lines;
}
