//! Gives the relations that a definition names the names that `remap` gives them. No I/O.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use walmask_core::event::{TableName, display_identifier};

use super::selection::SourceObjects;
use crate::settings::PostgresSettings;

#[derive(Default)]
pub struct Renamer {
    moved: HashMap<TableName, TableName>,
    /// Types and functions keep their schemas, and a function may have a relation's name.
    staying: HashSet<TableName>,
}

/// The partitions of a table that is moved go with it, and follow its name.
pub fn partition_name(settings: &PostgresSettings, root: &TableName, partition: &TableName) -> TableName {
    let target = settings.target_name(root);
    if target == *root {
        return partition.clone();
    }
    TableName::new(&target.schema, dependent_name(root, &target, &partition.name))
}

/// Names of partitions, indexes and sequences are unique in a schema, so those of a renamed table get its name too.
pub fn dependent_name(source: &TableName, target: &TableName, name: &str) -> String {
    match name.strip_prefix(&source.name) {
        Some(rest) => format!("{}{rest}", target.name),
        None if source.name == target.name => name.to_owned(),
        None => format!("{}_{name}", target.name),
    }
}

impl Renamer {
    /// `relations` are those of [`SourceObjects::relations`].
    pub fn new(
        settings: &PostgresSettings,
        relations: Vec<(TableName, Option<TableName>)>,
        source: &SourceObjects,
    ) -> Self {
        let moved = relations.into_iter().filter_map(|(name, root)| {
            let target = root
                .map_or_else(|| settings.target_name(&name), |root| partition_name(settings, &root, &name));
            (target != name).then_some((name, target))
        });
        let staying = source.objects.iter().filter(|it| it.kind().is_routine() || it.kind().is_type());
        Self { moved: moved.collect(), staying: staying.map(|it| it.label.clone()).collect() }
    }

    pub fn name(&self, source: &TableName) -> TableName {
        self.moved.get(source).unwrap_or(source).clone()
    }

    /// Whether relations move out of this schema. It is then made only if something stays in it.
    pub fn empties(&self, schema: &str) -> bool {
        self.moved.iter().any(|(from, to)| from.schema == schema && to.schema != schema)
    }

    /// It changes names in literals and function bodies too, where `'public.t'::regclass` and dynamic SQL have them.
    pub fn apply(&self, text: &str) -> String {
        static QUALIFIED: LazyLock<Result<Regex, regex::Error>> =
            LazyLock::new(|| Regex::new(r#"("(?:[^"]|"")+"|[\w$]+)\.("(?:[^"]|"")+"|[\w$]+)(\(?)"#));
        let Some(qualified) = QUALIFIED.as_ref().ok().filter(|_| !self.moved.is_empty()) else {
            return text.to_owned();
        };
        let unquoted = |part: &str| match part.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
            Some(quoted) => quoted.replace("\"\"", "\""),
            None => part.to_lowercase(),
        };
        let replaced = qualified.replace_all(text, |found: &Captures<'_>| {
            let (name, bracket) = (TableName::new(unquoted(&found[1]), unquoted(&found[2])), &found[3]);
            let Some(target) =
                self.moved.get(&name).filter(|_| bracket.is_empty() || !self.staying.contains(&name))
            else {
                return found[0].to_owned();
            };
            // As Postgres would print it, so that the target gives back the same name.
            let spell = |new: &str, old: &str, spelt: &str| {
                if new == old { spelt.to_owned() } else { display_identifier(new).into_owned() }
            };
            format!(
                "{}.{}{bracket}",
                spell(&target.schema, &name.schema, &found[1]),
                spell(&target.name, &name.name, &found[2])
            )
        });
        replaced.into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relations_move_and_a_function_of_the_same_name_stays() {
        let [users, order] = ["users", "Order"].map(|name| TableName::new("public", name));
        let moved = [&users, &order].map(|it| (it.clone(), TableName::new("masked", &it.name)));
        let renamer = Renamer { moved: moved.into(), staying: [users].into() };
        assert_eq!(
            renamer.apply(r#"SELECT public.users(u.id), 'public.users'::regclass FROM PUBLIC.Users u, public."Order"(id), public.other"#),
            r#"SELECT public.users(u.id), 'masked.users'::regclass FROM masked.Users u, masked."Order"(id), public.other"#
        );
    }
}
