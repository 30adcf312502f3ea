//! Random schemas for subsets, changes to them, and an oracle that has none of walmask's code.
//!
//! `t0` is the root, and has the column `tenant`. Every other `tN` descends from it, and `countries` stays whole. Each
//! row has a `canary` of its own, and each `code` is masked, so that references to it have masked keys.

use serde_json::Value;

use super::{Expected, Lab, Replica, Rng, hash_sql};

/// In each table. A row's home is `id % TENANTS`, and most references stay within it.
const ROWS: usize = 60;
const TENANTS: usize = 3;

#[derive(Clone)]
pub struct RandomSchema {
    tables: Vec<Table>,
    /// The statements that make the tables and their rows.
    pub sql: String,
}

#[derive(Clone, Default)]
struct Table {
    key: Key,
    references: Vec<Reference>,
    /// Whether it has a `where` of its own, without `cascade`.
    is_graded: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Key {
    #[default]
    Id,
    Composite,
    /// The same as `Id`, but the table has partitions, and so no unique `code`.
    Partitioned,
    None,
}

#[derive(Clone)]
struct Reference {
    /// Its columns are named for it and for those that they refer to, as in `r0_id`.
    name: String,
    columns: &'static [&'static str],
    /// Several for a polymorphic one, whose column `r0_type` names the parent.
    parents: Vec<usize>,
    is_nullable: bool,
    /// Whether only the config has it, so that it may dangle.
    is_configured: bool,
}

impl RandomSchema {
    /// With `has_keyless`, the last table has no key, which only `copy` allows.
    pub fn new(seed: u64, has_keyless: bool) -> Self {
        let rng = &mut Rng(seed);
        let count = 5 + rng.below(3);
        let key = |table| match table {
            0 => Key::Id,
            _ if has_keyless && table == count - 1 => Key::None,
            _ => rng.pick(&[Key::Id, Key::Id, Key::Composite, Key::Partitioned]),
        };
        let keys: Vec<_> = (0..count).map(key).collect();
        let tables = (0..count).map(|table| Table::random(table, &keys, rng));
        let mut schema = Self { tables: tables.collect(), sql: String::new() };
        schema.sql = schema.statements(rng);
        schema
    }

    fn statements(&self, rng: &mut Rng) -> String {
        let mut sql = "create table countries (id int primary key, canary text);
                       insert into countries select n, 'canary-countries-' || n || '.' from generate_series(0, 4) n;"
            .to_owned();
        for (number, table) in self.tables.iter().enumerate() {
            let rows: Vec<_> = (0..ROWS).map(|id| table.row(number, id, rng)).collect();
            sql += &format!(
                "{} insert into t{number} values {};",
                table.definition(number, rng),
                rows.join(", ")
            );
        }
        for (number, reference) in self.references() {
            let columns = reference.own_columns().join(", ");
            if !reference.is_configured {
                sql += &format!(
                    "alter table t{number} add foreign key ({columns}) references t{} ({}) on delete {}
                     deferrable initially deferred;",
                    reference.parents[0],
                    reference.columns.join(", "),
                    if reference.is_nullable { "set null" } else { "cascade" }
                );
            }
            if rng.one_in(2) {
                sql += &format!("create index on t{number} ({columns});");
            }
        }
        sql + rng.pick(&["", "analyze"])
    }

    fn references(&self) -> impl Iterator<Item = (usize, &Reference)> {
        self.tables
            .iter()
            .enumerate()
            .flat_map(|(number, it)| it.references.iter().map(move |it| (number, it)))
    }

