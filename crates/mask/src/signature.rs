//! Which column types and options each mask takes. The plugin interface declares neither, so masks are asked to bind.

use std::collections::BTreeMap;

use serde::Serialize;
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
/// Too far from any real name for a mask to suggest one, so that it lists them all.
const UNKNOWN_OPTION: &str = "????????????????";

#[derive(Serialize)]
pub struct Signature {
    /// How many columns one use of it writes.
    outputs: usize,
    /// The common types that it takes when it is given no option.
    types: Vec<String>,
    /// Whether those are all that were tried.
    takes_any_type: bool,
    /// If it takes none of them, its reason for `text`, such as an option that it needs.
    refusal: Option<String>,
    /// `None` if it does not list them as the SDKs do.
    options: Option<Vec<String>>,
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
        let refusal = |spec: &MaskSpec, column: &ColumnType| {
            self.bind(spec, vec![column.clone(); outputs], vec![column.clone(); outputs]).err()
        };
        let (mut spec, tried) = (MaskSpec::new(name, &<_>::default()), TYPES.map(ColumnType::named));
        let taken: Vec<_> = tried.iter().filter(|column| refusal(&spec, column).is_none()).collect();
        let reason = refusal(&spec, &tried[0]).filter(|_| taken.is_empty());

        // A mask may look at the type first, and name its options only for one that suits it.
        spec.options.insert(UNKNOWN_OPTION.to_owned(), true.into());
        let mut columns = taken.iter().copied().chain(&tried);
        Signature {
            outputs,
            types: taken.iter().map(ToString::to_string).collect(),
            takes_any_type: taken.len() == tried.len(),
            refusal: reason,
            options: columns.find_map(|column| listed_options(&refusal(&spec, column)?)),
        }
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
