//! Tables that a backfill reads in several chunks, and the writes that meet it on its way.

use super::workload::{CANARY, secret};
use crate::harness::Rng;

/// A chunk is about a quarter of a second's worth, so each of these tables takes three.
pub const ROWS_PER_SECOND: i64 = 200;
/// Half of them are in use, so that a key can change to another.
const KEYS: usize = 260;

/// `tallies` has no key, and has each row several times.
pub const TABLES: [&str; 5] = ["stock", "members", "seats", "parts", "tallies"];

struct Keyed {
    name: &'static str,
    definition: &'static str,
    key: &'static str,
    /// The key's values for the number `$n`.
    values: &'static str,
}

const KEYED: [Keyed; 4] = [
    Keyed { name: "stock", definition: "id int", key: "id", values: "$n - 100" },
    // Its order is not that of its bytes, and a cursor has to quote it.
    Keyed {
        name: "members",
        definition: r#"secret_login text collate "und-x-icu""#,
        key: "secret_login",
        values: r"(array['a', 'B', 'é', 'Z', '''', ' ', '\'])[$n % 7 + 1] || 'canary' || $n",
    },
    // Its key's columns are in another order than the table's, and a chunk ends among equal first ones.
    Keyed {
        name: "seats",
        definition: "id int, secret_hall text",
        key: "secret_hall, id",
        values: "'canary' || $n % 5, $n / 5",
    },
    // Migrations rewrite it.
    Keyed { name: "parts", definition: "id int", key: "id", values: "$n" },
];

/// Most rows have TOAST values, which an update that leaves them alone does not send.
pub fn schema() -> String {
    let keyed = KEYED.map(|Keyed { name, definition, key, values }| {
        let values = values.replace("$n", "n");
        format!(
            "create table {name} ({definition}, version int default 0, secret_note text, secret_story text,
                                  story text, primary key ({key}));
             alter table {name} alter secret_story set storage external, alter story set storage external;
             insert into {name} ({key}, secret_story, story)
             select {values}, repeat('{CANARY}' || n, n % 3 * 300), repeat('kept' || n, (n % 8 = 0)::int * 500)
             from generate_series(0, {KEYS} - 1, 2) n;"
        )
    });
    format!(
        "{}
         create table tallies (id int, version int default 0, secret_story text);
         alter table tallies replica identity full, alter secret_story set storage external;
         insert into tallies select n % 10, 0, nullif(repeat('{CANARY}', n % 3 * 200), '')
         from generate_series(1, {KEYS} / 2) n;",
        keyed.concat()
    )
}

pub fn transaction(rng: &mut Rng) -> (Vec<String>, usize) {
    let mut statements = vec!["begin".to_owned()];
    statements.extend((0..=rng.below(3)).map(|_| if rng.one_in(5) { tally(rng) } else { change(rng) }));
    // It is open as one chunk is read, and commits before the next.
    if rng.one_in(16) {
        statements.push("select pg_sleep(0.3)".to_owned());
    }
    statements.push(if rng.one_in(12) { "rollback" } else { "commit" }.to_owned());
    (statements, 120)
}

fn change(rng: &mut Rng) -> String {
    let Keyed { name, key, values, .. } = &KEYED[rng.below(KEYED.len())];
    let [one, two, three] = [(); 3].map(|()| values.replace("$n", &rng.below(KEYS).to_string()));
    let secret = secret(rng);
    let update = |set: &str, condition: &str| {
        format!("update {name} set version = version + 1, {set} where {condition}")
    };
    let any = format!("({key}) in (({one}), ({two}), ({three}))");
    let move_row = |from: &str, to: &str| {
        let is_free = format!("not exists (select from {name} where ({key}) = ({to}))");
        update(&format!("({key}) = row({to})"), &format!("({key}) = ({from}) and {is_free}"))
    };
    match rng.below(10) {
        0 => format!(
            "insert into {name} ({key}, secret_story) values ({one}, repeat({secret}, 300)) on conflict do nothing"
        ),
        1 => format!("delete from {name} where ({key}) = ({one})"),
        2..4 => update(&format!("secret_note = {secret}"), &any),
        4 => update(&format!("secret_story = repeat({secret}, 300)"), &any),
        // A row may move twice, and another may take its place.
        _ => [move_row(&one, &two), move_row(&two, &three), move_row(&three, &one)].join("; "),
    }
}

/// A change to some of several equal rows must reach just as many in a sink.
fn tally(rng: &mut Rng) -> String {
    let (id, other, length) = (rng.below(10), rng.below(10), rng.below(3) * 200);
    let some = format!("ctid = any (array(select ctid from tallies where id = {id} limit 2))");
    match rng.below(3) {
        0 => format!(
            "insert into tallies select {id}, 0, nullif(repeat('{CANARY}', {length}), '') from generate_series(1, 2)"
        ),
        1 => format!("delete from tallies where {some}"),
        _ => format!("update tallies set version = version + 1, id = {other} where {some}"),
    }
}
