//! MaskField and ReplaceField, as rules.

use walmask_core::event::display_identifier;
use walmask_core::policy::{ColumnPattern, parse_name};

use super::{Chain, Refusal, Transform, UNUSUAL_TOPICS};
use crate::import::connector::items;
use crate::import::draft::{Draft, Section, list, text};
use crate::import::java_regex::alternatives;

pub(super) fn mask(
    transform: &mut Transform<'_>,
    draft: &mut Draft,
    chain: &Chain,
    is_key: bool,
) -> Result<(), Refusal> {
    let ((tables, except), columns) = (scope(transform, chain)?, columns(transform, &["fields"], chain)?);
    if columns.is_empty() {
        return Err("it has no `fields`");
    }
    // A mask lets its column out, so it must reach no further than `column.include.list`.
    let scopes = match &draft.only_kept {
        None => vec![(tables, columns)],
        Some(_) if tables != ["*.*"] => {
            return Err("it has a predicate, and there is a `column.include.list`");
        }
        Some(kept) => kept.iter().map(|(table, kept)| (vec![table.clone()], among(&columns, kept))).collect(),
    };
    // Without a replacement, MaskField gives each type's empty value, as `redact` does for all but text.
    let replacement = transform.take("replacement").unwrap_or_default();
    let is_number = replacement.parse::<f64>().is_ok_and(f64::is_finite);
    for (tables, columns) in scopes.iter().filter(|(_, columns)| !columns.is_empty()) {
        let mut entry = Section::default();
        entry.set_list("columns", columns).set_text("with", if is_number { "constant" } else { "redact" });
        entry.set("options", format!("{{ value = {} }}", text(&replacement)));
        draft.rule(tables, &except, "mask", format!("[{}]", entry.inline()));
    }
    if is_key {
        draft.sink.set("allow_key_collisions", true);
        let what = "gives all rows one key, which a compacted topic would merge";
        transform.connector.note(
            &transform.key,
            what,
            "mask the key with `hash`, and remove `allow_key_collisions`",
        );
    }
    Ok(())
}

pub(super) fn exclude(
    transform: &mut Transform<'_>,
    draft: &mut Draft,
    chain: &Chain,
) -> Result<(), Refusal> {
    let (tables, except) = scope(transform, chain)?;
    let columns = columns(transform, &["exclude", "blacklist"], chain)?;
    if !chain.is_flat
        || ["include", "whitelist", "renames"].iter().any(|it| transform.connector.has(&transform.own(it)))
    {
        return Err("only `exclude` on flattened rows has a counterpart");
    }
    draft.rule(&tables, &except, "omit", list(&columns));
    Ok(())
}

/// The `tables` and `except` of its rule.
fn scope(transform: &mut Transform<'_>, chain: &Chain) -> Result<(Vec<String>, Vec<String>), Refusal> {
    let everything = vec!["*.*".to_owned()];
    let Some((pattern, negated)) = transform.topic_condition()? else { return Ok((everything, Vec::new())) };
    let is_usual = !chain.is_rerouted && !chain.has_unknown_topics;
    let prefix = transform.routing.dotted_prefix().filter(|_| is_usual).ok_or(UNUSUAL_TOPICS)?;
    let rests = alternatives(&pattern)
        .and_then(|all| all.iter().map(|it| it.after(prefix)).collect::<Option<Vec<_>>>());
    let rests = rests.ok_or("its predicate's pattern cannot be turned into one of tables")?;
    let tables: Vec<_> = rests
        .concat()
        .iter()
        .map(|rest| if negated { rest.exact_table_pattern() } else { rest.table_pattern() })
        .collect();
    match negated {
        true => Ok((everything, tables)),
        false if tables.is_empty() => Err("its predicate matches no topic under `topic.prefix`"),
        false => Ok((tables, Vec::new())),
    }
}

/// `names` are those that the setting has had.
fn columns(transform: &mut Transform<'_>, names: &[&str], chain: &Chain) -> Result<Vec<String>, Refusal> {
    let names: Vec<_> = names.iter().map(|name| transform.own(name)).collect();
    let fields = items(&transform.connector.take_any(&names).unwrap_or_default().1);
    let is_metadata = |field: &String| match chain.is_flat {
        true => field.starts_with("__"),
        false => ["before", "after", "source"].contains(&field.split('.').next().unwrap_or_default()),
    };
    if fields.iter().any(is_metadata) {
        return Err("it names a field of the event, and not a column");
    }
    Ok(fields.iter().map(|field| display_identifier(field).into_owned()).collect())
}

/// The columns that a pattern matches.
fn among(columns: &[String], pattern: &str) -> Vec<String> {
    let pattern = ColumnPattern::parse(pattern, &<_>::default());
    let matches = |column: &&String| {
        pattern.as_ref().is_ok_and(|it| it.matches(&parse_name(column).unwrap_or_default().concat()))
    };
    columns.iter().filter(matches).cloned().collect()
}
