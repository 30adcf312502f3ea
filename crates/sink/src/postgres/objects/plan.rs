//! The objects that a target is to have, under the target's names.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use walmask_core::diagnostic::Result;
use walmask_core::event::{Oid, TableName};
use walmask_postgres::Sql;

use super::graph::Graph;
use super::object::{Address, Key, Kind, Object, PG_CLASS};
use super::renamer::Renamer;
use super::selection::{Criteria, NO_ROLE, Reach, SourceObjects};
use super::survey::coordinate_systems;
use crate::postgres::expression::find_unquoted;
use crate::postgres::session::IS_NOT_THE_SINK;

pub const UNREADABLE: &str = "the source's role lacks SELECT on it";

pub struct Wanted {
    pub object: Object,
    /// walmask's tables that it needs, by the source's names.
    pub tables: Vec<TableName>,
    /// Whether it needs no table or view, so that it is made ahead of the tables.
    pub is_early: bool,
    /// Whether a function of it may read any table.
    pub has_code: bool,
    /// Whether a table cannot be made without it.
    pub is_required: bool,
}

#[derive(Default)]
pub struct ObjectPlan {
    /// Each after those that it needs.
    pub wanted: Vec<Wanted>,
    /// Those that stay as the target has them.
    pub untouched: BTreeSet<Key>,
    /// What the target goes without, and why.
    pub left_out: BTreeMap<String, String>,
    /// The sequences that follow the source's position, with their names in the target.
    pub sequences: Vec<(Oid, String)>,
    pub coordinate_systems: Option<String>,
    pub availability: Availability,
    places: HashMap<Key, usize>,
}

/// What a table's definition may refer to.
#[derive(Default)]
pub struct Availability {
    pub renamer: Renamer,
    /// Whether the target's default collation differs from the source's.
    pub has_other_collation: bool,
    graph: Graph,
    /// Those that are there before the tables, each with whether it runs code of the source's.
    early: HashMap<Address, bool>,
    /// Those that come after the tables.
    late: HashSet<Address>,
    table_readers: HashSet<Address>,
    lack_a_role: HashSet<Address>,
}

impl Availability {
    pub fn has(&self, address: Address) -> bool {
        address.1 < 16384 || self.early.contains_key(&self.graph.unit(address))
    }

    pub fn is_late(&self, address: Address) -> bool {
        self.late.contains(&address) || self.late.contains(&self.graph.unit(address))
    }

    /// Why a definition that refers to these cannot be carried over.
    pub fn obstacle(&self, needs: &[Address]) -> Option<&'static str> {
        let missing = needs.iter().find(|&&need| !self.has(need))?;
        Some(match self.lack_a_role.contains(&self.graph.unit(*missing)) {
            true => NO_ROLE,
            false if self.is_late(*missing) => "it needs a function or the like that needs a table",
            false => "it needs a function or the like that is left out",
        })
    }

    pub fn runs_code(&self, needs: &[Address]) -> bool {
        needs.iter().any(|&need| self.early.get(&self.graph.unit(need)) == Some(&true))
    }

    pub fn reads_tables(&self, needs: &[Address]) -> bool {
        self.graph
            .closure(needs.iter().copied(), |it| it.0 != PG_CLASS)
            .iter()
            .any(|it| self.table_readers.contains(it))
    }
}

impl SourceObjects {
    pub fn has_code(&self, criteria: &Criteria<'_>) -> bool {
        self.select(criteria).wanted.iter().any(|(place, _)| self.objects[*place].is_code())
    }

