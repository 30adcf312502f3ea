//! Selects the rows at one end of a subset's link by the values of rows at its other end.

use std::ops::Range;

use tokio_postgres::types::Type;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Oid, quote_identifier};
use walmask_core::policy::subset::{KeyColumn, Link};

use super::key_order::Key;
use crate::Sql;

const TYPES: &str = "
    select format_type(base.oid, -1), base.typcategory = 'S',
           coalesce((select oprnamespace::regnamespace::text from pg_operator
                     where oprname = '=' and oprleft = base.oid and oprright = base.oid order by oid limit 1), 'pg_catalog'),
           coalesce((select ' collate ' || c.oid::regcollation::text from pg_collation c
                     where c.oid = attcollation and not collisdeterministic), '')
    from unnest($2::int2[]) with ordinality k(number, place)
    join pg_attribute on attrelid = $1 and attnum = number and not attisdropped
    cross join lateral (
        with recursive chain as (select oid, typbasetype, typcategory from pg_type where oid = atttypid
                                 union all
                                 select y.oid, y.typbasetype, y.typcategory from chain join pg_type y on y.oid = chain.typbasetype)
        select oid, typcategory from chain where typbasetype = 0) base
    order by place";

pub struct KeyMatch {
    /// For each column, that it equals its part of a listed value.
    comparisons: Vec<String>,
}

struct ColumnType {
    /// A domain's base type, since its checks may refuse a value that a row has.
    name: String,
    is_text: bool,
    operators: String,
    collate: String,
}

impl KeyMatch {
    /// For the rows of `child` that refer to listed keys.
    pub async fn children(sql: &Sql, child: Oid, link: &Link) -> Result<Self> {
        let (own, keys) =
            (types(sql, child, &link.columns).await?, types(sql, link.parent, &link.parent_columns).await?);
        Ok(Self::of(&link.columns, &own, &keys, &keys))
    }

    /// For the rows that listed values of `child` refer to.
    pub async fn parents(sql: &Sql, child: Oid, link: &Link) -> Result<Self> {
        let (own, keys) =
            (types(sql, child, &link.columns).await?, types(sql, link.parent, &link.parent_columns).await?);
        Ok(Self::of(&link.parent_columns, &keys, &own, &keys))
    }

    /// Texts are compared as the key's type, as a foreign key does. Numbers keep their own, which may be the wider.
    fn of(columns: &[KeyColumn], own: &[ColumnType], listed: &[ColumnType], keys: &[ColumnType]) -> Self {
        let comparisons = columns.iter().enumerate().map(|(index, column)| {
            let key = &keys[index];
            let (left, right) = if key.is_text { (key, key) } else { (&own[index], &listed[index]) };
            let name = quote_identifier(&column.name);
            format!(
                "source.{name}::{} operator({}.=) (listed.walmask_{index}::{}{})",
                left.name, key.operators, right.name, key.collate
            )
        });
        Self { comparisons: comparisons.collect() }
    }

    /// Gives the open transaction the values that [`Self::condition`] refers to. In a statement's text they would show
    /// in `pg_stat_activity`.
    pub async fn set_values(&self, sql: &Sql, values: &[Key]) -> Result<()> {
        let columns = 0..self.comparisons.len();
        let settings = columns
            .clone()
            .map(|it| format!("set_config('walmask.match_{it}', ${}::text, true) is null", it + 1));
        let arrays: Vec<Vec<_>> =
            columns.map(|index| values.iter().map(|key| &*key[index]).collect()).collect();
        let parameters: Vec<_> = arrays.iter().map(|array| (array as _, Type::TEXT_ARRAY)).collect();
        let query = format!("select {}", settings.collect::<Vec<_>>().join(", "));
        Sql::call("follow a reference", sql.client.query_typed(&query, &parameters)).await.map(drop)
    }

    /// That a row of the table which the statement calls `source` matches one of the values at these places.
    pub fn condition(&self, places: Range<usize>) -> String {
        let slice = format!("[{}:{}]", places.start + 1, places.end);
        let each = |text: &dyn Fn(usize) -> String| {
            (0..self.comparisons.len()).map(text).collect::<Vec<_>>().join(", ")
        };
        format!(
            "exists (select from unnest({}) listed({}) where {})",
            each(&|index| format!("(current_setting('walmask.match_{index}')::text[]){slice}")),
            each(&|index| format!("walmask_{index}")),
            self.comparisons.join(" and ")
        )
    }
}

async fn types(sql: &Sql, table: Oid, columns: &[KeyColumn]) -> Result<Vec<ColumnType>> {
    let numbers: Vec<_> = columns.iter().map(|column| column.number).collect();
    let rows = sql.query("read the catalog", TYPES, &[&table, &numbers]).await?;
    if rows.len() != columns.len() {
        let message = "a table changed just as its references were followed";
        return Err(Diagnostic::error(Code::CatalogChanged, message, "nothing to do: walmask looks again"));
    }
    let types = rows.iter().map(|row| ColumnType {
        name: row.get(0),
        is_text: row.get(1),
        operators: row.get(2),
        collate: row.get(3),
    });
    Ok(types.collect())
}
