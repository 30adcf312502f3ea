//! How a table is defined, beyond its columns' types.

use std::collections::HashMap;

use tokio_postgres::Row;
use walmask_core::diagnostic::Result;
use walmask_core::event::{ColumnNumber, DataType, Oid};
use walmask_postgres::{Sql, Types};

use super::objects::Address;
use super::partitions::{TREES, Tree};

const DOING: &str = "read the tables' definitions";

#[derive(Default)]
pub struct SourceDdl {
    pub columns: Vec<SourceColumn>,
    pub parts: Vec<Part>,
    /// For a partitioned table.
    pub tree: Option<Tree>,
}

pub struct SourceColumn {
    pub number: ColumnNumber,
    pub name: String,
    pub data_type: DataType,
    pub declared: SqlType,
    /// With its domains resolved.
    pub base: SqlType,
    /// Whether that is an enum, a composite, or a range over a user's type, whose definitions may quote values.
    pub has_user_parts: bool,
    pub collation: Option<(Oid, String)>,
    pub not_null: bool,
    pub generated: bool,
    /// `ALWAYS` or `BY DEFAULT`.
    pub identity: Option<String>,
    pub sequence: Option<Sequence>,
}

#[derive(Clone)]
pub struct SqlType {
    pub oid: Oid,
    pub text: String,
}

/// One that belongs to its column.
pub struct Sequence {
    pub oid: Oid,
    pub name: String,
    pub sql_type: String,
    options: String,
}

impl Sequence {
    /// The start and the bounds of a masked column's sequence are values that the column had or may have.
    pub fn options(&self, is_masked: bool) -> &str {
        match is_masked {
            false => &self.options,
            true if self.options.starts_with("INCREMENT -") => "INCREMENT -1",
            true => "INCREMENT 1",
        }
    }
}

/// A default, a constraint or an index.
pub struct Part {
    pub address: Address,
    pub kind: PartKind,
    pub name: String,
    /// For an index, what follows its table's name. For a foreign key, what follows its columns.
    pub definition: String,
    /// The columns that it reads; for a default, also its own.
    pub columns: Vec<ColumnNumber>,
    pub is_volatile: bool,
    /// Whether it casts text to another type, which fails on text of another form.
    pub parses_text: bool,
    /// What it refers to, beyond Postgres's own objects and tables.
    pub needs: Vec<Address>,
    /// For a check, its condition.
    pub check: Option<String>,
    /// For an index, and a constraint that has one: each key's column or expression, and the condition on its rows.
    pub keys: Vec<String>,
    pub predicate: Option<String>,
    /// Whether preflight has found that masked values may break it.
    pub is_at_risk: bool,
    /// Whether it has tried masked values on a check, and found none that does.
    pub has_passed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PartKind {
    Default(ColumnNumber),
    Key,
    Check,
    Exclusion,
    ForeignKey,
    Index { unique: bool },
}

/// Whether the expression in `tree` calls a function that may change things or run a query. A default, as `kind` tells,
/// may draw numbers and read the clock.
pub const IS_VOLATILE: &str = r"exists (
    select from regexp_matches(tree, ':(?:op)?funcid (\d+)', 'g') found join pg_proc called on called.oid = found[1]::oid
    where (provolatile = 'v' or proname ~ '_to_xml') and (called.oid < 16384 or exists (
        select from pg_depend where (classid, objid, deptype) = ('pg_proc'::regclass, called.oid, 'e')))
      and not (kind in ('d', 'default', 'default of domain')
               and proname ~ '^(nextval|currval|lastval|clock_timestamp|timeofday|gen_salt|pgp_.*|.*random.*|.*u[ul]id.*)$'))";

/// Joins the needs of `part`.
const NEEDS: &str = "
    cross join lateral (
        select coalesce(array_agg(d.refclassid) filter (where is_needed), '{}') as need_classes,
               coalesce(array_agg(d.refobjid) filter (where is_needed), '{}') as need_ids,
               coalesce(array_agg(distinct d.refobjsubid::int2)
                   filter (where d.refobjid = part.owner and d.refobjsubid > 0), '{}') as columns
        from pg_depend d, lateral (
            select d.refclassid not in ('pg_class'::regclass, 'pg_constraint'::regclass, 'pg_namespace'::regclass)
                   or d.refobjid in (select seqrelid from pg_sequence)) n(is_needed)
        where (d.classid, d.objid) in ((part.class, part.id), ('pg_class'::regclass, part.index)) and d.refobjid >= 16384
          -- Before Postgres 15, what a generated column's expression needs is recorded for the column.
          and (part.class <> 'pg_attrdef'::regclass or d.classid = part.class or exists (
              select from pg_attrdef f join pg_attribute a on (a.attrelid, a.attnum) = (f.adrelid, f.adnum)
              where f.oid = part.id and a.attgenerated <> '' and a.attnum = d.objsubid
                and d.refobjid not in (a.atttypid, a.attcollation)))
    ) needs";

