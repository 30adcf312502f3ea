//! Rules, named masks and plugins: the part of a config that `include` can add to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use walmask_core::diagnostic::{Code, Diagnostic, Place, Result};
use walmask_core::policy::{
    ColumnPattern, Condition, DocumentRule, JsonPath, MaskRule, MaskSpec, PlacedCondition, Rest, Rule, Rules,
    Selection, TablePattern, Unlisted,
};
use walmask_mask::PluginSettings;

use super::excerpt::{self, Excerpt};
use super::key::{Defaulted, Key, Required, key, keys};
use super::schema::{Property, merge, not_empty_list, table};
use super::section::{Reader, Section, Setting, patterns};
use super::value_type::{Choice, Custom, Definition, Flag, List, Map, TEXT, TEXTS, Text};
use super::{mask, plugin, reference};

keys! { pub KEYS:
    const INCLUDE: Key<List<Text>> = key("include", "Patterns of files with more rules, masks and plugins.", TEXTS);
    const MASKS: Key<Map<Custom>> =
        key("masks", "Masks with names of your own.", Map(Custom(mask::named_mask_schema)))
            .with_schema(names_without_dots);
    const PLUGINS: Key<Map<Custom>> =
        key("plugins", "WebAssembly components, by the name before the dot in `with`.", Map(Custom(plugin::schema)))
            .with_schema(names_without_dots);
    const REFERENCES: Key<List<Definition>> =
        key("references", "Foreign keys that the database does not declare.", List(reference::REFERENCE));
    const RULES: Key<List<Definition>> = key("rules", "The rules. Every rule that matches applies.", List(RULE));
}

keys! { RULE_KEYS:
    const TABLES: Required<List<Text>> =
        key("tables", "Patterns of the tables that the rule applies to.", TEXTS).required("[\"public.*\"]");
    const EXCEPT: Key<List<Text>> = key("except", "Patterns of tables that the rule does not apply to.", TEXTS);
    const SINKS: Key<List<Text>> =
        key("sinks", "The names of the sinks that the rule holds for. Without it, it holds for all.", TEXTS)
            .with_schema(not_empty_list);
    const KEEP: Key<List<Text>> = key("keep", "Patterns of columns that are delivered as they are.", TEXTS);
    const OMIT: Key<List<Text>> = key("omit", "Patterns of columns that are not delivered.", TEXTS);
    const MASK: Key<List<Definition>> = key("mask", "Columns that are delivered masked.", List(MASK_ENTRY));
    const WHERE: Key<Text> = key("where", "A CEL condition. Rows that do not meet it are dropped.", TEXT);
    const CASCADE: Defaulted<Flag> =
        key("cascade", "Whether the rows that refer to a row which `where` drops are dropped too.", Flag).or(false);
    const OPTIONAL: Defaulted<Flag> =
        key("optional", "Whether the rule's names may match nothing yet.", Flag).or(false);
}

keys! { ENTRY_KEYS:
    const COLUMNS: Required<List<Text>> =
        key("columns", "Patterns of the columns to mask.", TEXTS).with_schema(not_empty_list).required("[\"email\"]");
    const KEEP_PATHS: Key<List<Text>> =
        key("keep_paths", "Paths in a JSON document that are delivered as they are, with all beneath them.", TEXTS);
    const REST: Defaulted<Choice<Rest>> = key(
        "rest",
        "What becomes of the members of a JSON document that no path names.",
        Choice(&[("omit", Rest::Omit), ("redact", Rest::Redact), ("keep", Rest::Keep)]),
    )
    .or(Rest::Omit);
}

// These and `mask::KEYS` make an entry a mask. Without them it only says which parts of a JSON document are delivered.
keys! { ENTRY_MASK_KEYS:
    const ARGS: Key<List<Text>> =
        key("args", "The columns that the mask reads in place of `columns`. An empty name passes NULL.", TEXTS);
    const NULLS: Defaulted<Choice<bool>> =
        key("nulls", "Whether NULL stays, or goes to the mask too.", Choice(&[("keep", false), ("mask", true)]))
            .or(false);
    const PATHS: Key<List<Text>> =
        key("paths", "Paths in a JSON document to mask, such as `$.contacts[*].tel`.", TEXTS);
    const WHEN: Key<Text> = key("when", "A CEL condition. Where it is false, the value is kept.", TEXT);
    const DISTINCT: Key<List<Text>> =
        key("distinct", "Under a guarantee, those of `columns` whose results must not collide.", TEXTS);
}

