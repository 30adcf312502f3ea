// The plugins that are loaded, and the masks that rules can name.

import { h } from "./dom.js";
import { seconds } from "./format.js";
import { tryMask } from "./mask-trial.js";
import { followSignatures, optionsOf, resultsOf, typesOf } from "./signatures.js";
import { badge, card, empty, table } from "./widgets.js";

export function pluginsPage(app) {
  const { review } = app;
  followSignatures(app);
  return [
    review.plugins.map((plugin) => pluginCard(plugin, review)),
    !review.plugins.length && card("Plugins", null, empty("The config loads no plugin.")),
    card("Standard masks", h("span.muted", "Built in"), masks(review.standard_masks, review)),
  ];
}

function pluginCard(plugin, review) {
  const facts = [
    ["SHA-256", h("span.name", plugin.sha256)],
    ["Interface", plugin.interface],
    ["Memory limit", `${plugin.memory_mb} MB`],
    ["Time limit", `${seconds(plugin.timeout_ms / 1000)} a batch`],
  ];
  return card(h("span.name", plugin.name),
    plugin.pinned ? badge("Digest pinned", "good") : badge("Digest not pinned", "neutral"),
    h("dl.facts.padded.ruled", facts.map(([term, value]) => h("div", h("dt", term), h("dd", value)))),
    masks(plugin.masks, review));
}

function masks(list, review) {
  const row = ({ name, summary, versions }) =>
    h("tr",
      h("th", { scope: "row" }, h("strong.name", name), h("small.muted", summary)),
      h("td", { "data-heading": "Takes" }, typesOf(name)),
      h("td", { "data-heading": "Gives" }, resultsOf(name)),
      h("td", { "data-heading": "Options" }, optionsOf(name)),
      h("td", { "data-heading": "Version" }, versions.length ? h("span.name", versions.join(", ")) : h("span.muted", "not in use")),
      h("td", h("a", { href: "#playground", "aria-label": `Try ${name}`, onclick: () => tryMask(name, review) }, "Try")));
  return table("masks", ["Mask", "Takes", "Gives", "Options", "Version", h("span.unseen", "Playground")], list.map(row));
}
