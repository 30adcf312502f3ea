use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ColumnPattern, Condition, JsonPath, Reference, Rest, Selection};
use crate::diagnostic::Place;
use crate::event::TableName;

#[derive(Clone)]
pub struct Rules {
    /// In file order.
    pub rules: Vec<Arc<Rule>>,
    pub references: Vec<Arc<Reference>>,
    pub unlisted: Unlisted,
}

/// What becomes of a column that no rule covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unlisted {
    /// It stays in until it has a rule, and the table's other columns go on.
    Withhold,
    Stop,
    Omit,
    Keep,
}

pub struct Rule {
    pub place: Place,
    pub selection: Selection,
    /// The sinks that it holds for, each with its line. Without any it holds for all.
    pub sinks: Vec<(String, Place)>,
    pub keep: Vec<ColumnPattern>,
    pub omit: Vec<ColumnPattern>,
    pub masks: Vec<Arc<MaskRule>>,
    pub documents: Vec<DocumentRule>,
    pub filter: Option<Arc<PlacedCondition>>,
    /// Whether its names may match nothing.
    pub optional: bool,
}

pub struct MaskRule {
    pub columns: Vec<ColumnPattern>,
    pub mask: MaskSpec,
    /// Replaces the inputs. `None` among them passes NULL.
    pub args: Option<Vec<Option<ColumnPattern>>>,
    pub mask_nulls: bool,
    pub paths: Vec<JsonPath>,
    pub when: Option<Arc<PlacedCondition>>,
    /// Under a guarantee, the places in `columns` whose results may not repeat even by themselves, in order.
    pub distinct: Vec<usize>,
}

/// The `keep_paths` and `rest` of a mask entry.
pub struct DocumentRule {
    pub place: Place,
    pub columns: Vec<ColumnPattern>,
    pub keep_paths: Vec<JsonPath>,
    pub rest: Option<Rest>,
}

/// What the mapping store adds to a mask.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guarantee {
    /// Equal originals get one result, and different originals different ones.
    Consistent,
    /// No result repeats.
    Unique,
}

impl Guarantee {
    pub const ALL: [Self; 2] = [Self::Consistent, Self::Unique];

    pub fn name(self) -> &'static str {
        match self {
            Self::Consistent => "consistent",
            Self::Unique => "unique",
        }
    }
}

pub struct PlacedCondition {
    pub condition: Condition,
    pub place: Place,
    /// For a `where`: whether the rows that refer to a dropped row are dropped too.
    pub cascades: bool,
}

/// A JSON or CSV file as data, or why it is malformed.
pub type OptionData = std::sync::Arc<Result<serde_json::Value, String>>;

#[derive(Clone)]
pub struct MaskSpec {
    /// What the rule called it, for messages and metrics.
    pub title: String,
    pub place: Place,
    pub plugin: Option<String>,
    pub name: String,
    pub label: String,
    pub options: BTreeMap<String, serde_json::Value>,
    /// The options that are the text of a JSON or CSV file. A mask that refuses the text gets the data.
    pub option_files: BTreeMap<String, OptionData>,
    pub guarantee: Option<Guarantee>,
}

impl MaskSpec {
    /// `with` is `mask` or `plugin.mask`.
    pub fn new(with: &str, place: &Place) -> Self {
        let title = with.to_lowercase();
        let (plugin, name) =
            title.split_once('.').map_or((None, &*title), |(plugin, name)| (Some(plugin), name));
        Self {
            place: place.clone(),
            plugin: plugin.map(str::to_owned),
            name: name.to_owned(),
            label: name.to_owned(),
            options: BTreeMap::new(),
            option_files: BTreeMap::new(),
            guarantee: None,
            title,
        }
    }

    pub fn options_json(&self) -> String {
        serde_json::Value::from_iter(self.options.clone()).to_string()
    }

    /// The options with the data of these files in place of their text. A malformed file stays text.
    pub fn options_json_with_data(&self, files: &[&str]) -> String {
        let options = self.options.iter().map(|(name, text)| {
            let data = self.option_files.get(name).filter(|_| files.contains(&name.as_str()));
            (name.clone(), data.and_then(|data| (**data).as_ref().ok()).unwrap_or(text).clone())
        });
        options.collect::<serde_json::Value>().to_string()
    }

    /// Replaces the option of that name, even one from a file.
    pub fn set_option(&mut self, name: String, value: serde_json::Value) {
        self.option_files.remove(&name);
        self.options.insert(name, value);
    }
}