const PARTS: &str = r"
    select part.*, needs.*, IS_VOLATILE as is_volatile, tree ~ ':resulttype (?!25 |1043 )\d+ :resultcollid \d+ :coerceformat' as parses_text,
           (select pg_get_expr(conbin, conrelid) from pg_constraint where kind = 'c' and oid = part.id) as condition,
           array(select pg_get_indexdef(indexrelid, place, true) from pg_index, generate_series(1, indnkeyatts) place
                 where indexrelid = part.index order by place) as keys,
           (select pg_get_expr(indpred, indrelid) from pg_index where indexrelid = part.index) as predicate
    from (
        select adrelid, 'pg_attrdef'::regclass::oid, oid, adrelid, 'd', adnum::text, pg_get_expr(adbin, adrelid), adbin::text,
               -- Before Postgres 15, what a generated column reads is not recorded for its expression.
               array(select found[1]::int2 from regexp_matches(adbin::text, ':varattno (\d+)', 'g') found)
        from pg_attrdef
        union all
        select conrelid, 'pg_constraint'::regclass::oid, c.oid, case when contype <> 'f' then conindid else 0 end, contype::text,
               conname::text,
               case when contype <> 'f' then pg_get_constraintdef(c.oid) else concat(
                   case confmatchtype when 'f' then ' MATCH FULL' end,
                   substring(pg_get_constraintdef(c.oid) from
                       '(?: ON (?:UPDATE|DELETE) (?:CASCADE|RESTRICT|SET NULL|SET DEFAULT)(?: \([^()]*\))?)*(?: DEFERRABLE)?(?: INITIALLY DEFERRED)?(?: NOT VALID)?$')) end,
               concat(conbin, (select concat(indexprs, indpred) from pg_index where indexrelid = conindid and contype = 'x')), '{}'
        from pg_constraint c where contype in ('p', 'u', 'c', 'x', 'f') and conparentid = 0
          -- Postgres 18's constraints that rows need not meet, and its foreign keys over periods.
          and not coalesce(to_jsonb(c) ->> 'conenforced' = 'false' or contype = 'f' and to_jsonb(c) ->> 'conperiod' = 'true', false)
        union all
        select indrelid, 'pg_class'::regclass::oid, indexrelid, indexrelid, case when indisunique then 'U' else 'i' end, relname::text,
               substr(pg_get_indexdef(indexrelid), 1 + length(format('CREATE %sINDEX %I ON %s%s',
                   case when indisunique then 'UNIQUE ' end, relname, case when relkind = 'I' then 'ONLY ' end, indrelid::regclass))),
               concat(indexprs, indpred), '{}'
        from pg_index join pg_class c on c.oid = indexrelid
        where indisvalid and not exists (select from pg_constraint where conindid = indexrelid and contype <> 'f')
    ) part(owner, class, id, index, kind, name, definition, tree, reads) NEEDS
    where part.owner = any ($1)
      -- A view's defaults are for inserts, and nothing holds a foreign table's rows to its constraints.
      and part.owner not in (select oid from pg_class where oid = any ($1) and (relkind = 'v' or relkind = 'f' and part.kind = 'c'))
    order by part.kind <> 'p', part.name";

