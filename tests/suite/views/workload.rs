//! A seeded workload with migrations, a resync and kills.

use walmask_io::failpoint::Point;

use super::{Reader, lab_with_formats};
use crate::harness::{Lab, Rng, hash_sql};

const SCHEMA: &str = "
    create table orders (id int primary key, email text, notes text, n int, gone text, secret text);
    alter table orders alter notes set storage external;
    create table items (shop text, id int, n int, tags text[], primary key (shop, id));
    create table visits (email text, n int);
    alter table visits replica identity full;
    insert into orders select n, n || '@example.test', repeat(n::text, 3000), n from generate_series(1, 40) n;
    insert into items select n % 3, n, n, array[n::text] from generate_series(1, 40) n;
    insert into visits select n % 3, n % 2 from generate_series(1, 20) n;
    create sequence ids start 100";

const RULES: &str = "
    [[rules]]
    tables = ['public.*']
    keep = ['id', 'notes', 'n', 'gone', 'shop', 'tags', 'day', 'state', 'labels', 'flag']
    omit = ['secret']
    mask = [{ columns = ['email'], with = 'hash' }]
    optional = true";

/// The last of them need no backfill, so that the current rows are in files of several shapes.
const MIGRATIONS: [&str; 7] = [
    "alter table orders add state text default 'new'",
    "alter table items rename tags to labels; alter table items add tags int",
    "alter table items alter n type bigint; alter table items drop constraint items_pkey, add primary key (id)",
    "truncate visits",
    "alter table orders drop gone",
    "alter table orders add day date; update orders set day = '2024-02-29' where id % 2 = 0",
    "alter table visits add flag boolean; update visits set flag = true where n = 1",
];

fn write(lab: &Lab, rng: &mut Rng) {
    let mut statements = Vec::new();
    for _ in 0..40 {
        let (n, text) = (rng.below(3), rng.pick(&["null", "''", "'a,\"b'", "E'c\\nd'"]));
        let place = format!("order by id offset {} limit 1", rng.below(12));
        let [order, item] = ["orders", "items"].map(|table| format!("id = (select id from {table} {place})"));
        let visit = format!("ctid = (select ctid from visits where n = {n} limit 1)");
        statements.push(match rng.below(13) {
            0 | 1 => format!("insert into orders (id, email, notes) values (nextval('ids'), {text}, repeat('{n}', 3000))"),
            2 => format!("update orders set n = {n}, email = {text} where {order}"),
            3 => format!("update orders set notes = {text} where {order}"),
            4 => format!("delete from orders where {order}"),
            // Rows take the keys that others have left, again and again.
            5 | 6 => format!("update orders set id = (select min(n) from generate_series(1, 999) n where n not in (select id from orders) and n < 100) where {order}"),
            7 => format!("insert into items (shop, id, n) values ('{n}', nextval('ids'), {n})"),
            8 => format!("update items set shop = '{n}', n = n + 1 where {item}"),
            9 => format!("delete from items where {item}"),
            10 => format!("insert into visits (email, n) values ({text}, {n}), ({text}, {n})"),
            11 => format!("update visits set n = {} where {visit}", rng.below(3)),
            _ => format!("delete from visits where {visit}"),
        });
    }
    statements.chunks(8).for_each(|transaction| drop(lab.sql(&transaction.join(";"))));
}

pub fn every_kind_of_table_has_its_rows(reader: &mut Reader) {
    let lab = lab_with_formats(
        "create table whole (id int primary key, n int); alter table whole replica identity full;
         create table coded (id int not null unique, n int); alter table coded replica identity using index coded_id_key;
         create table bare (id int, n int);
         create table deferring (id int primary key deferrable, n int);
         create table swapping (id int primary key deferrable, n int); alter table swapping replica identity full;
         create table loosened (id int primary key, n int); alter table loosened replica identity full;
         create table parted (id int primary key, n int) partition by range (id);
         create table low partition of parted for values from (0) to (10);
         create table high partition of parted for values from (10) to (99); alter table high replica identity full;
         create table parent (id int primary key, n int); create table child (id int primary key, n int references parent)",
    );
    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['*']\n[[rules]]\ntables = ['public.parent']\nwhere = 'n == 1'\ncascade = true",
    );
    let tables = ["whole", "coded", "bare", "deferring", "swapping", "loosened", "parted"];
    let on_each = |statements: &str| tables.map(|table| lab.sql(&statements.replace("{}", table)));
    on_each("insert into {} values (1, 1), (2, 2), (3, 3)");
    lab.sql("insert into parent values (1, 1), (2, 2); insert into child values (1, 1), (2, 2), (3, 2)");
    lab.reconnect();
    lab.catch_up();
    reader.create_views(&lab, "json");
    on_each(
        "update {} set id = 11 where id = 1; update {} set n = 0 where id > 2; delete from {} where id = 2",
    );
    lab.sql("update parent set n = 3 - n; alter table loosened drop constraint loosened_pkey, add primary key (id) deferrable");
    // A session that ends reports its counts, which show the changes to tables without a replica identity.
    lab.reconnect();
    lab.catch_up();
    on_each("insert into {} values (4, 4), (14, 4)");
    lab.sql("update swapping set id = 7 - id where id < 5; update loosened set id = 7 - id where id < 5");
    lab.reconnect();
    lab.catch_up();

    reader.create_views(&lab, "csv");
    reader.create_views(&lab, "parquet");
    for table in tables.into_iter().filter(|it| *it != "loosened") {
        reader.assert_all_rows(table, &lab, &format!("select * from {table}"));
    }
    reader.assert_all_rows("child", &lab, "select * from child where n = 2");

    reader.assert_fails("json.loosened", "create the view again");
    reader.create_views(&lab, "json");
    reader.assert_all_rows("loosened", &lab, "select * from loosened");
}

pub fn after_migrations_a_resync_and_kills_the_views_equal_the_masked_source(reader: &mut Reader) {
    let (lab, mut rng) = (lab_with_formats(SCHEMA), Rng(23));
    lab.rules(RULES);
    lab.set("sinks.1.roll_mb", 0.01);
    lab.set("sinks.2.date_folders", true);
    let failpoints = lab.failpoints();
    lab.catch_up();

    let points = [Point::SpoolSynced, Point::FilePublished, Point::Committed, Point::SaveRenamed];
    for (round, migration) in MIGRATIONS.iter().enumerate() {
        write(&lab, &mut rng);
        lab.sql(migration);
        write(&lab, &mut rng);
        if round == 1 {
            lab.walmask(&["resync", "orders"]).succeeded();
        }
        let sink = rng.pick(&super::FORMATS);
        failpoints.arm(points[round % points.len()], Some(sink), "crash").wait_for_crash(lab.spawn());
        lab.wait_for_idle_slots();
        if round >= 2 {
            lab.catch_up();
        }
    }
    write(&lab, &mut rng);
    lab.catch_up();

    assert!(
        reader.print_views(&lab, "csv").stdout.contains("RECURSIVE"),
        "no row kept a TOAST value under a new key"
    );
    reader.create_all_views(&lab);
    let email = format!("{} as email", hash_sql("email"));
    reader.assert_all_rows("orders", &lab, &format!("select id, {email}, notes, n, state, day from orders"));
    reader.assert_all_rows("items", &lab, "select * from items");
    reader.assert_all_rows("visits", &lab, &format!("select {email}, n, flag from visits"));
}
