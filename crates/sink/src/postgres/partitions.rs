//! Gives a table the partitions of its design.

use std::collections::HashMap;
use std::time::SystemTime;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Attachment, Oid, TableName, quote_identifier};
use walmask_postgres::Sql;

use super::backfill::{digest, lock_when_free};
use super::follow::{DISPLACED, Refusal};
use super::session::{Session, query, with_free_plans};

/// The partitions of tables `$1`, each after its parent, with each index that belongs to one of the root's.
pub const TREES: &str = "
    with recursive tree(root, parent, id, depth, attached_by) as (
        select oid, 0::oid, oid, 0, '{}'::int8[] from pg_class where oid = any ($1) and relkind = 'p'
        union all select root, id, inhrelid, depth + 1, attached_by || i.xmin::text::int8 from tree join pg_inherits i on inhparent = id)
    select root, parent, id, attached_by, nspname::text, relname::text, pg_get_expr(relpartbound, id) as bound, pg_get_partkeydef(id) as key,
           array(select attname::text from pg_depend join pg_attribute on (attrelid, attnum) = (objid, objsubid)
                 where (classid, objid, refobjid, deptype) = ('pg_class'::regclass, id, id, 'i')) as key_columns,
           array(select array[refclassid, refobjid] from pg_depend where (classid, objid, objsubid) = ('pg_class'::regclass, id, 0)
                 and refobjid >= 16384 and refclassid not in ('pg_class'::regclass, 'pg_namespace'::regclass)) <> '{}' as has_user_parts,
           exists (select from pg_partitioned_table where (partrelid, partstrat) = (id, 'r') and (100 = any (partcollation::oid[])
                   or partclass::oid[] && array(select oid from pg_opclass where opcname in ('jsonb_ops', 'array_ops', 'record_ops', 'range_ops', 'multirange_ops')))) as sorts_text,
           indexes.*
    from tree join pg_class c on c.oid = id join pg_namespace n on n.oid = relnamespace, lateral (
        select coalesce(array_agg(top.relname::text order by top.relname), '{}') as root_indexes,
               coalesce(array_agg(own.relname::text order by top.relname), '{}') as indexes
        from pg_index join pg_class own on own.oid = indexrelid and own.relispartition
        join pg_class top on top.oid = pg_partition_root(indexrelid) join pg_index above on above.indexrelid = top.oid and above.indrelid = root
        where pg_index.indrelid = id) indexes
    order by depth, nspname, relname";

#[derive(Debug, Clone, PartialEq)]
pub struct Partition {
    pub attachment: Attachment,
    pub name: TableName,
    /// The place of its parent among the partitions. `None` for the root.
    pub parent: Option<usize>,
    /// From `FOR VALUES` on.
    pub bound: String,
    /// What follows `PARTITION BY`, if it has partitions itself.
    pub key: Option<String>,
    /// The name of each of the root's indexes, and of this partition's part of it.
    pub indexes: Vec<(String, String)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tree {
    pub key: String,
    /// Each after its parent.
    pub partitions: Vec<Partition>,
    /// What the keys at all levels read.
    pub columns: Vec<String>,
    /// Whether a key calls a function of the user's, or the like.
    pub has_user_parts: bool,
    /// Whether a key may have ranges of text, in the order of the database's collation.
    pub sorts_text: bool,
}

impl Tree {
    /// From the rows of [`TREES`], by root.
    pub fn all(rows: &[tokio_postgres::Row]) -> HashMap<Oid, Self> {
        let (mut trees, mut places): (HashMap<Oid, Self>, HashMap<(Oid, Oid), usize>) = <_>::default();
        for row in rows {
            let (tree, key) =
                (trees.entry(row.get("root")).or_default(), row.get::<_, Option<String>>("key"));
            tree.columns.extend(row.get::<_, Vec<String>>("key_columns"));
            tree.has_user_parts |= row.get::<_, bool>("has_user_parts");
            tree.sorts_text |= row.get::<_, bool>("sorts_text");
            if row.get::<_, Oid>("parent") == 0 {
                tree.key = key.unwrap_or_default();
                continue;
            }
            // A table that has just been attached is in its own tree and in its new root's.
            places.insert((row.get("root"), row.get("id")), tree.partitions.len());
            tree.partitions.push(Partition {
                attachment: (
                    row.get("id"),
                    row.get::<_, Vec<i64>>("attached_by").into_iter().map(|id| id as u32).collect(),
                ),
                name: TableName { schema: row.get("nspname"), name: row.get("relname") },
                parent: places.get(&(row.get("root"), row.get("parent"))).copied(),
                bound: row.get::<_, Option<_>>("bound").unwrap_or_default(),
                key,
                indexes: row
                    .get::<_, Vec<String>>("root_indexes")
                    .into_iter()
                    .zip(row.get::<_, Vec<String>>("indexes"))
                    .collect(),
            });
        }
        trees
    }

