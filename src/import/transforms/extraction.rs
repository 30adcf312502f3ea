//! ExtractField and ExtractNewRecordState, which send a part of a key or of an event in place of the whole.

use walmask_sink::format::options::Metadata;

use super::{Chain, Refusal, Transform, routers};
use crate::import::draft::{Draft, Section};
use crate::import::routing::{Predicate, Reach, Target};

pub(super) fn extract_key(
    transform: &mut Transform<'_>,
    draft: &mut Draft,
    chain: &Chain,
) -> Result<(), Refusal> {
    let (predicate, field) = (transform.predicate(chain)?, field(transform)?);
    match transform.reach(predicate.as_ref()) {
        Reach::All => {
            draft.sink.set_text("key_column", &field);
        }
        Reach::Nothing => {}
        Reach::Some => transform.connector.fail(
            &transform.key,
            "changes the keys of only some tables, and `key_column` is for all of a sink's",
            "import a copy of the connector for each group of tables whose keys are alike, \
                 with their names in `table.include.list` and its own `slot.name` and `publication.name`",
        ),
    }
    Ok(())
}

pub(super) fn extract_row(
    transform: &mut Transform<'_>,
    draft: &mut Draft,
    chain: &mut Chain,
) -> Result<(), Refusal> {
    let predicate = transform.predicate(chain)?;
    if field(transform)? != "after" || chain.is_flat {
        return Err("only the envelope's `after` has a counterpart");
    }
    begin_flattening(transform, chain, predicate.as_ref());
    draft.sink.set("flatten", Section::default().set_text("deletes", "null").inline());
    Ok(())
}

pub(super) fn flatten(
    transform: &mut Transform<'_>,
    draft: &mut Draft,
    chain: &mut Chain,
    tombstones: bool,
) -> Result<(), Refusal> {
    let predicate = transform.predicate(chain)?;
    begin_flattening(transform, chain, predicate.as_ref());
    let mut flatten = Section::default();
    let is_known = |field: &String| Metadata::find(field.split(':').next().unwrap_or_default()).is_some();
    let (fields, unknown): (Vec<_>, Vec<_>) =
        transform.take_list("add.fields").into_iter().partition(is_known);
    if !unknown.is_empty() {
        transform.connector.note(
            &transform.own("add.fields"),
            &format!("loses {}", unknown.join(", ")),
            "check the consumers",
        );
    }
    flatten.set_list("add_fields", &fields);
    if let Some(prefix) = transform.connector.take_even_empty(&transform.own("add.fields.prefix")) {
        flatten.set_text("prefix", &prefix);
    }
    let (deletes, keeps_tombstones) = deletes(transform);
    let deletes = if deletes == "drop" && keeps_tombstones && tombstones { "tombstone" } else { deletes };
    draft.sink.set("flatten", flatten.set_text("deletes", deletes).inline());
    if deletes == "rewrite" && keeps_tombstones && tombstones {
        draft.sink.set("tombstones", true);
    }
    match transform.take("route.by.field") {
        None => {}
        Some(field) if field == "__table" => routers::push_router(transform, chain, predicate, Target::Table),
        Some(field) if field.starts_with("__") => {
            transform.connector.skip(&transform.own("route.by.field"), "set `topic` to match");
            chain.has_unknown_topics = true;
        }
        // A sink routes all its tables by the same columns.
        Some(column) => routers::push_router(transform, chain, None, Target::Column(column)),
    }
    Ok(())
}

/// The one that ExtractField takes.
fn field(transform: &mut Transform<'_>) -> Result<String, Refusal> {
    // walmask's schemas have no defaults to put in.
    transform.take("replace.null.with.default");
    let has_paths = transform.take("field.syntax.version").is_some_and(|it| it.eq_ignore_ascii_case("V2"));
    match transform.take("field").ok_or("it has no `field`")? {
        field if has_paths && field.contains(['.', '`']) => Err("its `field` is a path"),
        field => Ok(field),
    }
}

fn begin_flattening(transform: &mut Transform<'_>, chain: &mut Chain, predicate: Option<&Predicate>) {
    if transform.reach(predicate) != Reach::All {
        transform.connector.note(
            &transform.key,
            "has a predicate, but every table is flattened",
            "check the consumers",
        );
    }
    chain.is_flat = true;
}

/// What becomes of a delete, and whether its tombstone stays. Debezium 2.5 joined two settings into one.
fn deletes(transform: &mut Transform<'_>) -> (&'static str, bool) {
    let joined = [
        ("drop", ("drop", false)),
        ("tombstone", ("tombstone", false)),
        ("delete-to-tombstone", ("tombstone", false)),
        ("rewrite", ("rewrite", false)),
        ("rewrite-with-tombstone", ("rewrite", true)),
    ];
    let older = [("drop", "drop"), ("none", "tombstone"), ("rewrite", "rewrite")];
    let joined = transform.connector.choose(&transform.own("delete.tombstone.handling.mode"), &joined);
    let deletes = transform.connector.choose(&transform.own("delete.handling.mode"), &older);
    let drops = transform.connector.flag(&transform.own("drop.tombstones"));
    joined.unwrap_or(match (deletes, drops) {
        (None, None) => ("tombstone", false),
        _ => (deletes.unwrap_or("drop"), drops == Some(false)),
    })
}
