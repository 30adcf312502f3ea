//! Decides which of the source's objects a target gets, in which order, and why it goes without the others. No I/O.

use std::collections::{BTreeSet, HashMap, HashSet};

use walmask_core::event::{Oid, TableName};

use super::exposure::{aliases, holds_personal_data, holds_secret, quotes_hidden_value};
use super::graph::Graph;
use super::object::{
    Address, Key, Kind, NAME_TYPES, Object, PG_CLASS, PG_EXTENSION, PG_OPERATOR, PG_PROC, PG_TYPE,
};
use crate::postgres::design::NOT_VALID;
use crate::postgres::expression::{may_quote_value, mentions, words};

/// A chain of views or functions that is longer than this is left out.
const DEEPEST: usize = 200;
pub const NO_ROLE: &str = "no role in the target may run the source's code";
pub const HIDDEN_VALUE: &str = "it could hold a hidden value";
pub const SECRET: &str = "it could hold a secret";
const UNTRUSTED: &str = "its language takes a superuser";
pub const VOLATILE: &str = "it calls a volatile function";

/// A table or partition of the source.
pub struct SourceTable {
    pub name: TableName,
    /// Its own OID, unless it is a partition.
    pub root: Oid,
    /// Each with its type.
    pub columns: Vec<(String, Oid)>,
}

/// What the target has of a source table.
#[derive(Clone)]
pub struct Presence {
    pub maker: Maker,
    /// The columns that leave as they are.
    pub kept: BTreeSet<String>,
    /// The masked columns whose masks can give every label of their enums.
    pub labelled: BTreeSet<String>,
    /// Whether it lacks some of the source's rows.
    pub is_partial: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Maker {
    Walmask,
    /// walmask made it, but does not deliver it at present.
    Earlier,
    Others,
}

pub struct Criteria<'a> {
    /// Whether the target gets more than its tables need.
    pub is_full: bool,
    pub may_run_code: bool,
    pub trusts_source: bool,
    pub is_superuser: bool,
    pub replica_role: bool,
    pub upsert: bool,
    pub is_excepted: &'a dyn Fn(&TableName) -> bool,
    pub is_harmless: &'a dyn Fn(&TableName) -> bool,
}

pub struct SourceObjects {
    pub objects: Vec<Object>,
    pub graph: Graph,
    pub tables: HashMap<Oid, SourceTable>,
    /// By root.
    pub presences: HashMap<Oid, Presence>,
    /// Those that have been found to quote a hidden value.
    pub quoting: HashSet<Key>,
}

/// What an object rests on, at any depth.
#[derive(Clone, Default)]
pub struct Reach {
    /// By root.
    pub tables: BTreeSet<Oid>,
    pub has_relations: bool,
    pub has_code: bool,
    /// The names under which it may read a hidden column.
    hidden: BTreeSet<String>,
}

#[derive(Clone)]
enum Verdict {
    Wanted(Reach),
    /// Neither made nor dropped.
    Untouched,
    LeftOut(String),
    /// Not worth a report.
    Unwanted,
}

#[derive(Default)]
pub struct Selection {
    /// Places in the source's objects, each after those that it needs.
    pub wanted: Vec<(usize, Reach)>,
    pub untouched: BTreeSet<Key>,
    pub left_out: Vec<(Key, String)>,
}

struct Selector<'a> {
    source: &'a SourceObjects,
    criteria: &'a Criteria<'a>,
    /// The place of each object that is no facet.
    places: HashMap<Address, usize>,
    /// The types that only hidden columns have, each with whether its table is merely not delivered at present.
    hidden_types: HashMap<Address, bool>,
    hides_anything: bool,
    verdicts: HashMap<Address, Verdict>,
    selection: Selection,
}

impl SourceObjects {
    pub fn select(&self, criteria: &Criteria<'_>) -> Selection {
        let mains = self.objects.iter().enumerate().filter(|(_, it)| !it.kind().is_facet());
        let mut selector = Selector {
            source: self,
            criteria,
            places: mains.map(|(place, it)| (it.address, place)).collect(),
            hidden_types: self.hidden_types(),
            hides_anything: self.tables.values().any(|table| self.hidden_columns(table).next().is_some()),
            verdicts: HashMap::new(),
            selection: Selection::default(),
        };
        selector.select();
        selector.selection
    }

