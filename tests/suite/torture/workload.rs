//! An application: concurrent transactions and migrations, whose secrets all carry a canary.
//!
//! A column's name gives its fate: `secret_…` is hashed, `hidden_…` is omitted, and the rest is kept.
//! Each update adds one to `version`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use walmask::demo::cluster::Cluster;
use walmask::demo::session::Session;

use super::chunked;
use crate::harness::{Lab, Rng};

pub const CANARY: &str = "canary";

/// `journal` only grows, so nothing can cover up a loss in it. `ticks` has no key to turn a duplicate away.
/// Their first rows are several batches long.
pub const SCHEMA: &str = "
    create function long_text(word text) returns text language sql
        return (select string_agg(word || md5(word || n), ' ') from generate_series(1, 120) n);
    create table accounts (id int primary key, version int default 0, secret_email text, hidden_password text,
                           secret_story text, story text, name varchar(20));
    alter table accounts alter secret_story set storage external, alter story set storage external;
    create table orders (id int primary key, version int default 0, secret_card text,
                         account int references accounts on delete cascade);
    create table logins (secret_login text primary key, version int default 0, secret_story text);
    alter table logins replica identity full, alter secret_story set storage external;
    create table readings (id int primary key, version int default 0, secret_place text) partition by range (id);
    create table readings_0 partition of readings for values from (0) to (20);
    create table readings_1 partition of readings for values from (20) to (1000);
    create table journal (id serial primary key, secret_entry text);
    alter table journal alter secret_entry set storage external;
    create table ticks (id serial, secret_entry text);
    alter table ticks replica identity full;
    create table drafts (id serial primary key, secret_entry text);
    alter table drafts alter secret_entry set storage external;
    create table beacons (id serial primary key);

    insert into accounts select n, 0, 'canary' || n, 'canary', long_text('canary'), long_text('kept') from generate_series(0, 9) n;
    insert into orders select n, 0, 'canary' || n, n from generate_series(0, 9) n;
    insert into logins select 'canary' || n from generate_series(0, 9) n;
    insert into readings select n * 3, 0, 'canary' from generate_series(0, 9) n;
    insert into journal (secret_entry) select repeat('canary' || n, 900) from generate_series(1, 200) n;
    insert into drafts (secret_entry) select secret_entry from journal;
    insert into ticks (secret_entry) select 'canary' from generate_series(1, 10)";

/// No second snapshot of these is ever asked for.
pub const NEVER_RESYNCED: [&str; 2] = ["journal", "ticks"];

/// The others that are there from the start, without those of [`chunked::TABLES`].
pub const RESYNCED: [&str; 5] = ["accounts", "orders", "logins", "readings", "drafts"];

/// Those that migrations make.
pub const LATER: [&str; 3] = ["later_0", "later_1", "later_2"];

/// Migrations also truncate, rewrite or alter these, so a backfill of one may start over.
pub const MIGRATED: [&str; 6] = ["accounts", "orders", "readings", "drafts", "parts", "stock"];

pub const RULES: &str = "
    [[rules]]
    tables = ['public.*']
    optional = true
    keep = ['id', 'version', 'story', 'name', 'account']
    omit = ['hidden_*']
    mask = [{ columns = ['secret_*'], with = 'hash' }]";

const WRITERS: usize = 3;
/// Few, so that transactions meet at the same rows.
const KEYS: usize = 40;
/// What a transaction may fail of while the others and the faults go on. Anything else is a mistake in it.
const EXPECTED_ERRORS: [&str; 8] = [
    "connect",
    "communicating",
    "the database system is",
    "deadlock",
    "duplicate key",
    "foreign key",
    "does not exist",
    "already moved to another partition",
];

pub struct Workload {
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<usize>>,
}

/// A transaction as the statements that are sent one by one, and the most milliseconds to pause before it.
type Script = fn(&mut Rng) -> (Vec<String>, usize);

impl Workload {
    pub fn start(lab: &Lab, rng: &mut Rng, migrates: bool) -> Self {
        let stopping = Arc::<AtomicBool>::default();
        let writers = [transaction as Script; WRITERS].into_iter().chain([chunked::transaction as Script; 2]);
        let scripts = writers.chain(migrates.then_some(migration as Script));
        let threads = scripts.map(|script| {
            let (cluster, database, stopping) = (lab.cluster.clone(), lab.name.clone(), stopping.clone());
            let rng = rng.split();
            thread::spawn(move || work(&cluster, &database, script, rng, &stopping))
        });
        Self { threads: threads.collect(), stopping }
    }

