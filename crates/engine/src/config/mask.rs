//! The keys that choose a mask, which a named mask and an entry of a rule's `mask` share.

use serde_json::{Value, json};
use walmask_core::diagnostic::Place;
use walmask_core::policy::{Guarantee, MaskSpec};
use walmask_mask::MaskReport;

use super::key::{Key, key, keys};
use super::schema::{merge, table};
use super::section::Section;
use super::value_type::{Choice, Custom, Map, TEXT, Text};

keys! { pub KEYS:
    pub const WITH: Key<Text> =
        key("with", "A standard mask, `plugin.mask`, or a name from [masks].", TEXT).with_schema(standard_masks);
    const LABEL: Key<Text> =
        key("label", "The label that the mask's key is derived from. By default the mask's name.", TEXT);
    const GUARANTEE: Key<Choice<Guarantee>> = key(
        "guarantee",
        "Keeps the results in the mapping store, so that they do not collide.",
        Choice(&[("consistent", Guarantee::Consistent), ("unique", Guarantee::Unique)]),
    );
    const OPTIONS: Key<Map<Custom>> = key(
        "options",
        "The mask's options. Those of the standard masks are listed; a plugin has its own.",
        Map(Custom(|| json!({}))),
    )
    .with_schema(standard_options);
}

pub fn named_mask_schema() -> Value {
    merge(table(&[KEYS]), json!({"description": "A named mask.", "required": [WITH.name]}))
}

/// `find` gives the mask that a `with` stands for.
pub fn read(section: &mut Section<'_>, find: impl Fn(&str, &Place) -> MaskSpec) -> Option<MaskSpec> {
    let with = WITH.required("\"redact\"").read(section);
    let label = LABEL.read(section);
    let guarantee = GUARANTEE.read(section);
    let options = OPTIONS.entries(section);
    let mut mask = find(&with?, &section.place);
    for (name, setting) in options {
        let (value, data) = setting.option();
        mask.set_option(name.clone(), value);
        mask.option_files.extend(data.map(|data| (name, data)));
    }
    mask.label = label.unwrap_or(mask.label);
    mask.guarantee = guarantee.or(mask.guarantee);
    Some(mask)
}

/// Names for an editor to offer. Any other is valid too.
fn offering(names: &[&str]) -> Value {
    json!([{"enum": names}, {}])
}

fn standard_masks() -> Value {
    let masks = MaskReport::standard();
    let names: Vec<_> = masks.iter().map(|mask| &*mask.name).collect();
    json!({"anyOf": offering(&names)})
}

/// Only hints for an editor and the console: options are read by each mask, and the config passes them on unchecked.
pub fn standard_options() -> Value {
    let with_default = |description, default: Value| json!({"description": description, "default": default});
    let mut locale = with_default("The fakes: their language.", json!("en"));
    locale["anyOf"] = offering(&["en", "de", "fr", "es", "ru", "zh", "ko"]);
    let mut unit = with_default("`date_trunc`: the unit to round down to.", json!("month"));
    unit["anyOf"] =
        offering(&["decade", "year", "quarter", "month", "week", "day", "hour", "minute", "second"]);
    json!({"properties": {
        "value": {"description": "`constant`: the value. `redact`: the marker for text, by default ***MASKED***."},
        "keep_first": with_default("`partial`: how many characters stay at the start.", json!(0)),
        "keep_last": with_default(
            "`partial`: how many characters stay at the end. With `keep_first`, the default is 0.",
            json!(4),
        ),
        "fill": with_default("`partial`: the character that replaces the others.", json!("*")),
        "length": with_default("`hash`: hex digits, from 1 to 64. From 20 it is collision-free.", json!(64)),
        "keep_domain": with_default("`email`: whether the domain stays.", json!(false)),
        "locale": locale,
        "days": with_default("`date_shift`: the largest shift.", json!(30)),
        "unit": unit,
        "width": with_default("`bucket`: results are multiples of it.", json!(10)),
        "percent": with_default("`noise`: the largest change, from 0.001 to 100.", json!(10)),
        "pattern": {"description": "`regex`, `scrub`: a regular expression for what to replace."},
        "replace": {"description": "`regex`, `scrub`: what a match becomes."},
        "must_fit": with_default("`constant`: whether a column that is too short is refused.", json!(false)),
        "keep": {"description": "`skeleton`: the paths whose values stay."},
        "keep_numbers": {"description": "`skeleton`: the paths whose booleans and small integers stay."},
        "hide_keys": {"description": "`skeleton`: the objects whose keys are replaced."},
        "values": {"description": "`choice`, `random`: the list to draw from."},
    }})
}