    /// Gives `None` for a table that is not partitioned.
    pub async fn read(target: &Sql, root: &TableName) -> Result<Option<Self>> {
        let oids: Vec<Oid> = query(target, "select to_regclass($1)::oid", &[&root.sql()])
            .await?
            .iter()
            .filter_map(|it| it.get(0))
            .collect();
        Ok(Self::all(&with_free_plans(target, query(target, TREES, &[&oids])).await?).into_values().next())
    }

    /// For each of its partitions, the one of `other` that takes the same rows.
    pub fn counterparts(&self, other: &Self) -> Vec<Option<usize>> {
        let places: HashMap<_, _> = other
            .partitions
            .iter()
            .enumerate()
            .map(|(place, it)| ((it.parent, &it.bound, &it.key), place))
            .collect();
        let mut found: Vec<Option<usize>> = Vec::new();
        for own in &self.partitions {
            let parent = own.parent.map_or(Some(None), |parent| found[parent].map(Some));
            found.push(parent.and_then(|parent| places.get(&(parent, &own.bound, &own.key)).copied()));
        }
        found
    }

    /// The names of those of `present` that it lacks, the lowest first.
    pub fn surplus<'a>(&self, present: &'a Self) -> Vec<&'a TableName> {
        let partitions = present.partitions.iter().zip(present.counterparts(self));
        partitions.rev().filter(|(_, own)| own.is_none()).map(|(it, _)| &it.name).collect()
    }

    /// The statements that make each partition that `present` lacks, under a name that nothing else has. To attach one
    /// takes a weaker lock than to create it as a partition.
    pub fn creation(&self, root: &TableName, present: &Self) -> Vec<(TableName, String)> {
        let (counterparts, now) = (self.counterparts(present), SystemTime::now());
        let name = |place: usize| match counterparts[place] {
            Some(there) => present.partitions[there].name.clone(),
            None => TableName::new(
                &root.schema,
                format!("{DISPLACED}{}", digest(&format!("{root} {place} {now:?}"))),
            ),
        };
        let lacking = self.partitions.iter().enumerate().filter(|(place, _)| counterparts[*place].is_none());
        let statements = lacking.map(|(place, partition)| {
            let (own, parent) = (name(place), partition.parent.map_or_else(|| root.clone(), name).sql());
            let key = partition.key.as_ref().map_or(String::new(), |key| format!(" PARTITION BY {key}"));
            let statement = format!(
                "CREATE TABLE {0} (LIKE {parent} INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED){key};
                 ALTER TABLE {parent} ATTACH PARTITION {0} {1}",
                own.sql(),
                partition.bound
            );
            (own, statement)
        });
        statements.collect()
    }

    /// The default partitions of `present` beside which it lacks one. To attach that takes an exclusive lock on them.
    fn narrowed_defaults<'a>(&self, present: &'a Self) -> Vec<&'a TableName> {
        let counterparts = self.counterparts(present);
        let lacking = self.partitions.iter().zip(&counterparts).filter(|(_, there)| there.is_none());
        let parents: Vec<_> = lacking
            .filter_map(|(it, _)| it.parent.map_or(Some(None), |parent| counterparts[parent].map(Some)))
            .collect();
        let defaults =
            present.partitions.iter().filter(|it| it.bound == "DEFAULT" && parents.contains(&it.parent));
        defaults.map(|it| &it.name).collect()
    }

    /// The partitions that hold rows.
    pub fn leaves(&self) -> impl Iterator<Item = &TableName> {
        self.partitions.iter().filter(|it| it.key.is_none()).map(|it| &it.name)
    }

    pub fn attachments(&self) -> impl Iterator<Item = Attachment> {
        self.partitions.iter().filter(|it| it.key.is_none()).map(|it| it.attachment.clone())
    }

    /// The statements that give the partitions of `present` and their indexes its names. They go by way of names of their
    /// own, since two may have swapped theirs.
    pub fn renaming(&self, present: &Self) -> Vec<String> {
        let (mut away, mut back) = (Vec::new(), Vec::new());
        let mut rename = |noun: &str, from: TableName, to: TableName| {
            let passing = format!("{DISPLACED}partition_{}", away.len());
            away.push(format!("ALTER {noun} {} RENAME TO {passing}", from.sql()));
            back.push(format!(
                "ALTER {noun} {} RENAME TO {}",
                TableName::new(&to.schema, passing).sql(),
                quote_identifier(&to.name)
            ));
        };
        let mut moves = Vec::new();
        for (own, there) in self.partitions.iter().zip(self.counterparts(present)) {
            let Some(there) = there.map(|place| &present.partitions[place]) else { continue };
            let at_home = |name: &str| TableName::new(&own.name.schema, name);
            if there.name.schema != own.name.schema {
                moves.push(format!(
                    "ALTER TABLE {} SET SCHEMA {}",
                    there.name.sql(),
                    quote_identifier(&own.name.schema)
                ));
            }
            if there.name.name != own.name.name {
                rename("TABLE", at_home(&there.name.name), own.name.clone());
            }
            for (root, name) in &own.indexes {
                let index = there.indexes.iter().find(|it| it.0 == *root && it.1 != *name);
                index.into_iter().for_each(|it| rename("INDEX", at_home(&it.1), at_home(name)));
            }
        }
        [moves, away, back].concat()
    }

    /// Makes the partitions that a table lacks, and names them all. Gives the first refusal, as for one whose rows a
    /// partition that the source has dropped still takes. If names would wait for readers, they stay unless it `may_wait`.
    pub async fn extend(&self, session: &Session, root: &TableName, may_wait: bool) -> Result<Refusal> {
        let (Some(present), mut refusal) = (Tree::read(&session.sql, root).await?, None) else {
            return Ok(None);
        };
        session.run_deferred_checks().await?;
        let needs_lock = self.renaming(&present).iter().any(|it| it.starts_with("ALTER TABLE"));
        if needs_lock && may_wait {
            lock_when_free(session, root).await?;
        }
        match self.narrowed_defaults(&present)[..] {
            [] => {}
            [default] => lock_when_free(session, default).await?,
            // Readers may lock them in another order.
            _ => lock_when_free(session, root).await?,
        }
        for (_, statement) in self.creation(root, &present) {
            refusal = refusal.or(session.attempt(&statement).await?);
        }
        let renaming = self.renaming(&Tree::read(&session.sql, root).await?.unwrap_or_default());
        Ok(if renaming.is_empty() || needs_lock && !may_wait {
            refusal
        } else {
            refusal.or(session.attempt(&renaming.join("; ")).await?)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each partition has a name, its parent's place and its bound.
    fn tree(partitions: &[(&str, Option<usize>, &str)]) -> Tree {
        let partition = |&(name, parent, bound): &(&str, Option<usize>, &str)| Partition {
            attachment: Attachment::default(),
            name: TableName::new("s", name),
            parent,
            bound: bound.to_owned(),
            key: None,
            indexes: Vec::new(),
        };
        Tree { partitions: partitions.iter().map(partition).collect(), ..Tree::default() }
    }

    #[test]
    fn only_a_default_beside_a_new_partition_is_locked() {
        let present = [("a", None, "1"), ("rest", None, "DEFAULT"), ("a_rest", Some(0), "DEFAULT")];
        let locked = |new| {
            tree(&[&present[..], &[new]].concat())
                .narrowed_defaults(&tree(&present))
                .iter()
                .map(|it| it.name.clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(locked(("b", None, "2")), ["rest"]);
        assert_eq!(locked(("a1", Some(0), "x")), ["a_rest"]);
    }

    #[test]
    fn a_partition_is_known_by_its_rows_and_not_by_its_name() {
        let wanted = tree(&[("a", None, "1"), ("b", None, "2"), ("a1", Some(0), "x"), ("b1", Some(1), "x")]);
        let present =
            tree(&[("a", None, "0"), ("old", None, "2"), ("gone", Some(0), "x"), ("b1", Some(1), "x")]);
        assert_eq!(wanted.counterparts(&present), [None, Some(1), None, Some(3)]);
        assert_eq!(wanted.surplus(&present), [&TableName::new("s", "gone"), &TableName::new("s", "a")]);
    }
}