    /// Gives the number of transactions that ran to their end.
    #[track_caller]
    pub fn stop(mut self) -> usize {
        self.stopping.store(true, Ordering::Relaxed);
        self.threads.drain(..).map(|thread| thread.join().expect("the workload failed")).sum()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}

fn work(cluster: &Cluster, database: &str, script: Script, mut rng: Rng, stopping: &AtomicBool) -> usize {
    let (mut session, mut finished) = (None::<Session>, 0);
    while !stopping.load(Ordering::Relaxed) {
        let (statements, pause) = script(&mut rng);
        thread::sleep(Duration::from_millis(rng.below(pause) as u64));
        let result = session.take().map_or_else(|| cluster.session(database), Ok).and_then(|open| {
            // The pauses let transactions overlap, and commit in another order than they began.
            let pause = || thread::sleep(Duration::from_millis(3));
            statements.iter().try_for_each(|statement| open.query(statement).map(|_| pause()))?;
            Ok(open)
        });
        match result {
            Ok(open) => (session, finished) = (Some(open), finished + 1),
            Err(error) => {
                assert!(
                    EXPECTED_ERRORS.iter().any(|it| error.message.contains(it)),
                    "{error}\n{statements:?}"
                )
            }
        }
    }
    finished
}

fn transaction(rng: &mut Rng) -> (Vec<String>, usize) {
    let mut statements = vec![format!("begin; insert into journal (secret_entry) values ({})", secret(rng))];
    statements.extend((0..=rng.below(3)).map(|_| change(rng)));
    if rng.one_in(8) {
        statements.push(format!("savepoint regret; {}; rollback to regret", change(rng)));
    }
    statements.push(if rng.one_in(12) { "rollback" } else { "commit" }.to_owned());
    (statements, 300)
}

pub fn secret(rng: &mut Rng) -> String {
    format!(r"E'{CANARY}{}{}'", rng.below(1 << 30), rng.pick(&["", r"\t\n\\", "é😀"]))
}

fn change(rng: &mut Rng) -> String {
    let (key, other, secret) = (rng.below(KEYS), rng.below(KEYS), secret(rng));
    let update = |table: &str, set: &str| format!("update {table} set version = version + 1, {set}");
    let free = |table: &str| format!("not exists (select from {table} where id = {other})");
    let login = format!("secret_login = '{CANARY}{key}'");
    match rng.below(200) {
        0..20 => format!("insert into accounts values ({key}, 0, {secret}, {secret}) on conflict do nothing"),
        20..45 => update("accounts", &format!("secret_email = {secret}, name = 'n{other}' where id = {key}")),
        45..52 => update(
            "accounts",
            &format!("secret_story = long_text({secret}), story = long_text('kept{other}') where id = {key}"),
        ),
        52..58 => {
            let unused = "not exists (select from orders where account = accounts.id)";
            update(
                "accounts",
                &format!("id = {other} where id = {key} and {unused} and {}", free("accounts")),
            )
        }
        58..63 => format!("delete from accounts where id = {key}"),
        63..78 => format!(
            "insert into orders select {key}, 0, {secret}, id from accounts where id = {other} on conflict do nothing"
        ),
        78..88 => update("orders", &format!("secret_card = {secret} where id = {key}")),
        88..96 => format!("delete from orders where id = {key}"),
        96..106 => format!(
            "insert into logins values ('{CANARY}{key}', 0, long_text({secret})) on conflict do nothing"
        ),
        106..116 => update("logins", &format!("secret_login = {secret} where {login}")),
        116..124 => {
            format!("delete from logins where secret_login > '{CANARY}{key}' and length(secret_login) > 9")
        }
        124..136 => format!("insert into readings values ({key}, 0, {secret}) on conflict do nothing"),
        136..146 => update("readings", &format!("id = {other} where id = {key} and {}", free("readings"))),
        146..150 => format!("delete from readings where id = {key}"),
        150..175 => format!("insert into ticks (secret_entry) values ({secret}), (null)"),
        175..180 => format!("delete from ticks where id = {key} * 7"),
        180..190 => format!("insert into drafts (secret_entry) values ({secret})"),
        190..198 => fill_later_columns(&secret),
        // Large enough to be handed on in parts, and for files to commit inside it.
        _ => format!(
            "insert into journal (secret_entry) select repeat({secret} || n, 900) from generate_series(1, 90) n"
        ),
    }
}

/// Writes a row to each table that a migration has made, with a value in each column that it has by now.
fn fill_later_columns(secret: &str) -> String {
    format!(
        "do $$ declare later record; begin
           for later in select attrelid::regclass as name, string_agg(attname, ', ') as columns,
                               string_agg(quote_literal({secret}), ', ') as row
                        from pg_attribute join pg_class on oid = attrelid
                        where relname ~ '^later_' and relkind = 'r' and attnum > 1 and not attisdropped group by 1 loop
             execute format('insert into %s (%s) values (%s)', later.name, later.columns, later.row);
           end loop;
         end $$"
    )
}

/// Only what walmask follows with no help from an operator.
fn migration(rng: &mut Rng) -> (Vec<String>, usize) {
    let (table, number) = (format!("later_{}", rng.below(3)), rng.below(4));
    let statement = match rng.below(15) {
        0..3 => format!("create table if not exists {table} (id serial primary key, secret_entry text)"),
        3..5 => format!("alter table if exists {table} add if not exists secret_{number} text"),
        5 => format!("alter table if exists {table} add if not exists hidden_{number} text"),
        6 => format!(
            "alter table accounts add if not exists secret_{number} text;
             update accounts set version = version + 1, secret_{number} = {} where id % 4 = {number}",
            secret(rng)
        ),
        7 => "alter table accounts alter name type varchar(40)".to_owned(),
        8 => "truncate drafts".to_owned(),
        9 => format!(
            "create table if not exists readings_1{number} partition of readings for values from (1{number}00) to (1{number}99);
             insert into readings values (1{number}00, 0, {}) on conflict do nothing",
            secret(rng)
        ),
        10 => "vacuum full orders".to_owned(),
        11 | 12 => "vacuum full parts".to_owned(),
        // Not to `parts`. After an outage, a new column and a rewrite look like a volatile default, and call for a backfill.
        13 => format!("alter table stock add if not exists secret_{number} text"),
        _ => format!("create index if not exists by_name_{number} on accounts (name)"),
    };
    (vec![statement, fill_later_columns(&secret(rng))], 2500)
}
