//! One consistent look at the source's catalog.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use walmask_core::diagnostic::Result;
use walmask_core::event::moment::now_micros;
use walmask_core::event::{CatalogReference, Identity, Lsn, Oid, RelationKind, Table};
use walmask_core::policy::AcceptedSchema;

use super::partition_rows::came_with_rows;
use super::publication::{Member, Publication};
use super::unfit::{IdentityFault, NonTable, identity_indexes};
use super::{Visibility, insert_publication};
use crate::catalog::{self, Listed};
use crate::source::SourceSettings;
use crate::{Server, Sql};

#[derive(Clone)]
pub struct CatalogSnapshot {
    pub listed: Vec<Listed>,
    pub non_tables: Vec<NonTable>,
    /// The selected tables, those that were admitted under a name that they no longer have, and those that walmask's
    /// publication keeps for another reader.
    pub tables: Arc<[Table]>,
    /// The other relations that the views among them read, and the heirs of those.
    pub other_bases: Vec<Table>,
    /// Also those of the tables that are not selected, through which a subset may reach one that is.
    pub references: Arc<[CatalogReference]>,
    /// By table or partition.
    pub identity_faults: HashMap<Oid, IdentityFault>,
    /// The index that each table could have as the replica identity that it lacks.
    pub identity_indexes: HashMap<Oid, String>,
    pub publication: Option<Publication>,
    /// See [`insert_publication`].
    pub insert_publication: Option<Publication>,
    /// The partitions that are newer than the accepted schema, and may have rows that were never streamed.
    pub attached: BTreeSet<Oid>,
    /// The catalog snapshot shows the work of these transactions.
    pub visibility: Visibility,
    /// Everything that it shows was committed before this LSN.
    pub lsn: Lsn,
    /// In seconds since 1970.
    pub taken_at: i64,
    /// Whether it has the views and foreign tables that `[source]` names.
    lists_views: bool,
    by_oid: HashMap<Oid, usize>,
}

impl CatalogSnapshot {
    pub async fn take(
        sql: &Sql,
        server: &Server,
        source: &SourceSettings,
        accepted: &[&AcceptedSchema],
    ) -> Result<Self> {
        Self::of(Vec::new(), Vec::new()).retake(sql, server, source, accepted).await
    }

    /// A copy has every row whole, as if under `REPLICA IDENTITY FULL`. It needs no publication, but what someone
    /// else's withholds from `run` it does not read either.
    pub async fn take_for_copy(
        sql: &Sql,
        server: &Server,
        source: &SourceSettings,
        accepted: &[&AcceptedSchema],
    ) -> Result<Self> {
        let nothing = Self { lists_views: true, ..Self::of(Vec::new(), Vec::new()) };
        Ok(nothing.retake(sql, server, source, accepted).await?.for_copy())
    }

    /// Like [`Self::take`]. The two share their tables if those have not changed.
    pub async fn retake(
        &self,
        sql: &Sql,
        server: &Server,
        source: &SourceSettings,
        accepted: &[&AcceptedSchema],
    ) -> Result<Self> {
        let doing = "read the catalog";
        sql.execute(doing, "begin isolation level repeatable read read only").await?;
        let visibility = Visibility::now(sql).await?;
        let listed = match self.lists_views {
            true => catalog::list_with_views(sql, &source.selection).await?,
            false => catalog::list(sql).await?,
        };
        let mut admitted = HashMap::<_, Vec<_>>::new();
        for record in accepted.iter().flat_map(|it| &it.tables).filter(|record| record.is_admitted()) {
            admitted.entry(record.oid).or_default().push(record);
        }
        let publication = Publication::read(sql, server, &source.publication, &source.slot).await?;
        let shared = publication.as_ref().filter(|it| it.is_shared_charge());
        let is_wanted = |table: &&Listed| {
            admitted.contains_key(&table.oid)
                || shared.is_some_and(|it| it.members.contains_key(&table.oid))
                || source.selection.includes(table.lineage())
        };
        let wanted: Vec<_> = listed.iter().filter(|table| !table.is_partition).filter(is_wanted).collect();
        let tables = catalog::describe_again(sql, &wanted, &self.tables).await?;
        let other_bases = catalog::other_bases(sql, &tables).await?;
        let (non_tables, identity_faults) =
            (NonTable::list(sql).await?, IdentityFault::read(sql, &tables).await?);
        let references = catalog::references(sql).await?.into();
        let identity_indexes = identity_indexes(sql, &tables).await?;
        let insert_publication =
            Publication::read(sql, server, &insert_publication::name(&source.slot), &source.slot).await?;
        let lsn = server.wal_end_if_shown(sql).await?;
        sql.execute(doing, "commit").await?;

        let mut attached = BTreeSet::new();
        let streamed = tables.iter().filter(|table| table.kind == RelationKind::Table);
        for (table, records) in streamed.filter_map(|table| Some((table, admitted.get(&table.oid)?))) {
            for leaf in
                table.leaves.iter().filter(|leaf| records.iter().any(|it| !it.files.contains_key(&leaf.oid)))
            {
                if came_with_rows(sql, leaf).await {
                    attached.insert(leaf.oid);
                }
            }
        }
        Ok(Self {
            non_tables,
            other_bases,
            references,
            identity_faults,
            identity_indexes,
            publication,
            insert_publication,
            attached,
            visibility,
            lsn,
            taken_at: now_micros() / 1_000_000,
            lists_views: self.lists_views,
            ..Self::of(listed, tables)
        })
    }