    pub fn hidden_columns<'a>(&'a self, table: &'a SourceTable) -> impl Iterator<Item = &'a (String, Oid)> {
        let presence = self.presences.get(&table.root);
        table.columns.iter().filter(move |(name, _)| presence.is_none_or(|it| !it.kept.contains(name)))
    }

    /// Postgres does not record what a function's body reads. So these are the tables that it names, reads through a view
    /// that it names, or is a trigger of.
    pub fn tables_in_body(&self, function: &Object) -> Vec<&SourceTable> {
        if !function.kind().is_routine() {
            return Vec::new();
        }
        let words = words(function.text());
        let users = self.objects.iter().filter_map(|it| match it.kind() {
            Kind::Trigger if self.graph.needs(it.address).contains(&function.address) => {
                Some((PG_CLASS, it.relation))
            }
            Kind::View | Kind::MaterializedView if words.contains(&it.label.name) => Some(it.address),
            _ => None,
        });
        let reached = self.graph.closure(users, |it| !self.tables.contains_key(&it.1));
        let needed = reached.iter().flat_map(|&it| self.graph.needs(it).iter().copied().chain([it]));
        let used: HashSet<_> = needed.map(|it| self.graph.unit(it).1).collect();
        let tables =
            self.tables.iter().filter(|(oid, it)| words.contains(&it.name.name) || used.contains(oid));
        tables.map(|it| it.1).collect()
    }

    fn maker(&self, table: &SourceTable) -> Option<Maker> {
        self.presences.get(&table.root).map(|it| it.maker)
    }

    fn hidden_types(&self) -> HashMap<Address, bool> {
        let within = |type_oid: Oid| self.graph.closure([(PG_TYPE, type_oid)], |it| it.0 == PG_TYPE);
        let (mut hidden, mut shown) = (HashMap::new(), HashSet::new());
        for table in self.tables.values() {
            let presence = self.presences.get(&table.root);
            for (name, type_oid) in table.columns.iter().filter(|(_, type_oid)| *type_oid >= 16384) {
                let types = within(*type_oid);
                if presence.is_some_and(|it| it.kept.contains(name)) {
                    shown.extend(types);
                    continue;
                }
                // The enum is at the bottom of any domains.
                shown.extend(types.first().filter(|_| presence.is_some_and(|it| it.labelled.contains(name))));
                for part in types {
                    *hidden.entry(part).or_insert(true) &= self.maker(table) == Some(Maker::Earlier);
                }
            }
        }
        hidden.retain(|part, _| !shown.contains(part));
        hidden
    }

    /// The functions whose results may depend on rows, so that a check which calls one may fail on a copy.
    pub fn table_readers(&self) -> HashSet<Address> {
        let views = self.objects.iter().filter(|it| matches!(it.kind(), Kind::View | Kind::MaterializedView));
        let relations = self.tables.values().map(|it| &it.name).chain(views.map(|it| &it.label));
        let relations: HashSet<_> = relations.map(|it| &it.name).collect();
        let routines = self.objects.iter().filter(|it| it.kind().is_routine());
        let mut others: Vec<_> = routines.map(|it| (it, words(it.text()))).collect();
        let (mut readers, mut names) = (HashSet::new(), HashSet::new());
        loop {
            let reads = |(_, words): &mut (&Object, BTreeSet<String>)| {
                words.contains("execute")
                    || words.contains("from") && words.iter().any(|it| relations.contains(it))
                    || words.iter().any(|it| names.contains(it))
            };
            let found: Vec<_> = others.extract_if(.., reads).map(|it| it.0).collect();
            if found.is_empty() {
                return readers;
            }
            readers.extend(found.iter().map(|it| it.address));
            names.extend(found.iter().map(|it| &it.label.name));
        }
    }
}

impl Reach {
    fn add(&mut self, other: Self) {
        self.tables.extend(other.tables);
        self.hidden.extend(other.hidden);
        self.has_relations |= other.has_relations;
        self.has_code |= other.has_code;
    }
}

