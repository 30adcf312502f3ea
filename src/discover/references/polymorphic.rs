//! Pairs such as `owner_type` and `owner_id`, in which one column names the table that the other refers to.

use walmask_core::diagnostic::{Result, counted};
use walmask_core::event::{Table, TableColumn, display_identifier};
use walmask_sdk::Kind;

use super::{Guess, Suggester, Suggestion, lookup};
use crate::discover::joins::ColumnId;
use crate::discover::names;

const NAMESPACES: [&str; 5] = ["app", "models", "model", "entity", "entities"];

impl Suggester<'_> {
    /// Gives `None` for a column that is not polymorphic. `has_guess` is whether it seems to refer to one table.
    pub(super) async fn polymorphic(
        &self,
        from: ColumnId,
        has_guess: bool,
    ) -> Result<Option<Vec<Suggestion>>> {
        let (table, column) = self.column(from);
        let Some(kind) = type_column(table, column) else { return Ok(None) };
        let values =
            if self.has_rows(from.0) { lookup::kinds(self.sql, table, kind).await? } else { Vec::new() };
        let targets =
            values.iter().filter_map(|value| Some((value, self.key_of(self.table_for(value, table)?)?)));
        let targets: Vec<_> = targets.collect();
        // `account_type` beside `account_id` is more often a kind of account.
        if has_guess && targets.len() * 2 <= values.len() {
            return Ok(None);
        }
        let mut suggestions = Vec::new();
        for (value, to) in targets {
            let guess = Guess { to, is_named: true, is_fitted: false };
            suggestions.extend(self.confirm(from, guess, Some((kind, value))).await?);
        }
        let (name, kind) = (table.name.column(&column.name), display_identifier(&kind.name));
        let lack = match values.len() - suggestions.len() {
            _ if values.is_empty() => format!("no value of {kind} was sampled"),
            0 => return Ok(Some(suggestions)),
            others => format!("no table was found for {} of {kind}", counted(others as u64, "sampled value")),
        };
        let note =
            format!("REVIEW: {name} may be polymorphic, but {lack}. Each needs a reference with `when`");
        suggestions.push(Suggestion { from, to: None, when: None, note, is_usable: false });
        Ok(Some(suggestions))
    }

    /// The value will be in the config, so it must be made of nothing but a table's name and the words of schemas.
    fn table_for(&self, value: &str, from: &Table) -> Option<usize> {
        let parts: Vec<_> = value.split("::").flat_map(|it| it.split('\\')).collect();
        if !parts.iter().all(|part| part.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')) {
            return None;
        }
        let is_namespace =
            |part: &&&str| NAMESPACES.contains(&&*part.to_lowercase()) || names::is_known_word(part);
        let namespaces = parts.iter().take_while(is_namespace).count().min(parts.len() - 1);
        (0..=namespaces).find_map(|skipped| self.references.called(&parts[skipped..].concat(), from))
    }
}

fn type_column<'a>(table: &'a Table, id: &TableColumn) -> Option<&'a TableColumn> {
    let stem = |column: &TableColumn, last: &str| {
        let name = column.name.to_lowercase();
        Some(name.strip_suffix(last)?.trim_end_matches('_').to_owned()).filter(|stem| !stem.is_empty())
    };
    let wanted = stem(id, "id")?;
    table.columns.iter().find(|column| {
        let data_type = &column.data_type;
        // A condition would see the padding of `char(n)`.
        let is_text =
            matches!(data_type.kind(), Kind::Text | Kind::Enum) && data_type.scalar.name != "bpchar";
        is_text
            && !data_type.is_array()
            && !column.generated
            && stem(column, "type").as_ref() == Some(&wanted)
    })
}

/// In CEL. `value` has no quote.
pub fn condition(column: &TableColumn, value: &str) -> String {
    let name = &column.name;
    let is_identifier = !name.starts_with(|it: char| it.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    let column = if is_identifier { name.clone() } else { format!("row[{}]", serde_json::json!(name)) };
    format!("{column} == '{}'", value.replace('\\', r"\\"))
}