    /// A catalog that has these tables and nothing else.
    pub fn of(listed: Vec<Listed>, tables: impl Into<Arc<[Table]>>) -> Self {
        let tables = tables.into();
        let keys =
            tables.iter().flat_map(|table| table.foreign_keys.iter().map(|key| (table.oid, key.clone())));
        Self {
            references: keys.map(|(table, key)| CatalogReference { table, key, enforced_by: None }).collect(),
            by_oid: tables.iter().enumerate().map(|(index, table)| (table.oid, index)).collect(),
            listed,
            non_tables: Vec::new(),
            other_bases: Vec::new(),
            tables,
            identity_faults: HashMap::new(),
            identity_indexes: HashMap::new(),
            publication: None,
            insert_publication: None,
            attached: BTreeSet::new(),
            visibility: Visibility::default(),
            lsn: Lsn::default(),
            taken_at: 0,
            lists_views: false,
        }
    }

    /// See [`Self::take_for_copy`].
    pub fn for_copy(mut self) -> Self {
        self.publication.take_if(|publication| publication.managed);
        self.insert_publication = None;
        Arc::make_mut(&mut self.tables).iter_mut().for_each(|table| table.identity = Identity::Full);
        self
    }

    pub fn table(&self, oid: Oid) -> Option<&Table> {
        self.by_oid.get(&oid).map(|&index| &self.tables[index])
    }

    /// The views and foreign tables that `copy` could read, named or not.
    pub fn views(&self) -> impl Iterator<Item = &NonTable> {
        self.non_tables.iter().filter(|it| it.is_copied)
    }

    /// Whether walmask made the publication, or is about to.
    pub fn is_publication_own(&self) -> bool {
        self.publication.as_ref().is_none_or(|publication| publication.managed)
    }

    pub fn own_insert_publication(&self) -> Option<&Publication> {
        self.insert_publication.as_ref().filter(|publication| publication.managed)
    }

    /// How the publication that a table belongs in has it, if it does.
    pub fn member(&self, oid: Oid) -> Option<&Member> {
        match self.is_publication_own() && self.table(oid).is_some_and(Table::is_insert_only) {
            true => self.own_insert_publication()?.members.get(&oid),
            false => self.publication.as_ref()?.members.get(&oid),
        }
    }

    /// The publication's condition on a table's rows, which a copy must apply too.
    pub fn row_filter(&self, oid: Oid) -> Option<&str> {
        self.member(oid)?.row_filter.as_deref()
    }

    pub fn shows_the_same_as(&self, other: &Self) -> bool {
        (&self.listed, &self.tables, &self.publication) == (&other.listed, &other.tables, &other.publication)
            && self.insert_publication == other.insert_publication
            && self.references == other.references
    }

    /// Whether a table still has the name and the definition that it has here. Far cheaper than reading the catalog again.
    pub async fn still_holds_for(&self, sql: &Sql, oid: Oid) -> Result<bool> {
        let Some(table) = self.table(oid) else { return Ok(true) };
        let query = format!(
            "select definition from ({}) found(oid, definition) join pg_class c using (oid)
             join pg_namespace n on n.oid = relnamespace where nspname = $2 and relname = $3",
            catalog::DEFINITIONS
        );
        let rows = sql
            .query("read the catalog", &query, &[&vec![oid], &table.name.schema, &table.name.name])
            .await?;
        Ok(rows.first().is_some_and(|row| row.get::<_, i64>(0) == table.definition))
    }
}