    /// The config's rules, given each sink that has a subset with its `where` on `t0`, such as `tenant == 1`.
    pub fn rules(&self, subsets: &[(&str, &str)]) -> String {
        let mut rules = "[[rules]]\ntables = ['public.*']\nkeep = ['*']\n\
                         [[rules]]\ntables = ['public.t?']\nmask = [{ columns = ['*code'], with = 'hash' }]\n"
            .to_owned();
        for (sink, condition) in subsets {
            let rule = |table| format!("[[rules]]\ntables = ['public.t{table}']\nsinks = ['{sink}']\n");
            rules += &format!("{}where = {condition:?}\ncascade = true\n", rule(0));
            let graded = (0..self.tables.len()).filter(|&table| self.tables[table].is_graded);
            rules.extend(graded.map(|table| rule(table) + "where = 'grade > 0'\n"));
        }
        for (number, reference) in self.references().filter(|(_, it)| it.is_configured) {
            let (from, to) = (reference.own_columns().join(", "), reference.columns.join(", "));
            for parent in &reference.parents {
                rules += &format!(
                    "[[references]]\nfrom = 'public.t{number}({from})'\nto = 'public.t{parent}({to})'\n"
                );
                if reference.is_polymorphic() {
                    rules += &format!("when = \"{}_type == 't{parent}'\"\n", reference.name);
                }
            }
        }
        rules
    }

    /// One statement that moves a tenant's root, changes a reference or a value, or adds or deletes a row. `step` must
    /// differ from call to call. A new row has the references of an old one.
    pub fn random_change(&self, rng: &mut Rng, step: usize) -> String {
        let (number, id) = (rng.below(self.tables.len()), rng.below(ROWS));
        let (table, row) =
            (&self.tables[number], format!("where id = (select min(id) from t{number} where id >= {id})"));
        match rng.below(12) {
            0..3 => format!("update t0 set tenant = {} where id = {id}", rng.below(TENANTS)),
            3..6 if !table.references.is_empty() => {
                let reference = &table.references[rng.below(table.references.len())];
                let (own, columns) = (reference.own_columns().join(", "), reference.columns.join(", "));
                let (parent, target) = (rng.pick(&reference.parents), rng.below(ROWS));
                let target = format!("(select {columns} from t{parent} order by id < {target}, id limit 1)");
                format!("update t{number} set ({own}) = {target} {row} and exists {target}")
            }
            6 => format!("update t{number} set grade = {} {row}", rng.below(3)),
            7..9 => {
                let new = ROWS + step;
                let own =
                    format!(r#"{{"id": {new}, "code": "k{new}", "canary": "canary-t{number}-{new}."}}"#);
                format!(
                    "insert into t{number} select (jsonb_populate_record(it, '{own}')).* from t{number} it {row}"
                )
            }
            9 if rng.one_in(3) => format!("delete from t{number} {row}"),
            _ => format!("update t{number} set canary = 'canary-t{number}-' || id || '.{step}' {row}"),
        }
    }

    /// A migration that streams nothing. It rewrites a table, and may move its rows into and out of subsets.
    pub fn random_migration(&self, rng: &mut Rng) -> String {
        match rng.below(self.tables.len()) {
            0 => format!("alter table t0 alter tenant type int using (tenant + id % 2) % {TENANTS}"),
            number => format!("alter table t{number} alter grade type int using (grade + id % 7 / 6) % 3"),
        }
    }

    /// Gives a row for each that refers to one which its database lacks.
    pub fn orphans(&self) -> String {
        let orphans = self.references().flat_map(|(number, it)| it.orphans(number, "t"));
        orphans.map(|it| format!("select {it}")).collect::<Vec<_>>().join(" union all ")
    }

    /// What a sink should have now, if `t0` keeps the rows that meet this SQL. The queries are on temporary tables
    /// `kept_tN` of the lab's session, and hold until the next call.
    #[track_caller]
    pub fn oracle(&self, lab: &Lab, root: &str) -> Vec<Expected> {
        for (number, table) in self.tables.iter().enumerate() {
            let own = if number == 0 {
                root
            } else if table.is_graded {
                "grade > 0"
            } else {
                "true"
            };
            lab.sql(&format!(
                "drop table if exists pg_temp.kept_t{number};
                 create temp table kept_t{number} as select * from t{number} where {own}"
            ));
        }
        let deletes = self.references().flat_map(|(number, it)| it.orphans(number, "kept_t"));
        let deletes = deletes.map(|it| format!("delete {it} returning id")).collect::<Vec<_>>().join(";");
        while !lab.sql(&deletes).is_empty() {}

        let kept = self.tables.iter().enumerate().map(|(number, table)| {
            let columns = lab.values(&format!(
                "select attname from pg_attribute where attrelid = 't{number}'::regclass and attnum > 0 order by attnum"
            ));
            let masked = |it: String| if it.ends_with("code") { format!("{} as {it}", hash_sql(&it)) } else { it };
            let columns: Vec<_> = columns.into_iter().map(masked).collect();
            super::table(&format!("t{number}"))
                .keyed_by(if table.key == Key::Composite { "part, id" } else { "id" })
                .with_rows(&format!("select {} from kept_t{number}", columns.join(", ")))
        });
        kept.chain([super::table("countries")]).collect()
    }
}

impl Table {
    fn random(number: usize, keys: &[Key], rng: &mut Rng) -> Self {
        let mut table = Self { key: keys[number], is_graded: number > 0 && rng.one_in(4), ..Self::default() };
        let keyed: Vec<_> = (0..keys.len()).filter(|&it| keys[it] != Key::None).collect();
        let mut add = |parents: Vec<usize>, is_nullable, rng: &mut Rng| {
            let columns: &[_] = match keys[parents[0]] {
                _ if parents.len() > 1 => &["id"],
                Key::Id | Key::Composite if rng.one_in(3) => &["code"],
                Key::Composite => &["part", "id"],
                _ => &["id"],
            };
            let (name, is_configured) =
                (format!("r{}", table.references.len()), parents.len() > 1 || rng.one_in(5));
            table.references.push(Reference { name, columns, parents, is_nullable, is_configured });
        };
        // Two make a diamond.
        for _ in 0..number.min(1 + rng.below(2)) {
            add(vec![rng.below(number)], rng.one_in(3), rng);
        }
        if keyed.contains(&number) && rng.one_in(3) {
            add(vec![number], true, rng);
        }
        let later: Vec<_> = keyed.iter().copied().filter(|&it| it > number).collect();
        if !later.is_empty() && rng.one_in(3) {
            add(vec![rng.pick(&later)], true, rng);
        }
        let with_ids: Vec<_> =
            keyed.iter().copied().filter(|&it| it > 0 && keys[it] != Key::Composite).collect();
        if number > 0 && !with_ids.is_empty() && rng.one_in(3) {
            add(vec![0, rng.pick(&with_ids)], true, rng);
        }
        table
    }

