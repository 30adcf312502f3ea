//! Finds the definitions that quote a hidden value from the first rows of their tables. No value leaves the server.

use std::collections::{BTreeMap, HashSet};

use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, TableName, quote_identifier};
use walmask_postgres::Sql;

use super::object::{Key, Kind, Object};
use super::selection::{Selection, SourceObjects, SourceTable};
use crate::postgres::expression::prose;

const DOING: &str = "compare the schema's objects with hidden values";
const SAMPLED_ROWS: usize = 1000;
/// A shorter value is in many a text by chance.
const SHORTEST_VALUE: usize = 5;
/// What a value in code must match. A single word such as `admin` is more often a constant than someone's name.
const DISTINCTIVE: &str = r"[[:alpha:]][ @][[:alpha:]]|[1-9]\d{4}";

impl SourceObjects {
    pub(super) async fn quoting_samples(
        &self,
        source: &Sql,
        selection: &Selection,
        is_harmless: &dyn Fn(&TableName) -> bool,
    ) -> Result<HashSet<Key>> {
        let mut by_table: BTreeMap<Oid, Vec<(&Object, String)>> = BTreeMap::new();
        for (place, reach) in &selection.wanted {
            let object = &self.objects[*place];
            let text =
                if object.kind() == Kind::Comment { object.members.concat() } else { prose(object.text()) };
            if text.len() >= SHORTEST_VALUE {
                let mut tables = reach.tables.clone();
                tables.extend(self.tables_in_body(object).iter().map(|it| it.root));
                tables
                    .into_iter()
                    .for_each(|it| by_table.entry(it).or_default().push((object, text.clone())));
            }
        }
        let mut quoting = HashSet::new();
        for (oid, texts) in by_table {
            if let Some(table) = self.tables.get(&oid).filter(|it| !is_harmless(&it.name)) {
                let places = self.compare(source, table, &texts).await?;
                quoting.extend(places.into_iter().filter_map(|it| Some(texts.get(it)?.0.key.clone())));
            }
        }
        Ok(quoting)
    }

    /// The places of the texts that quote a table's values. If it cannot be read, all comments may.
    async fn compare(
        &self,
        source: &Sql,
        table: &SourceTable,
        texts: &[(&Object, String)],
    ) -> Result<Vec<usize>> {
        let readable = "select attname::text from pg_attribute where attrelid = $1 and attname = any ($2)
                                                                and has_column_privilege(attrelid, attnum, 'select')";
        let hidden: Vec<_> = self.hidden_columns(table).map(|it| &it.0).collect();
        let readable = if hidden.is_empty() {
            Vec::new()
        } else {
            source.query(DOING, readable, &[&table.root, &hidden]).await?
        };
        let values: Vec<_> =
            readable.iter().map(|it| format!("left({}::text, 200)", quote_identifier(it.get(0)))).collect();
        if values.is_empty() {
            return Ok(Vec::new());
        }
        let select = format!(
            "select distinct place from (select array[{}] from {} limit {SAMPLED_ROWS}) sampled(hidden), unnest(hidden) value,
                                        unnest($1::text[]) with ordinality given(text, place)
             where length(value) >= {SHORTEST_VALUE}
               and case when strpos(text, value) > 0 then ($2::bool[])[place] or value ~ '{DISTINCTIVE}' end",
            values.join(", "),
            table.name.sql()
        );
        let (are_comments, texts): (Vec<_>, Vec<_>) =
            texts.iter().map(|(object, text)| (object.kind() == Kind::Comment, text)).unzip();
        match source.query(DOING, &select, &[&texts, &are_comments]).await {
            Ok(found) => Ok(found.iter().map(|it| it.get::<_, i64>(0) as usize - 1).collect()),
            Err(problem) if problem.code.is_transient() => Err(problem),
            Err(_) => Ok((0..texts.len()).filter(|&it| are_comments[it]).collect()),
        }
    }
}
