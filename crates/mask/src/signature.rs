//! Which column types and options each mask takes, and what it gives. The plugin interface declares none of
//! that, so masks are asked to bind.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use walmask_core::policy::MaskSpec;
use walmask_sdk::ColumnType;

use super::MaskRegistry;

const TYPES: [&str; 21] = [
    "text",
    "varchar",
    "bpchar",
    "citext",
    "int2",
    "int4",
    "int8",
    "numeric",
    "float4",
    "float8",
    "money",
    "bool",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "uuid",
    "json",
    "jsonb",
    "inet",
    "bytea",
];
/// How many of those, from the first, hold any text.
const TEXT_TYPES: usize = 4;
/// Too far from any real name for a mask to suggest one, so that it lists them all.
const UNKNOWN_OPTION: &str = "????????????????";

/// The most inputs whose types are listed.
const MOST_INPUTS: usize = 8;
/// Enough to try each type for each of those.
const MOST_GUESSES: usize = 200;

#[derive(Serialize)]
pub struct Signature {
    /// How many columns one use of it writes.
    outputs: usize,
    /// For each input, the types that it takes there.
    takes: Vec<Types>,
    gives: Vec<Gives>,
    /// If no use of it was found, its reason for refusing `text` with no options.
    refusal: Option<String>,
    /// `None` if it does not list them as the SDKs do.
    options: Option<Vec<String>>,
    required_options: Vec<String>,
}

#[derive(Default, Serialize)]
struct Types {
    types: Vec<String>,
    /// Whether those are all that were tried.
    is_any: bool,
}

#[derive(Clone, Default, Serialize)]
struct Gives {
    /// The column types that it keeps. For others, a result is text.
    keeps: Vec<String>,
    /// Whether there are such others, apart from the text types.
    makes_text: bool,
    nullable: bool,
}

/// A use of a mask, as far as its refusals have told how to use it.
#[derive(Clone)]
struct Guess {
    /// Each required option, with its value's place in [`stand_ins`].
    options: BTreeMap<String, usize>,
    /// Places in [`TYPES`].
    inputs: Vec<usize>,
}

/// A value of each type that an option may have.
fn stand_ins() -> [Value; 6] {
    [json!("1"), json!(1), json!(true), json!(["1"]), json!([1]), json!({})]
}

fn names(refusal: &str, option: &str) -> bool {
    refusal.contains(&format!("`{option}`"))
}

impl Guess {
    /// Mends what the refusal names, in the words of the SDKs. `None` if there is nothing more to try.
    fn mend(&mut self, refusal: &str) -> Option<()> {
        let after = |words: &str, end: char| Some(refusal.split_once(words)?.1.split_once(end)?.0);
        let number_after = |words| after(words, ' ')?.parse::<usize>().ok();
        if let Some(option) = after("it needs the option `", '`').filter(|it| !self.options.contains_key(*it))
        {
            self.options.insert(option.to_owned(), 0);
        } else if let Some((_, value)) = self.options.iter_mut().find(|(it, _)| names(refusal, it)) {
            *value = Some(*value + 1).filter(|next| *next < stand_ins().len())?;
        } else if let Some(count) = number_after("it reads ").filter(|it| (1..=MOST_INPUTS).contains(it)) {
            self.inputs.resize(count, *self.inputs.first()?);
        } else {
            let input = self.inputs.get_mut(number_after("its input ").filter(|it| *it > 1)? - 1)?;
            *input = (*input + 1) % TYPES.len();
        }
        Some(())
    }
}

impl MaskRegistry {
    /// By the name that a rule uses. This runs plugins many times, so give it a registry from `Plugins::for_trial`.
    pub fn signatures(&self) -> BTreeMap<String, Signature> {
        let standard = walmask_std::MASKS.iter().map(|mask| (mask.name.to_owned(), mask.outputs));
        let plugins = self.plugins.iter().flat_map(|(name, plugin)| {
            plugin.masks.iter().map(move |mask| (format!("{name}.{}", mask.name), mask.outputs))
        });
        standard
            .chain(plugins)
            .map(|(name, outputs)| (name.clone(), self.signature(&name, outputs)))
            .collect()
    }

    fn signature(&self, name: &str, outputs: usize) -> Signature {
        let bind = |guess: &Guess, also: Option<&str>| {
            let mut spec = MaskSpec::new(name, &<_>::default());
            spec.options
                .extend(guess.options.iter().map(|(it, value)| (it.clone(), stand_ins()[*value].clone())));
            spec.options.extend(also.map(|option| (option.to_owned(), true.into())));
            let inputs: Vec<_> = guess.inputs.iter().map(|&it| ColumnType::named(TYPES[it])).collect();
            let outputs = inputs.iter().cycle().take(outputs).cloned().collect();
            self.bind(&spec, inputs, outputs)
        };
        let plain = |first: usize| Guess { options: BTreeMap::new(), inputs: vec![first; outputs.max(1)] };
        let settle = |mut guess: Guess| {
            for _ in 0..MOST_GUESSES {
                let Err(refusal) = bind(&guess, None) else { return Some(guess) };
                guess.mend(&refusal)?;
            }
            None
        };
        let usable = (0..TYPES.len()).map(plain).find_map(settle);
        // A mask may look at the type first, and name its options only for one that suits it.
        let mut uses = usable.iter().cloned().chain((0..TYPES.len()).map(plain));
        let options = uses.find_map(|guess| listed_options(&bind(&guess, Some(UNKNOWN_OPTION)).err()?));
        let Some(usable) = usable else {
            let (takes, gives, required_options) = <_>::default();
            return Signature {
                outputs,
                takes,
                gives,
                refusal: bind(&plain(0), None).err(),
                options,
                required_options,
            };
        };

        let (mut takes, mut gives) = (Vec::new(), vec![Gives::default(); outputs]);
        for input in 0..usable.inputs.len().min(MOST_INPUTS) {
            let mut types = Vec::new();
            for (index, column) in TYPES.map(ColumnType::named).iter().enumerate() {
                let mut guess = usable.clone();
                guess.inputs[input] = index;
                let bound = bind(&guess, None);
                // The made-up value is then at fault, as when `constant` is given 1 for a date.
                let blames_option = |why: &String| guess.options.keys().any(|option| names(why, option));
                if bound.as_ref().err().is_none_or(blames_option) {
                    types.push(column.to_string());
                }
                let Ok(binding) = bound else { continue };
                let written = gives.iter_mut().zip(&binding.declarations.outputs);
                for (gives, output) in written.skip(input).step_by(usable.inputs.len()) {
                    gives.nullable |= output.nullable;
                    gives.makes_text |= output.text && index >= TEXT_TYPES;
                    gives.keeps.extend((!output.text && index >= TEXT_TYPES).then(|| column.to_string()));
                }
            }
            takes.push(Types { is_any: types.len() == TYPES.len(), types });
        }
        gives.truncate(MOST_INPUTS);
        let required_options = usable.options.into_keys().collect();
        Signature { outputs, takes, gives, refusal: None, options, required_options }
    }
}

/// Reads the SDKs' refusal of an unknown option. The result is only shown, and decides nothing.
fn listed_options(refusal: &str) -> Option<Vec<String>> {
    if refusal.contains("it takes no options") {
        return Some(Vec::new());
    }
    let (_, list) = refusal.split_once("its options are ")?;
    // A long refusal is cut, maybe inside a name.
    let (whole, _) = list.rsplit_once('`')?;
    Some(whole.split('`').skip(1).step_by(2).map(str::to_owned).collect())
}