    fn definition(&self, number: usize, rng: &mut Rng) -> String {
        let mut columns = format!(
            "id {} not null, part int not null, code text not null, canary text, grade int, {}",
            rng.pick(&["int", "bigint"]),
            if number == 0 { "tenant int" } else { "country int references countries" }
        );
        for reference in &self.references {
            for column in reference.own_columns() {
                let data_type = if column.ends_with("code") { "text" } else { "int" };
                columns += &format!(
                    ", {column} {data_type} {}",
                    if reference.is_nullable { "" } else { "not null" }
                );
            }
            if reference.is_polymorphic() {
                columns += &format!(", {}_type text", reference.name);
            }
        }
        let create = format!("create table t{number} ({columns}");
        match self.key {
            Key::Id => format!("{create}, primary key (id), unique (code));"),
            Key::Composite => format!("{create}, primary key (part, id), unique (code));"),
            Key::None => format!("{create});"),
            Key::Partitioned => format!(
                "{create}, primary key (id)) partition by range (id);
                 create table low_t{number} partition of t{number} for values from (0) to (25);
                 create table high_t{number} partition of t{number} default;"
            ),
        }
    }

    fn row(&self, number: usize, id: usize, rng: &mut Rng) -> String {
        let grade = if rng.one_in(10) { rng.pick(&["0", "null"]) } else { "1" };
        let last = id % if number == 0 { TENANTS } else { 5 };
        let references: String = self.references.iter().map(|it| it.values(number, id, rng)).collect();
        format!("({id}, {}, 'k{id}', 'canary-t{number}-{id}.', {grade}, {last}{references})", id % 2)
    }
}

impl Reference {
    fn is_polymorphic(&self) -> bool {
        self.parents.len() > 1
    }