/// The rules that apply to one table.
pub struct TableRules<'a> {
    pub rules: Vec<&'a Rule>,
    /// Those whose `keep` applies too.
    pub keeping: Vec<&'a Rule>,
    pub unlisted: Unlisted,
}

/// What a table's rules say of a column's name, from the least strict to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuleMatch {
    KeepByName,
    KeepByPattern,
    Silent,
    Mask,
    Omit,
}

impl Rules {
    pub fn need_mappings(&self) -> bool {
        self.rules.iter().flat_map(|rule| &rule.masks).any(|entry| entry.mask.guarantee.is_some())
    }

    pub fn has_cascade(&self) -> bool {
        self.rules.iter().any(|rule| rule.cascades())
    }

    /// Whether a `where` with `cascade` holds for a table of this lineage.
    pub fn cascades_from<'t>(&self, lineage: impl IntoIterator<Item = &'t TableName>) -> bool {
        self.for_table(lineage).rules.iter().any(|rule| rule.cascades())
    }

    /// Without the rules that are only for other sinks.
    pub fn for_sink(&self, sink: &str) -> Self {
        let rules = self.rules.iter().filter(|rule| rule.holds_for(sink)).cloned().collect();
        Self { rules, references: self.references.clone(), unlisted: self.unlisted }
    }

    pub fn for_table<'a>(&self, lineage: impl IntoIterator<Item = &'a TableName>) -> TableRules<'_> {
        let lineage: Vec<_> = lineage.into_iter().collect();
        let rules: Vec<_> = self
            .rules
            .iter()
            .map(|it| &**it)
            .filter(|it| it.selection.reaches(lineage.iter().copied()))
            .collect();
        let keeping =
            rules.iter().copied().filter(|it| it.selection.includes(lineage.iter().copied())).collect();
        TableRules { rules, keeping, unlisted: self.unlisted }
    }
}

impl Rule {
    pub fn holds_for(&self, sink: &str) -> bool {
        self.sinks.is_empty() || self.sinks.iter().any(|(name, _)| name.eq_ignore_ascii_case(sink))
    }

    pub fn cascades(&self) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.cascades)
    }

    pub fn hides(&self) -> bool {
        !self.omit.is_empty() || self.masked().next().is_some() || self.filter.is_some()
    }

    /// Every pattern that gives a column its fate.
    pub fn column_patterns(&self) -> impl Iterator<Item = &ColumnPattern> {
        self.keep.iter().chain(&self.omit).chain(self.masked())
    }

    /// The `columns` of every entry in `mask`.
    pub fn masked(&self) -> impl Iterator<Item = &ColumnPattern> {
        let documents = self.documents.iter().flat_map(|entry| &entry.columns);
        self.masks.iter().flat_map(|mask| &mask.columns).chain(documents)
    }
}

impl DocumentRule {
    pub fn covers(&self, column: &str) -> bool {
        self.columns.iter().any(|pattern| pattern.matches(column))
    }
}

impl MaskRule {
    /// Whether it leaves the text alone that it does not match.
    pub fn passes_text(&self) -> bool {
        ["scrub", "regex", "skeleton"].contains(&self.mask.name.as_str())
    }

    pub fn passes_some(&self) -> bool {
        self.passes_text() || self.when.is_some() || !self.paths.is_empty()
    }

    pub fn covers(&self, column: &str) -> bool {
        self.columns.iter().any(|pattern| pattern.matches(column))
    }
}

impl TableRules<'_> {
    /// Whether a column is omitted, or has a mask that passes over no row and no part of a value.
    pub fn hides_whole(&self, column: &str) -> bool {
        let mut masks = self.rules.iter().flat_map(|rule| &rule.masks).filter(|mask| mask.covers(column));
        self.rule_match(column) == RuleMatch::Omit || masks.any(|mask| !mask.passes_some())
    }

    pub fn rule_match(&self, column: &str) -> RuleMatch {
        let rules = || self.rules.iter();
        let keeps =
            || self.keeping.iter().flat_map(|rule| &rule.keep).filter(|pattern| pattern.matches(column));
        if rules().flat_map(|rule| &rule.omit).any(|pattern| pattern.matches(column)) {
            RuleMatch::Omit
        } else if rules().flat_map(|rule| rule.masked()).any(|pattern| pattern.matches(column)) {
            RuleMatch::Mask
        } else if keeps().any(ColumnPattern::is_literal) {
            RuleMatch::KeepByName
        } else if keeps().next().is_some() {
            RuleMatch::KeepByPattern
        } else {
            RuleMatch::Silent
        }
    }
}
