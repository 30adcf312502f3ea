//! The connector's choice of tables.

use super::connector::Connector;
use super::draft::Draft;
use super::java_regex::{Expression, JAVA_ONLY, alternatives, split_list};

const EVERY_TABLE: &str = r".*\..*";

/// The tables that the connector captures.
pub struct Captured {
    /// Java's expressions, one alternative each.
    pub expressions: Vec<String>,
    /// The config's patterns.
    pub tables: Vec<String>,
    pub except: Vec<String>,
}

pub fn carry(connector: &mut Connector, draft: &mut Draft) -> Captured {
    let mut take = |kind: &str, list: &str, old_list: &str| {
        let names = [format!("{kind}.{list}.list"), format!("{kind}.{old_list}")];
        let Some((key, items)) = connector.take_any(&names) else { return Vec::new() };
        let all: Option<Vec<_>> = split_list(&items).into_iter().map(alternatives).collect();
        all.is_none().then(|| connector.refuse(&key, JAVA_ONLY));
        all.into_iter().flatten().flatten().map(|it| it.source()).collect::<Vec<_>>()
    };
    let [tables, schemas] = ["table", "schema"].map(|kind| take(kind, "include", "whitelist"));
    let [other_tables, other_schemas] = ["table", "schema"].map(|kind| take(kind, "exclude", "blacklist"));

    let expressions = match (&tables[..], &schemas[..]) {
        ([], []) => vec![EVERY_TABLE.to_owned()],
        ([], _) => tables_of(&schemas),
        (_, []) => tables,
        _ => in_both(connector, &tables, &schemas),
    };
    let captured = Captured {
        tables: patterns(&expressions),
        except: patterns(&[other_tables, tables_of(&other_schemas)].concat()),
        expressions,
    };
    draft.source.set_list("tables", &captured.tables).set_list("except", &captured.except);
    captured
}

fn parsed(sources: &[String]) -> Vec<Expression<'_>> {
    sources.iter().filter_map(|source| alternatives(source)).flatten().collect()
}

fn patterns(sources: &[String]) -> Vec<String> {
    // One that has grown too long to take apart again must not be lost.
    let pattern = |source: &String| match alternatives(source).as_deref() {
        Some([only]) => only.pattern(2),
        _ => format!("/^{source}$/"),
    };
    sources.iter().map(pattern).collect()
}

fn tables_of(schemas: &[String]) -> Vec<String> {
    schemas.iter().map(|schema| format!(r"{schema}\..*")).collect()
}

/// Debezium captures a table only if it is in both lists, and the config has just one.
fn in_both(connector: &mut Connector, tables: &[String], schemas: &[String]) -> Vec<String> {
    let (tables, schemas) = (parsed(tables), parsed(schemas));
    let pairs = tables.iter().flat_map(|table| schemas.iter().map(|schema| table.within(schema)));
    let Some(narrowed) = pairs.collect::<Option<Vec<_>>>() else {
        let what = "narrows `table.include.list` in a way that no pattern of tables can say";
        connector.fail(
            "schema.include.list",
            what,
            "list the schemas by name, and import the connector again",
        );
        return Vec::new();
    };
    let mut all = narrowed.concat();
    let mut seen = std::collections::HashSet::new();
    all.retain(|it| seen.insert(it.clone()));
    if all.is_empty() {
        let what = "has the schema of no table in `table.include.list`, so the connector captures nothing";
        connector.fail("schema.include.list", what, "add those schemas to it, or remove it");
    }
    all
}
