// A line chart of the last minutes, with its latest value, or the one under the pointer or the arrow keys.

import { h } from "./dom.js";
import { duration } from "./format.js";

const [WIDTH, HEIGHT] = [600, 100];
const SHORTEST_SPAN = 60;
const ARROWS = { ArrowLeft: 1, ArrowRight: -1 };

/** The age that is being pointed at, by the chart's title. */
const pointed = new Map();

/** The next of 1, 2 and 5 times a power of ten, in units of a power of `base`. */
function ceiling(value, base) {
  if (value <= 0) return 1;
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const power = 10 ** Math.floor(Math.log10(value / unit));
  return unit * Math.min(base, power * [1, 2, 5, 10].find((step) => step * power * unit >= value));
}

/** The stretches between the points that have no value. */
function runs(points) {
  const found = [[]];
  for (const point of points) {
    if (point.value === null) found.push([]);
    else found.at(-1).push(point);
  }
  return found.filter((run) => run.length);
}

/** `points` have an `age` in seconds and a `value` or null, and the oldest is first. */
export function chart({ title, points, format, base = 1000, note }, draw) {
  const span = Math.max(SHORTEST_SPAN, points[0]?.age ?? 0);
  const peak = Math.max(0, ...points.map((point) => point.value));
  const top = ceiling(peak, base);
  const x = (point) => (WIDTH * (1 - point.age / span)).toFixed(1);
  const y = (point) => (HEIGHT * (1 - point.value / top)).toFixed(1);
  const line = (run) => `M${run.map((point) => `${x(point)},${y(point)}`).join("L")}h0`;
  const area = (run) => `${line(run)}V${HEIGHT}H${x(run[0])}Z`;

  const distance = (point) => Math.abs(point.age - (pointed.get(title) ?? 0));
  const shown = points.toSorted((one, other) => distance(one) - distance(other))[0];
  const isPointed = pointed.has(title) && shown !== undefined;
  const point = (age) => {
    if (age === undefined) pointed.delete(title);
    else pointed.set(title, age);
    draw();
  };
  const plot = {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    tabindex: 0,
    "aria-label": `${title} over the last ${duration(span)}, at most ${format(peak)}`,
    onpointermove: ({ clientX, currentTarget }) => {
      const box = currentTarget.getBoundingClientRect();
      point((span * (box.right - clientX)) / box.width);
    },
    onpointerleave: () => point(),
    onkeydown: ({ key }) => point(key in ARROWS ? points[points.indexOf(shown) - ARROWS[key]]?.age : undefined),
  };
  return h("figure.card.chart",
    h("figcaption", h("h2", title)),
    h("p.reading",
      h("strong", shown?.value == null ? "–" : format(shown.value)),
      h("span.muted", isPointed ? `${duration(shown.age)} ago` : note)),
    h("span.axis", peak > 0 ? format(top) : "\u00a0"),
    h("svg", plot,
      h("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((level) => `M0,${level}H${WIDTH}`).join("") }),
      h("path.area", { d: runs(points).map(area).join("") }),
      h("path.line", { d: runs(points).map(line).join("") }),
      isPointed && h("path.cursor", { d: `M${x(shown)},0V${HEIGHT}` })),
    h("span.axis", h("span", `${duration(span)} ago`), h("span", "now")));
}