    /// In the source's own database, the objects are there already, and only those that `remap` moves are made.
    pub async fn plan(
        mut self,
        source: &Sql,
        criteria: &Criteria<'_>,
        renamer: Renamer,
        is_source_database: bool,
    ) -> Result<ObjectPlan> {
        let mut selection = self.select(criteria);
        self.quoting = self.quoting_samples(source, &selection, criteria.is_harmless).await?;
        if !self.quoting.is_empty() {
            selection = self.select(criteria);
        }
        let (uses, mut plan, mut early) =
            (self.sequence_uses(source).await?, ObjectPlan::default(), HashMap::new());
        let mut late = HashSet::new();
        for (place, Reach { tables, has_relations, has_code, .. }) in selection.wanted {
            let (own, mut object) = (&self.objects[place], self.objects[place].clone());
            object.rewrite(|text| renamer.apply(text));
            let (kind, is_moved) = (object.kind(), object.key != own.key);
            let is_early = !has_relations && kind != Kind::Comment;
            if is_early && !kind.is_facet() && (!is_source_database || is_moved || kind != Kind::Sequence) {
                early.insert(object.address, has_code);
            }
            if is_source_database && !is_moved
                || kind == Kind::Schema && renamer.empties(&object.label.schema)
            {
                continue;
            }
            late.extend((!is_early && !kind.is_facet()).then_some(object.address));
            if is_moved && object.relation == 0 {
                object.label = renamer.name(&object.label);
            }
            match uses.get(&object.address.1).filter(|_| kind == Kind::Sequence) {
                Some(used) if used.feeds_hidden => without_bounds(&mut object),
                Some(used) if used.is_readable => {
                    plan.sequences.push((object.address.1, object.key.name.clone()))
                }
                Some(used) if !used.feeds_any => {
                    plan.left_out.insert(format!("the position of {}", object.key), UNREADABLE.to_owned());
                }
                _ => {}
            }
            if kind == Kind::Trigger && !criteria.replica_role && self.tables.contains_key(&object.relation) {
                object.creation = object.creation.as_deref().map(quiet_trigger);
            }
            if kind == Kind::Extension && object.label.name == "postgis" {
                plan.coordinate_systems = coordinate_systems(source).await?;
            }
            let tables = tables.iter().filter_map(|it| Some(self.tables.get(it)?.name.clone())).collect();
            plan.places.insert(object.key.clone(), plan.wanted.len());
            plan.wanted.push(Wanted { object, tables, is_early, has_code, is_required: false });
        }
        let renamed = |key: &Key| Key { kind: key.kind, name: renamer.apply(&key.name) };
        plan.untouched = selection.untouched.iter().map(renamed).collect();
        let lacking: HashSet<_> =
            selection.left_out.iter().filter(|it| it.1 == NO_ROLE).map(|it| &it.0).collect();
        let lack_a_role =
            self.objects.iter().filter(|it| lacking.contains(&it.key)).map(|it| it.address).collect();
        plan.left_out
            .extend(selection.left_out.iter().map(|(key, why)| (renamed(key).to_string(), why.clone())));
        let table_readers = self.table_readers();
        plan.availability = Availability {
            renamer,
            graph: self.graph,
            early,
            late,
            table_readers,
            lack_a_role,
            has_other_collation: false,
        };
        Ok(plan)
    }
}

impl ObjectPlan {
    pub fn find(&self, key: &Key) -> Option<&Wanted> {
        self.places.get(key).map(|&place| &self.wanted[place])
    }

    /// Notes what the tables' definitions refer to.
    pub fn require(&mut self, needs: impl IntoIterator<Item = Address>) {
        let required: HashSet<_> =
            self.availability.graph.closure(needs, |it| it.0 != PG_CLASS).into_iter().collect();
        for wanted in self.wanted.iter_mut().filter(|it| !it.object.kind().is_facet()) {
            wanted.is_required = required.contains(&wanted.object.address);
        }
    }

    /// The schemas that its objects are in, each with whether a table needs something in it.
    pub fn schemas(&self) -> impl Iterator<Item = (&String, bool)> {
        let placed = self.wanted.iter().filter(|it| it.object.relation == 0 && !it.object.kind().is_facet());
        let schemas = placed.filter_map(|Wanted { object, is_required, .. }| match object.kind() {
            Kind::Extension => Some((object.members.first()?, *is_required)),
            _ => Some((&object.label.schema, *is_required)),
        });
        schemas.filter(|(schema, _)| !schema.is_empty())
    }
}

fn without_bounds(sequence: &mut Object) {
    let (name, options) = (&sequence.key.name, sequence.members.concat());
    sequence.creation = Some(format!("CREATE SEQUENCE {name} {options}"));
    sequence.replacement = Some(format!("ALTER SEQUENCE {name} {options}"));
}

/// For a role that cannot keep triggers from firing.
fn quiet_trigger(statement: &str) -> String {
    let (at, condition) = match find_unquoted(statement, " WHEN (") {
        Some(at) => (at + " WHEN (".len(), format!("{IS_NOT_THE_SINK} AND ")),
        None => (
            find_unquoted(statement, " EXECUTE FUNCTION ").unwrap_or_default(),
            format!(" WHEN ({IS_NOT_THE_SINK})"),
        ),
    };
    [&statement[..at], &condition, &statement[at..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_gets_its_condition_whatever_its_names_and_arguments() {
        let head = r#"CREATE TRIGGER " WHEN (" AFTER UPDATE ON t FOR EACH ROW"#;
        assert_eq!(
            quiet_trigger(&format!("{head} EXECUTE FUNCTION f(' WHEN (')")),
            format!("{head} WHEN ({IS_NOT_THE_SINK}) EXECUTE FUNCTION f(' WHEN (')")
        );
        assert_eq!(
            quiet_trigger(&format!("{head} WHEN ((a OR b)) EXECUTE FUNCTION f()")),
            format!("{head} WHEN ({IS_NOT_THE_SINK} AND (a OR b)) EXECUTE FUNCTION f()")
        );
    }
}