impl Selector<'_> {
    fn select(&mut self) {
        let (source, criteria) = (self.source, self.criteria);
        let is_own = |(_, table): &(&Oid, &SourceTable)| source.maker(table) == Some(Maker::Walmask);
        let own: BTreeSet<_> = source.tables.iter().filter(is_own).map(|it| *it.0).collect();
        if own.is_empty() {
            return self.selection.untouched.extend(source.objects.iter().map(|it| it.key.clone()));
        }
        for need in own.iter().flat_map(|&table| source.graph.needs_of_table(table)) {
            self.resolve(need, 0);
        }
        let schemas = |is_there: bool| -> HashSet<_> {
            let tables = source.tables.values().filter(|it| source.maker(it).is_some() == is_there);
            tables.map(|it| &it.name.schema).collect()
        };
        let (delivered, undelivered) = (schemas(true), schemas(false));
        let is_in_scope = |object: &Object| match object.relation {
            0 => delivered.contains(&object.label.schema) || !undelivered.contains(&object.label.schema),
            _ => true,
        };
        let is_of_domain = |it: &Object| it.kind() == Kind::DomainConstraint;
        let mains = source.objects.iter().filter(|it| !it.kind().is_facet() && !is_of_domain(it));
        for object in mains.filter(|it| criteria.is_full && is_in_scope(it)) {
            self.resolve(object.address, 0);
        }
        // A domain's checks and default may need functions of their own, which may need further domains.
        let mut settings: Vec<_> = (0..source.objects.len()).collect();
        settings.retain(|&it| source.objects[it].kind().is_facet() || is_of_domain(&source.objects[it]));
        loop {
            let is_due = |place: &mut usize| self.has_host(&source.objects[*place]);
            let due: Vec<_> = settings.extract_if(.., is_due).collect();
            if due.is_empty() {
                break;
            }
            due.into_iter().for_each(|place| self.select_setting(place));
        }
        self.order_facets();
    }

    /// Whether the object that a facet or a domain's constraint belongs to is in scope.
    fn has_host(&self, object: &Object) -> bool {
        let graph = &self.source.graph;
        let is_known = |address: Address| {
            self.verdicts.contains_key(&graph.unit(address)) || self.table(graph.unit(address)).is_some()
        };
        match object.kind() {
            Kind::DomainConstraint => self.domain_of(object).is_some_and(is_known),
            Kind::DomainDefault | Kind::DomainNotNull => is_known(object.address),
            _ if !self.criteria.is_full => false,
            _ if self.places.contains_key(&graph.unit(object.address)) => is_known(object.address),
            // A comment may be on a table's index, constraint or sequence.
            _ => {
                is_known(object.address)
                    || graph.needs(graph.unit(object.address)).iter().any(|&it| self.table(it).is_some())
            }
        }
    }

    fn domain_of(&self, object: &Object) -> Option<Address> {
        let is_own = |need: &Address| {
            self.places.get(need).is_some_and(|&it| self.source.objects[it].label == object.label)
        };
        let needs = self.source.graph.needs(object.address).iter().copied();
        needs.chain([object.address]).filter(|it| it.0 == PG_TYPE).find(is_own)
    }

    fn select_setting(&mut self, place: usize) {
        let (graph, object) = (&self.source.graph, &self.source.objects[place]);
        let is_of_domain = matches!(object.kind(), Kind::DomainConstraint | Kind::DomainDefault);
        let host = self.domain_of(object).filter(|_| is_of_domain).unwrap_or(object.address);
        let mut needs = vec![host];
        needs.extend(graph.needs(object.address).iter().filter(|_| is_of_domain));
        needs.extend((object.other != 0).then_some((PG_CLASS, object.other)));
        let verdict = match self.resolve(host, 0) {
            Verdict::LeftOut(_) | Verdict::Unwanted => Verdict::Unwanted,
            _ => self.judge(place, &needs, 0),
        };
        if !object.kind().is_facet() {
            self.verdicts.insert(object.address, verdict);
        }
    }

    /// Facets come last, by kind, and within that in the order of their objects.
    fn order_facets(&mut self) {
        let (objects, wanted) = (&self.source.objects, &mut self.selection.wanted);
        let ranks: HashMap<_, _> =
            wanted.iter().enumerate().rev().map(|(rank, it)| (objects[it.0].address, rank)).collect();
        wanted.sort_by_key(|(place, _)| {
            let object = &objects[*place];
            object.kind().is_facet().then(|| (object.kind(), ranks.get(&object.address).copied()))
        });
    }

    fn table(&self, (class, id): Address) -> Option<&SourceTable> {
        self.source.tables.get(&id).filter(|_| class == PG_CLASS)
    }

    fn resolve(&mut self, address: Address, depth: usize) -> Verdict {
        let (source, unit) = (self.source, self.source.graph.unit(address));
        if let Some(verdict) = self.verdicts.get(&unit) {
            return verdict.clone();
        }
        if let Some(table) = self.table(unit) {
            return match source.maker(table) {
                Some(Maker::Walmask) => Verdict::Wanted(Reach {
                    tables: BTreeSet::from([table.root]),
                    has_relations: true,
                    has_code: false,
                    hidden: source.hidden_columns(table).map(|it| it.0.clone()).collect(),
                }),
                Some(Maker::Earlier) => Verdict::Untouched,
                Some(Maker::Others) | None => Verdict::Unwanted,
            };
        }
        if depth > DEEPEST {
            return Verdict::LeftOut(String::new());
        }
        // What needs this in turn is part of a cycle, which the target will refuse.
        self.verdicts.insert(unit, Verdict::Wanted(Reach::default()));
        let verdict = match self.places.get(&unit).copied() {
            Some(place) => self.resolve_object(place, depth),
            None => self.combine(source.graph.needs(unit), depth),
        };
        self.verdicts.insert(unit, verdict.clone());
        verdict
    }

    fn resolve_object(&mut self, place: usize, depth: usize) -> Verdict {
        let object = &self.source.objects[place];
        let (kind, mut needs) = (object.kind(), self.source.graph.needs(object.address).to_vec());
        // A table cannot do without these, wherever they are.
        let is_basic = kind.is_type() || matches!(kind, Kind::Sequence | Kind::Extension | Kind::Schema);
        let is_excepted = object.relation == 0 && (self.criteria.is_excepted)(&object.label) && !is_basic;
        let lacks_relation = object.relation != 0
            && matches!(
                self.resolve((PG_CLASS, object.relation), depth + 1),
                Verdict::Unwanted | Verdict::LeftOut(_)
            );
        if is_excepted || lacks_relation {
            return Verdict::Unwanted;
        }
        match kind {
            // A domain's default is a facet, and so is the tie between a sequence and its column.
            _ if kind.is_type() => needs.retain(|it| ![PG_PROC, PG_OPERATOR, PG_CLASS].contains(&it.0)),
            Kind::Alias => needs.push((PG_EXTENSION, object.other)),
            Kind::Sequence => needs.retain(|it| it.0 != PG_CLASS),
            Kind::Extension => needs
                .retain(|it| self.places.get(it).is_some_and(|&it| self.source.objects[it].kind() == kind)),
            _ => {}
        }
        self.judge(place, &needs, depth)
    }

    fn combine(&mut self, needs: &[Address], depth: usize) -> Verdict {
        let (mut reach, mut is_untouched) = (Reach::default(), false);
        for &need in needs {
            match self.resolve(need, depth + 1) {
                Verdict::Wanted(more) => reach.add(more),
                Verdict::Untouched => is_untouched = true,
                Verdict::LeftOut(why) if why == NO_ROLE => return Verdict::LeftOut(why),
                Verdict::LeftOut(_) | Verdict::Unwanted => {
                    let unit = self.source.graph.unit(need);
                    let name = self.table(unit).map(|it| format!("table {}", it.name));
                    let name =
                        name.or(self.places.get(&unit).map(|&it| self.source.objects[it].key.to_string()));
                    let name = name.as_deref().unwrap_or("something");
                    return Verdict::LeftOut(format!("it needs {name}, which walmask does not create there"));
                }
            }
        }
        if is_untouched { Verdict::Untouched } else { Verdict::Wanted(reach) }
    }

    /// Gives an object its verdict, and notes that in the selection.
    fn judge(&mut self, place: usize, needs: &[Address], depth: usize) -> Verdict {
        let object = &self.source.objects[place];
        let hidden_type = self.domain_of(object).and_then(|own| self.hidden_types.get(&own)).copied();
        let quotes_type = match object.kind() {
            Kind::Enum => true,
            Kind::DomainConstraint | Kind::DomainDefault => {
                object.members.iter().any(|it| may_quote_value(it))
            }
            _ => false,
        };
        let verdict = match (
            self.combine(needs, depth),
            hidden_type.filter(|_| quotes_type && !self.is_harmless(object)),
        ) {
            (_, Some(true)) => Verdict::Untouched,
            (_, Some(false)) => Verdict::LeftOut(HIDDEN_VALUE.to_owned()),
            (Verdict::Wanted(mut reach), None) => match self.obstacle(object, &mut reach) {
                Some(why) => Verdict::LeftOut(why.to_owned()),
                None => Verdict::Wanted(reach),
            },
            (verdict, None) => verdict,
        };
        match &verdict {
            Verdict::Wanted(reach) => self.selection.wanted.push((place, reach.clone())),
            Verdict::Untouched => drop(self.selection.untouched.insert(object.key.clone())),
            Verdict::LeftOut(why) => self.selection.left_out.push((object.key.clone(), why.clone())),
            Verdict::Unwanted => {}
        }
        verdict
    }

    fn is_harmless(&self, object: &Object) -> bool {
        let host = self.places.get(&object.address).map(|&place| &self.source.objects[place].label);
        let table = self.table(object.address).map(|table| &table.name);
        [Some(&object.label), host, table].into_iter().flatten().any(self.criteria.is_harmless)
    }

    /// Why an object whose needs are met is left out all the same. It adds the object itself to its reach.
    fn obstacle(&self, object: &Object, reach: &mut Reach) -> Option<&'static str> {
        let (criteria, kind, text) = (self.criteria, object.kind(), object.text());
        reach.has_code |= kind.is_routine();
        reach.has_relations |= matches!(kind, Kind::View | Kind::MaterializedView);
        let mut hidden = reach.hidden.clone();
        let in_body = self.source.tables_in_body(object).into_iter();
        hidden.extend(in_body.flat_map(|table| self.source.hidden_columns(table)).map(|it| it.0.clone()));
        if matches!(kind, Kind::View | Kind::MaterializedView) {
            reach.hidden.extend(aliases(text, &hidden));
        }
        let is_on_table = self.table((PG_CLASS, object.relation)).is_some();
        let is_part =
            is_on_table && matches!(kind, Kind::Index | Kind::Constraint | Kind::Default | Kind::NotNull);
        let reads_hidden = is_part && hidden.iter().any(|name| mentions(text, name));
        let is_partial = |table: &Oid| {
            self.source.presences.get(table).is_some_and(|it| it.is_partial)
                && self.table((PG_CLASS, object.relation)).is_some_and(|own| own.root != *table)
        };
        let is_foreign_key = kind == Kind::Constraint && text.contains(" FOREIGN KEY (");
        let is_condition = [" CHECK (", " EXCLUDE USING "].iter().any(|it| text.contains(it));
        let mut columns =
            reach.tables.iter().filter_map(|it| self.source.tables.get(it)).flat_map(|it| &it.columns);
        let takes_name_for_oid = text.contains("::oid")
            && columns.any(|(name, type_oid)| {
                NAME_TYPES.iter().any(|it| it.1 == *type_oid) && mentions(text, name)
            });
        Some(match kind {
            Kind::ForcedRowSecurity => "it would hold for walmask's own writes",
            _ if object.creation.is_none() => "walmask does not copy that",
            _ if object.is_code() && !criteria.may_run_code => NO_ROLE,
            Kind::Function | Kind::Procedure
                if !criteria.trusts_source && object.members[1..] == ["false"] =>
            {
                UNTRUSTED
            }
            Kind::Alias if !criteria.is_superuser => UNTRUSTED,
            Kind::DomainConstraint | Kind::Constraint if object.is_volatile => VOLATILE,
            Kind::DomainDefault | Kind::Default if object.is_volatile && !criteria.trusts_source => VOLATILE,
            Kind::DomainConstraint | Kind::Constraint if text.ends_with(NOT_VALID) => {
                "the source's own rows may break it"
            }
            Kind::Rule if is_on_table && (!criteria.replica_role || criteria.upsert) => {
                "it would act on walmask's own writes"
            }
            _ if is_foreign_key && !criteria.replica_role => "it would act on walmask's own writes",
            _ if is_foreign_key && reach.tables.iter().any(is_partial) => {
                "only some rows of the table that it refers to leave"
            }
            _ if reads_hidden && (is_condition || kind == Kind::NotNull) => "masked values could break it",
            _ if takes_name_for_oid => "a column of it becomes text",
            _ if self.is_harmless(object) => return None,
            _ if holds_secret(text) => SECRET,
            _ if self.source.quoting.contains(&object.key) => HIDDEN_VALUE,
            // A type that is not hidden is a kept column's, or no column's.
            Kind::Enum | Kind::DomainConstraint | Kind::DomainDefault => return None,
            _ if reads_hidden && may_quote_value(text) || quotes_hidden_value(text, &hidden) => HIDDEN_VALUE,
            _ if self.hides_anything && holds_personal_data(text) => HIDDEN_VALUE,
            _ => return None,
        })
    }
}