const RULE: Definition = Definition { name: "rule", body: rule_schema };
const MASK_ENTRY: Definition = Definition { name: "maskEntry", body: entry_schema };
pub const DEFINITIONS: &[Definition] = &[RULE, MASK_ENTRY, reference::REFERENCE];

fn rule_schema() -> Value {
    merge(table(&[RULE_KEYS]), json!({"description": "What becomes of the columns of some tables."}))
}

fn entry_schema() -> Value {
    let with = mask::WITH.name;
    let more = json!({
        "description": "A mask on some columns.",
        "anyOf": [{"required": [with]}, {"required": [KEEP_PATHS.name]}, {"required": [REST.name()]}],
        "dependencies": {PATHS.name: [with], WHEN.name: [with]},
    });
    merge(table(&[ENTRY_KEYS, mask::KEYS, ENTRY_MASK_KEYS]), more)
}

fn names_without_dots() -> Value {
    json!({"propertyNames": {"pattern": "^[^.]*$"}})
}

#[derive(Clone)]
pub struct RuleConfig {
    pub rules: Rules,
    pub masks: BTreeMap<String, MaskSpec>,
    pub plugins: BTreeMap<String, PluginSettings>,
    /// The main file's, and then each included file's.
    pub excerpts: Arc<[Excerpt]>,
}

impl Default for RuleConfig {
    fn default() -> Self {
        Self {
            rules: Rules { rules: Vec::new(), references: Vec::new(), unlisted: Unlisted::Stop },
            masks: BTreeMap::new(),
            plugins: BTreeMap::new(),
            excerpts: Arc::default(),
        }
    }
}

impl RuleConfig {
    pub(super) fn read(
        root: &mut Section<'_>,
        excerpt: Excerpt,
        reader: Reader<'_>,
        unlisted: Unlisted,
    ) -> Self {
        let mut paths = INCLUDE.parse_each(root, |glob, _| included(reader.folder, glob)).concat();
        paths.sort();
        paths.dedup();
        let open = |path| {
            let reader = Reader { folder: Path::parent(path)?, ..reader };
            let (file, excerpt) = reader.keep(excerpt::load(path))?;
            Some((reader.setting("", file).section(), excerpt))
        };
        let (mut files, excerpts): (Vec<_>, Vec<_>) =
            paths.iter().map(PathBuf::as_path).filter_map(open).unzip();
        let config = Self::read_files(Some(root), &mut files, unlisted);
        Self { excerpts: [excerpt].into_iter().chain(excerpts).collect(), ..config }
    }

