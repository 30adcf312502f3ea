//! The connector's own choice of columns, and its masks.

use std::collections::BTreeMap;

use super::connector::Connector;
use super::draft::{Draft, Section, list, text};
use super::java_regex::{Expression, JAVA_ONLY, alternatives, split_list};

const LONGEST_MASK: usize = 10_000;

pub fn carry(connector: &mut Connector, draft: &mut Draft) {
    if let Some((key, columns)) = connector.take_any(&["column.include.list", "column.whitelist"]) {
        let kept = pairs(connector, &key, &columns);
        add_rules(draft, kept.clone(), |columns| ("keep", columns));
        draft.only_kept = Some(kept);
    }
    if let Some((key, columns)) = connector.take_any(&["column.exclude.list", "column.blacklist"]) {
        add_rules(draft, pairs(connector, &key, &columns), |columns| ("omit", columns));
    }
    for key in connector.keys_under("column.") {
        let Some((mask, options)) = mask_of(&key) else { continue };
        let Some(columns) = connector.take(&key) else { continue };
        if mask == "hash" {
            connector.note(
                &key,
                "becomes `hash`, whose results differ",
                "resync wherever old and new rows must join",
            );
        }
        let masked = pairs(connector, &key, &columns);
        if draft.only_kept.as_ref().is_some_and(|kept| !masked.iter().all(|pair| kept.contains(pair))) {
            connector.refuse(&key, "a mask lets its column out, and `column.include.list` may not have it");
        }
        add_rules(draft, masked, |columns| {
            let mut entry = Section::default();
            entry.set("columns", columns).set_text("with", mask);
            if let Some(options) = &options {
                entry.set("options", options);
            }
            ("mask", format!("[{}]", entry.inline()))
        });
    }
}

fn mask_of(key: &str) -> Option<(&'static str, Option<String>)> {
    let length = |start| {
        key.strip_prefix(start)?.strip_suffix(".chars")?.parse().ok().filter(|&it: &usize| it <= LONGEST_MASK)
    };
    if let Some(length) = length("column.mask.with.") {
        Some(("redact", Some(format!("{{ value = {} }}", text(&"*".repeat(length))))))
    } else if let Some(length) = length("column.truncate.to.") {
        let pattern = text(&format!("(?s)^(.{{{length}}}).+$"));
        Some(("regex", Some(format!("{{ pattern = {pattern}, replace = \"$1\" }}"))))
    } else {
        key.starts_with("column.mask.hash.").then_some(("hash", None))
    }
}

/// The patterns of a table and of a column, for each item of a setting.
fn pairs(connector: &mut Connector, key: &str, columns: &str) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    for item in split_list(columns) {
        let split = alternatives(item)
            .map(|all| all.iter().map(Expression::split_column).collect::<Option<Vec<_>>>());
        match split {
            None => connector.refuse(key, JAVA_ONLY),
            Some(None) => {
                connector.refuse(key, &format!("`{item}` does not show where the table's name ends"))
            }
            Some(Some(split)) => pairs.extend(split.concat()),
        }
    }
    pairs
}

/// `rule` gives a rule's key and value from its list of columns.
fn add_rules(
    draft: &mut Draft,
    pairs: Vec<(String, String)>,
    rule: impl Fn(String) -> (&'static str, String),
) {
    let mut by_table: BTreeMap<_, Vec<_>> = BTreeMap::new();
    pairs.into_iter().for_each(|(table, column)| by_table.entry(table).or_default().push(column));
    for (table, columns) in by_table {
        let (key, value) = rule(list(&columns));
        draft.rule(&[table], &[], key, value);
    }
}
