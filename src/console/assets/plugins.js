// The plugins that are loaded, and the masks that rules can name.

import { h } from "./dom.js";
import { seconds } from "./format.js";
import { badge, card, empty, table } from "./widgets.js";

export function pluginsPage({ review }) {
  return [
    review.plugins.map(pluginCard),
    !review.plugins.length && card("Plugins", null, empty("The config loads no plugin.")),
    card("Standard masks", h("span.muted", "Built in"), masks(review.standard_masks)),
  ];
}

function pluginCard(plugin) {
  const facts = [
    ["SHA-256", h("span.name", plugin.sha256)],
    ["Interface", plugin.interface],
    ["Memory limit", `${plugin.memory_mb} MB`],
    ["Time limit", `${seconds(plugin.timeout_ms / 1000)} a batch`],
  ];
  return card(h("span.name", plugin.name),
    plugin.pinned ? badge("Digest pinned", "good") : badge("Digest not pinned", "neutral"),
    h("dl.facts.padded.ruled", facts.map(([term, value]) => h("div", h("dt", term), h("dd", value)))),
    masks(plugin.masks));
}

function masks(list) {
  const row = ({ name, summary, versions }) =>
    h("tr",
      h("th.name", { scope: "row" }, name),
      h("td", summary),
      versions.length ? h("td.name", versions.join(", ")) : h("td.muted", "not in use"));
  return table("masks", ["Mask", "Result", "Version"], list.map(row));
}