    fn own_columns(&self) -> Vec<String> {
        self.columns.iter().map(|column| format!("{}_{column}", self.name)).collect()
    }

    /// For a row of `table`, each after a comma.
    fn values(&self, table: usize, id: usize, rng: &mut Rng) -> String {
        let target = match rng.below(20) {
            0 => rng.below(ROWS),
            1 if self.is_configured => ROWS * 1000,
            _ => rng.below(ROWS / TENANTS) * TENANTS + id % TENANTS,
        };
        let mut values: Vec<_> = (self.columns.iter())
            .map(|&column| match column {
                "id" => target.to_string(),
                "part" => (target % 2).to_string(),
                _ => format!("'k{target}'"),
            })
            .collect();
        // In a cycle that had few NULLs, one row that leaves would take all others with it.
        let may_cycle = self.parents.iter().any(|&parent| parent >= table);
        if self.is_nullable && rng.below(6) < if may_cycle { 4 } else { 1 } {
            let column = rng.below(values.len());
            "null".clone_into(&mut values[column]);
        }
        if self.is_polymorphic() {
            let named = format!("'t{}'", rng.pick(&self.parents));
            values.push(rng.pick(&[&*named, &named, &named, "'other'", "null"]).to_owned());
        }
        values.iter().map(|value| format!(", {value}")).collect()
    }

    /// For each parent, the `from` and `where` of the rows that lack it. The tables' names begin with `prefix`.
    fn orphans(&self, table: usize, prefix: &str) -> Vec<String> {
        let own = format!("(child.{})", self.own_columns().join(", child."));
        let of = |parent| {
            let applies = match self.is_polymorphic() {
                true => format!("({}_type = 't{parent}') is not false", self.name),
                false => "true".to_owned(),
            };
            format!(
                "from {prefix}{table} child where {own} is not null and {applies}
                 and not exists (select from {prefix}{parent} where ({}) = {own})",
                self.columns.join(", ")
            )
        };
        self.parents.iter().map(of).collect()
    }
}

/// Asserts that a strict replay of the files in `out` gives what [`RandomSchema::oracle`] expects.
#[track_caller]
pub fn assert_files_have(lab: &Lab, tables: &[Expected]) {
    for Expected { name, key, rows } in tables {
        let expected = lab.values(&format!("select to_jsonb(it) from ({rows}) it order by id"));
        let expected: Vec<Value> = expected.iter().map(|row| serde_json::from_str(row).unwrap()).collect();
        let mut actual: Vec<_> = lab.replay(name, key).into_values().collect();
        actual.sort_by_key(|row| row["id"].as_i64());
        let ids = |rows: &[Value]| rows.iter().map(|row| row["id"].to_string()).collect::<Vec<_>>().join(" ");
        assert_eq!(ids(&actual), ids(&expected), "the files (left) have other rows of {name}");
        assert_eq!(actual, expected, "{name} differs in the files (left)");
    }
}

/// The same for a replica, which must also have each of the source's foreign keys.
#[track_caller]
pub fn assert_replica_has(lab: &Lab, replica: &Replica<'_>, tables: &[Expected]) {
    for Expected { name, rows, .. } in tables {
        replica.assert_rows(&format!("select * from {name}"), rows);
    }
    let keys = "select conrelid::regclass || ' ' || pg_get_constraintdef(oid) from pg_constraint
                where contype = 'f' and conparentid = 0 order by 1";
    assert_eq!(replica.values(keys), lab.values(keys), "the replica (left) has other foreign keys");
}