const COLUMNS: &str = "
    select attrelid, attnum, attname::text, atttypid, atttypmod, format_type(atttypid, atttypmod), base.*,
           case when attcollation not in (0, t.typcollation) then attcollation::regcollation::text end,
           attnotnull and attrelid not in (select ftrelid from pg_foreign_table) and not exists (
               select from pg_constraint where conrelid = attrelid and contype = 'n' and conkey = array[attnum] and not convalidated),
           attgenerated <> '', case attidentity when 'a' then 'ALWAYS' when 'd' then 'BY DEFAULT' end, sequence.*,
           exists (select from pg_type where oid = base.oid and typtype in ('e', 'c'))
               or exists (select from pg_range where base.oid in (rngtypid, rngmultitypid) and rngsubtype >= 16384),
           attcollation
    from pg_attribute join pg_type t on t.oid = atttypid
    cross join lateral (
        with recursive chain(oid, modifier, suffix, depth) as (
            select atttypid, atttypmod, '', 0
            union all
            select coalesce(e.oid, d.typbasetype), greatest(modifier, d.typtypmod), case when e.oid is null then suffix else '[]' end, depth + 1
            from chain join pg_type d using (oid) left join pg_type e on e.typarray = d.oid
            where d.typtype = 'd' or e.oid is not null)
        select oid, format_type(oid, modifier) || suffix from chain order by depth desc limit 1) base
    left join lateral (
        select relname::text, concat(format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s', seqincrement, seqmin, seqmax, seqstart),
                                     case when seqcycle then ' CYCLE' end, ' CACHE ' || nullif(seqcache, 1)),
               seqrelid, seqtypid::regtype::text
        from pg_depend join pg_sequence on seqrelid = objid join pg_class c on c.oid = seqrelid
        where classid = 'pg_class'::regclass and refclassid = classid and refobjid = attrelid and refobjsubid = attnum
        order by seqrelid desc limit 1) sequence on true
    where attrelid = any ($1) and attnum > 0 and not attisdropped order by attnum";

impl SourceDdl {
    pub async fn read(source: &Sql, tables: &[Oid]) -> Result<HashMap<Oid, Self>> {
        let mut source_ddls: HashMap<Oid, Self> = HashMap::new();
        let columns = source.query(DOING, COLUMNS, &[&tables]).await?;
        let mut types = Types::default();
        types.load(source, columns.iter().map(|row| row.get(3))).await?;
        for row in &columns {
            source_ddls.entry(row.get(0)).or_default().columns.push(column(row, &types));
        }
        for row in source
            .query(DOING, &PARTS.replace("NEEDS", NEEDS).replace("IS_VOLATILE", IS_VOLATILE), &[&tables])
            .await?
        {
            source_ddls.entry(row.get("owner")).or_default().parts.extend(part(&row));
        }
        for (root, tree) in Tree::all(&source.query(DOING, TREES, &[&tables]).await?) {
            source_ddls.entry(root).or_default().tree = Some(tree);
        }
        Ok(source_ddls)
    }

    pub fn column(&self, number: ColumnNumber) -> Option<&SourceColumn> {
        self.columns.iter().find(|column| column.number == number)
    }
}

fn column(row: &Row, types: &Types) -> SourceColumn {
    SourceColumn {
        number: row.get(1),
        name: row.get(2),
        data_type: types.resolve(row.get(3), row.get(4)),
        declared: SqlType { oid: row.get(3), text: row.get(5) },
        base: SqlType { oid: row.get(6), text: row.get(7) },
        has_user_parts: row.get(16),
        collation: row.get::<_, Option<String>>(8).map(|name| (row.get(17), name)),
        not_null: row.get(9),
        generated: row.get(10),
        identity: row.get(11),
        sequence: row.get::<_, Option<String>>(12).map(|name| Sequence {
            name,
            options: row.get(13),
            oid: row.get(14),
            sql_type: row.get(15),
        }),
    }
}

fn part(row: &Row) -> Option<Part> {
    let (name, definition): (String, String) = (row.get("name"), row.get::<_, Option<_>>("definition")?);
    let kind = match row.get("kind") {
        "d" => PartKind::Default(name.parse().ok()?),
        "p" | "u" => PartKind::Key,
        "c" => PartKind::Check,
        "x" => PartKind::Exclusion,
        "f" => PartKind::ForeignKey,
        index => PartKind::Index { unique: index == "U" },
    };
    let tree: &str = row.get("tree");
    Some(Part {
        address: (row.get("class"), row.get("id")),
        kind,
        name,
        definition,
        // Column 0 is the whole row, which no copy has as it was.
        columns: [
            row.get("columns"),
            row.get("reads"),
            Vec::from_iter(tree.contains(":varattno 0 ").then_some(0)),
        ]
        .concat(),
        is_volatile: row.get("is_volatile"),
        parses_text: row.get("parses_text"),
        needs: row
            .get::<_, Vec<Oid>>("need_classes")
            .into_iter()
            .zip(row.get::<_, Vec<Oid>>("need_ids"))
            .collect(),
        check: row.get("condition"),
        keys: row.get("keys"),
        predicate: row.get("predicate"),
        is_at_risk: false,
        has_passed: false,
    })
}

impl Part {
    /// Whether it is a default that does nothing but draw from a sequence.
    pub fn is_serial(&self) -> bool {
        matches!(self.kind, PartKind::Default(_))
            && self.definition.starts_with("nextval('")
            && self.definition.ends_with("'::regclass)")
            && self.definition.matches("::regclass").count() == 1
    }
}
