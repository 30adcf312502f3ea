//! Which objects need which, from `pg_depend`.

use std::collections::{HashMap, HashSet};

use walmask_core::diagnostic::Result;
use walmask_core::event::Oid;
use walmask_postgres::Sql;

use super::object::{Address, PG_ATTRDEF, PG_CLASS, PG_COLLATION, PG_CONSTRAINT, PG_TYPE};

const DEPENDENCIES: &str = "
    select distinct classid, objid, refclassid, refobjid, deptype::text from pg_depend
    where objid >= 16384 and refobjid >= 16384 and (classid, objid) <> (refclassid, refobjid) and ($1::oid[] is null or objid = any ($1))
    order by objid, refobjid";

/// An object and its internal parts, such as a view's rule, a type's array or an extension's members, are one unit.
#[derive(Default)]
pub struct Graph {
    whole_of: HashMap<Address, Address>,
    /// By unit. What is needed may be a part.
    needs: HashMap<Address, Vec<Address>>,
    /// By table, its defaults, constraints, indexes and partitions.
    attached: HashMap<Oid, Vec<Address>>,
}

impl Graph {
    /// For the objects with these OIDs, or for all.
    pub async fn read(sql: &Sql, ids: Option<&[Oid]>) -> Result<Self> {
        let rows = sql.query("read the objects' dependencies", DEPENDENCIES, &[&ids]).await?;
        Ok(Self::of(
            rows.iter().map(|it| ((it.get(0), it.get(1)), (it.get(2), it.get(3)), it.get(4))).collect(),
        ))
    }

    /// Each edge has its `deptype`.
    pub fn of(edges: Vec<(Address, Address, &str)>) -> Self {
        let mut graph = Self::default();
        let is_part = |kind: &str| matches!(kind, "i" | "e");
        graph.whole_of.extend(edges.iter().filter(|it| is_part(it.2)).map(|it| (it.0, it.1)));
        for (from, to, kind) in edges.into_iter().filter(|it| !is_part(it.2)) {
            let unit = graph.unit(from);
            if unit != graph.unit(to) {
                graph.needs.entry(unit).or_default().push(to);
            }
            if kind == "a" && to.0 == PG_CLASS && [PG_ATTRDEF, PG_CONSTRAINT, PG_CLASS].contains(&from.0) {
                graph.attached.entry(to.1).or_default().push(unit);
            }
        }
        graph
    }

    /// Has a view or a foreign table need no more than a table with its columns may.
    pub fn forget_definition(&mut self, view: Oid) {
        let needs = self.needs.entry((PG_CLASS, view)).or_default();
        needs.retain(|need| [PG_TYPE, PG_COLLATION].contains(&need.0));
    }

    pub fn unit(&self, part: Address) -> Address {
        const DEEPEST_PART: usize = 8;
        std::iter::successors(Some(part), |it| self.whole_of.get(it).copied())
            .take(DEEPEST_PART)
            .last()
            .unwrap_or(part)
    }

    pub fn needs(&self, unit: Address) -> &[Address] {
        self.needs.get(&unit).map_or(&[], |needs| needs)
    }

    /// What a table's columns and parts refer to.
    pub fn needs_of_table(&self, table: Oid) -> impl Iterator<Item = Address> {
        let attached = self.attached.get(&table).into_iter().flatten().copied();
        attached.chain([(PG_CLASS, table)]).flat_map(|part| self.needs(part)).copied()
    }

    /// The units of these objects and all that they need, each after its own needs. It follows only some edges.
    pub fn closure(
        &self,
        starts: impl IntoIterator<Item = Address>,
        follows: impl Fn(Address) -> bool,
    ) -> Vec<Address> {
        let (mut seen, mut order) = (HashSet::new(), Vec::new());
        for start in starts.into_iter().map(|it| self.unit(it)) {
            let mut path = Vec::from_iter(seen.insert(start).then_some((start, 0)));
            while let Some((unit, edge)) = path.pop() {
                let Some(&next) = self.needs(unit).get(edge) else {
                    order.push(unit);
                    continue;
                };
                path.push((unit, edge + 1));
                path.extend((follows(next) && seen.insert(self.unit(next))).then(|| (self.unit(next), 0)));
            }
        }
        order
    }
}