    pub(super) fn read_files(
        mut main: Option<&mut Section<'_>>,
        files: &mut [Section<'_>],
        unlisted: Unlisted,
    ) -> Self {
        // A rule may use a mask that a later file defines.
        let mut config = Self::default();
        main.iter_mut().for_each(|main| config.read_definitions(main));
        files.iter_mut().for_each(|file| config.read_definitions(file));
        let own = main.as_mut().map(|main| REFERENCES.items(main)).unwrap_or_default();
        let references = own.into_iter().chain(files.iter_mut().flat_map(|file| REFERENCES.items(file)));
        let references = references.filter_map(|it| reference::read(it.section())).map(Arc::new).collect();
        let own = main.map(|main| RULES.items(main)).unwrap_or_default();
        let rules = own.into_iter().chain(files.iter_mut().flat_map(|file| RULES.items(file)));
        config.rules = Rules {
            rules: rules.map(|rule| Arc::new(config.read_rule(rule.section()))).collect(),
            references,
            unlisted,
        };
        config.note_plugin_uses();
        config
    }

    fn note_plugin_uses(&mut self) {
        for rule in &self.rules.rules {
            let tables: Vec<_> = rule.selection.tables.iter().map(|table| &*table.text).collect();
            for entry in &rule.masks {
                let Some(plugin) = entry.mask.plugin.as_ref().and_then(|name| self.plugins.get_mut(name))
                else {
                    continue;
                };
                let columns: Vec<_> = entry.columns.iter().map(|column| &*column.text).collect();
                plugin.uses.push(format!(
                    "`{}` on {} of {}",
                    entry.mask.title,
                    columns.join(", "),
                    tables.join(", ")
                ));
            }
        }
    }

    /// The mask that a `with` stands for: a named one, or else one of walmask's or a plugin's.
    pub fn mask(&self, with: &str, place: &Place) -> MaskSpec {
        match self.masks.get(&with.to_lowercase()) {
            Some(named) => MaskSpec { title: with.to_lowercase(), place: place.clone(), ..named.clone() },
            None => MaskSpec::new(with, place),
        }
    }

    fn read_definitions(&mut self, file: &mut Section<'_>) {
        for (name, setting) in MASKS.entries(file) {
            let mut section = setting.section();
            let mask = mask::read(&mut section, MaskSpec::new);
            define(&mut self.masks, "mask", &name, mask, &section);
        }
        for (name, setting) in PLUGINS.entries(file) {
            let mut section = setting.section();
            let plugin = plugin::read(&mut section);
            define(&mut self.plugins, "plugin", &name, plugin, &section);
        }
    }

    fn read_rule(&self, mut rule: Section<'_>) -> Rule {
        let tables = TABLES.get(&mut rule).map(Setting::list).unwrap_or_default();
        let selection = Selection {
            tables: patterns(tables, TablePattern::parse),
            except: EXCEPT.parse_each(&mut rule, TablePattern::parse),
        };
        let [keep, omit] = [KEEP, OMIT].map(|key| key.parse_each(&mut rule, ColumnPattern::parse));
        let (masks, documents): (Vec<_>, Vec<_>) =
            MASK.items(&mut rule).into_iter().map(|entry| self.read_entry(entry.section())).unzip();
        let cascades = CASCADE.read(&mut rule);
        if cascades && !rule.has(WHERE.name) {
            let remedy = "add the `where` that selects this table's rows; the tables that refer to it follow by themselves";
            rule.report(
                Diagnostic::error(Code::MissingKey, "`cascade` needs a `where`", remedy).at(&rule.place),
            );
        }
        Rule {
            place: rule.place.clone(),
            selection,
            sinks: read_sinks(&mut rule),
            keep,
            omit,
            masks: masks.into_iter().flatten().collect(),
            documents: documents.into_iter().flatten().collect(),
            filter: WHERE.get(&mut rule).and_then(|filter| condition(&filter, cascades)),
            optional: OPTIONAL.read(&mut rule),
        }
    }

    fn read_entry(&self, mut entry: Section<'_>) -> (Option<Arc<MaskRule>>, Option<DocumentRule>) {
        let columns = COLUMNS.get(&mut entry).map(Setting::list);
        if columns.as_ref().is_some_and(Vec::is_empty) {
            let problem = Diagnostic::error(Code::BadValue, "`columns` is empty", "name the columns to mask");
            entry.report(problem.at(&entry.place));
        }
        let columns = patterns(columns.unwrap_or_default(), ColumnPattern::parse);
        let document = read_document(&mut entry, &columns);
        let mask_keys = [mask::KEYS, ENTRY_MASK_KEYS].concat();
        if document.is_some() && !mask_keys.iter().any(|key| entry.has(key.name())) {
            // Asking for them lets a misspelt one be suggested.
            mask_keys.iter().for_each(|key| drop(entry.get(key.name())));
            return (None, document);
        }
        let mask = self.read_mask_rule(&mut entry, columns);
        if document.is_some() && mask.as_ref().is_some_and(|mask| mask.paths.is_empty()) {
            let message = "this entry masks the whole value, so `keep_paths` and `rest` would do nothing";
            let remedy =
                "name what to mask in `paths`; or remove `with`, and set `rest` to \"omit\" or \"redact\"";
            entry.report(Diagnostic::error(Code::BadValue, message, remedy).at(&entry.place));
        }
        (mask, document)
    }

    fn read_mask_rule(&self, entry: &mut Section<'_>, columns: Vec<ColumnPattern>) -> Option<Arc<MaskRule>> {
        let mask = mask::read(entry, |with, place| self.mask(with, place));
        let args = ARGS.get(entry).map(|args| patterns(args.list(), argument));
        let mask_nulls = NULLS.read(entry);
        let paths = PATHS.parse_each(entry, json_path);
        let when = WHEN.get(entry).and_then(|when| condition(&when, false));
        let distinct = read_distinct(entry, &columns, mask.as_ref());
        Some(Arc::new(MaskRule { columns, mask: mask?, args, mask_nulls, paths, when, distinct }))
    }
}

fn json_path(path: &str, _: &Place) -> Result<JsonPath> {
    JsonPath::parse(path).map_err(|why| {
        let message = format!("`{path}` is not a JSON path: {why}");
        Diagnostic::error(Code::BadPath, message, "write it like $.contacts[*].tel")
    })
}

fn read_document(entry: &mut Section<'_>, columns: &[ColumnPattern]) -> Option<DocumentRule> {
    let is_given = entry.has(KEEP_PATHS.name) || entry.has(REST.name());
    let (keep_paths, rest) = (KEEP_PATHS.parse_each(entry, json_path), REST.key.read(entry));
    is_given.then(|| DocumentRule { place: entry.place.clone(), columns: columns.to_vec(), keep_paths, rest })
}

fn argument(name: &str, place: &Place) -> Result<Option<ColumnPattern>> {
    if name.is_empty() {
        return Ok(None);
    }
    let pattern = ColumnPattern::parse(name, place)?;
    if !pattern.is_literal() {
        let message = format!("`{name}` in `args` is a pattern");
        return Err(Diagnostic::error(Code::BadPattern, message, "name one column"));
    }
    Ok(Some(pattern))
}

fn read_sinks(rule: &mut Section<'_>) -> Vec<(String, Place)> {
    let sinks = SINKS.get(rule).map(Setting::list);
    if sinks.as_ref().is_some_and(Vec::is_empty) {
        let remedy = "name the sinks that this rule is for, or remove `sinks` to have it hold for all";
        rule.report(Diagnostic::error(Code::BadValue, "`sinks` is empty", remedy).at(&rule.place));
    }
    patterns(sinks.unwrap_or_default(), |name, place| Ok((name.trim().to_owned(), place.clone())))
}

pub(super) fn condition(setting: &Setting<'_>, cascades: bool) -> Option<Arc<PlacedCondition>> {
    let condition = setting.parse(|source| {
        Condition::parse(source).map_err(|why| {
            let remedy = "write it in CEL, such as region == 'EU' && age >= 18";
            Diagnostic::error(Code::BadCondition, format!("this condition is not valid: {why}"), remedy)
        })
    })?;
    Some(Arc::new(PlacedCondition { condition, place: setting.place.clone(), cascades }))
}

fn read_distinct(entry: &mut Section<'_>, columns: &[ColumnPattern], mask: Option<&MaskSpec>) -> Vec<usize> {
    let mut distinct = DISTINCT.parse_each(entry, |name, _| {
        let problem = |message: String, remedy| Diagnostic::error(Code::BadValue, message, remedy);
        if mask.is_some_and(|mask| mask.guarantee.is_none()) {
            return Err(problem(
                "`distinct` needs a `guarantee`".to_owned(),
                "add one, or remove `distinct`",
            ));
        }
        let spelt = |same: &dyn Fn(&str) -> bool| columns.iter().position(|column| same(&column.text));
        spelt(&|it| it == name).or_else(|| spelt(&|it| it.to_lowercase() == name.to_lowercase())).ok_or_else(
            || {
                problem(
                    format!("`{name}` in `distinct` is not one of `columns`"),
                    "write it as it is written there",
                )
            },
        )
    });
    distinct.sort_unstable();
    distinct.dedup();
    distinct
}

fn define<T>(
    defined: &mut BTreeMap<String, T>,
    kind: &str,
    name: &str,
    item: Option<T>,
    section: &Section<'_>,
) {
    let fault = if name.contains('.') {
        "has a dot in its name"
    } else if item.and_then(|item| defined.insert(name.to_lowercase(), item)).is_some() {
        "is defined twice"
    } else {
        return;
    };
    let message = format!("the {kind} `{name}` {fault}");
    section.report(Diagnostic::error(Code::BadValue, message, "give it another name").at(&section.place));
}

/// The files that an `include` names. Finding none is an error, since rules that silently went missing could
/// leave a column to a broader `keep`.
fn included(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let problem = |why: String| {
        let message = format!("cannot include `{pattern}`: {why}");
        Diagnostic::error(Code::ConfigUnreadable, message, "correct the pattern, or remove it")
    };
    let rooted = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let options =
        glob::MatchOptions { case_sensitive: false, require_literal_leading_dot: true, ..<_>::default() };
    let paths =
        glob::glob_with(&rooted.to_string_lossy(), options).map_err(|error| problem(error.msg.into()))?;
    let paths = paths.collect::<Result<Vec<_>, _>>().map_err(|error| problem(error.to_string()))?;
    if paths.is_empty() { Err(problem("no file matches".to_owned())) } else { Ok(paths) }
}
