//! Copies of foreign tables, through postgres_fdw and through mysql_fdw.

use std::fs;

use walmask_io::failpoint::{Point, Timer};

use super::incremental::go_by;
use super::{copied, copy};
use crate::harness::mariadb::MariaDb;
use crate::harness::{Lab, Proxy, Running, hash_sql, ops, table};

const TABLES: &str = "create table a (id int primary key, email varchar(40) not null); create table b (id int primary key);
                      insert into a values (1, 'canary-1@example.com'), (2, 'canary-2@example.com'); insert into b values (1);";

/// The lab's `a` and `b` are those of a server behind the proxy, and `a.email` is masked.
fn importing(wrapper: &str, server: &str, login: &str, schema: &str) -> Lab {
    let lab = Lab::start(&format!(
        "create extension {wrapper}; create server far foreign data wrapper {wrapper} options ({server});
         create user mapping for public server far options ({login});
         import foreign schema {schema} from server far into public"
    ));
    lab.set("source.tables", vec!["public.a", "public.b"]);
    lab.mask("a.email", "hash");
    lab
}

fn through_postgres() -> (Lab, Lab, Proxy) {
    let far = Lab::start(TABLES);
    let (proxy, role) = (Proxy::start(far.cluster.port()), format!("{}_far", far.name));
    far.sql(&format!("create role {role} login password 'far-secret'; grant select on a, b to {role}"));
    let server = format!("host '127.0.0.1', port '{}', dbname '{}'", proxy.port, far.name);
    (
        importing("postgres_fdw", &server, &format!("user '{role}', password 'far-secret'"), "public"),
        far,
        proxy,
    )
}

fn through_mysql(statements: &str) -> (Lab, MariaDb, Proxy) {
    let far = MariaDb::start();
    far.sql(&format!("{TABLES} {statements}"));
    let proxy = Proxy::start(far.port);
    let server = format!("host '127.0.0.1', port '{}', character_set 'utf8mb4'", proxy.port);
    (importing("mysql_fdw", &server, "username 'reader', password 'far-secret'", "shop"), far, proxy)
}

fn assert_reaches_every_sink_and_goes_on(lab: &Lab, write: impl Fn(&str)) {
    go_by(lab, "'public.*' = 'id'");
    let (sinks, masked) =
        (lab.all_sinks(&["a", "b"]), format!("select id, {} as email from a", hash_sql("email")));
    lab.walmask(&["check", "--copy"]).succeeded();
    copy(lab);
    write("insert into a values (-1, 'canary-late'), (3, 'canary-new')");
    assert_eq!(copied(lab, "a")["lake"], 2);

    sinks.assert_equal(&[table("a").with_rows(&masked), table("b")]);
    assert_eq!(sinks.replica.value("select count(*) from pg_foreign_server"), "0");
    lab.walmask(&["preview", "a"]).succeeded().says("Row 4");
    lab.walmask(&["audit", "--json"]).succeeded().never_says("not-sampled");
    lab.walmask(&["init", "--url", &lab.url(), "--tables", "public.a"]).succeeded().says("4 rows sampled");
    lab.assert_nowhere("canary");
    lab.assert_nowhere("far-secret");
}

fn assert_an_outage_is_transient(lab: &Lab, proxy: &Proxy) {
    proxy.refuse(true);
    lab.walmask(&["check", "--copy"]).says("error[source-unreachable]").says("a foreign server");
    lab.set("copy.retries", 1000);
    let failpoints = lab.failpoints();
    failpoints.shorten(Timer::Pace, 100);
    let hang = failpoints.arm(Point::TableRead, None, "hang");
    let running = lab.launch(&mut lab.command(&["copy"]));
    running.wait_for_log("source-unreachable");
    proxy.refuse(false);

    // It is lost again between the two tables.
    running.wait_for_log(&hang.mark);
    proxy.cut();
    assert!(lab.files().is_empty());
    drop(hang);

    running.wait().succeeded();
    assert_eq!(ops(&lab.events()), "rrr");
    lab.assert_nowhere("far-secret");
}

/// Writes to both tables in one transaction, once before and once after the first is read. Gives how many rows of each were copied.
fn rows_copied_beside_writes(lab: &Lab, write: impl Fn(&str)) -> [usize; 2] {
    let failpoints = lab.failpoints();
    let hangs = [Point::SnapshotBegun, Point::TableRead].map(|point| failpoints.arm(point, None, "hang"));
    let running = lab.launch(&mut lab.command(&["copy"]));
    for (hang, id) in hangs.into_iter().zip([10, 11]) {
        running.wait_for_log(&hang.mark);
        write(&format!("begin; insert into a values ({id}, ''); insert into b values ({id}); commit"));
    }
    running.wait().succeeded();
    [lab.events_of("a").len() - 2, lab.events_of("b").len() - 1]
}

#[test]
fn a_foreign_table_reaches_every_sink_and_is_copied_incrementally() {
    let (lab, far, _proxy) = through_postgres();
    assert_reaches_every_sink_and_goes_on(&lab, |statement| drop(far.sql(statement)));
    lab.set("state.dir", "elsewhere");
    lab.try_catch_up()
        .refused("unknown-table")
        .says("public.a is a foreign table")
        .says("`walmask copy` reads it");
}

#[test]
fn an_unreachable_foreign_server_is_waited_for() {
    let (lab, _far, proxy) = through_postgres();
    assert_an_outage_is_transient(&lab, &proxy);
}

#[test]
fn an_outage_is_waited_for_while_the_rows_of_an_increment_are_counted() {
    let (lab, _far, proxy) = through_postgres();
    go_by(&lab, "'public.*' = 'id'");
    lab.failpoints().shorten(Timer::FirstConnection, 0);
    assert_an_outage_is_transient(&lab, &proxy);
}

#[test]
fn a_silent_foreign_server_is_given_up_and_the_snapshot_with_it() {
    let (lab, far, _proxy) = through_postgres();
    lab.sql("create view v as table b");
    lab.set("source.tables", vec!["public.a", "public.v"]);
    lab.set("copy.retries", 0);
    lab.failpoints().shorten(Timer::ForeignSilence, 300);
    let holder = far.connect();
    holder.query("begin; lock a, b").unwrap();

    lab.walmask(&["copy"]).failed("stalled").says("a foreign server");
    go_by(&lab, "'public.v' = 'id'");
    lab.walmask(&["copy"]).says("error[stalled]").says("new rows of public.v");

    // These wait for the locks of the sessions that were given up.
    lab.sql("set lock_timeout = '50s'; drop view v; drop foreign table a");
}

#[test]
fn postgres_fdw_has_one_snapshot_from_its_first_read_on() {
    let (lab, far, _proxy) = through_postgres();
    assert_eq!(rows_copied_beside_writes(&lab, |statement| drop(far.sql(statement))), [1, 1]);
}

#[test]
fn what_the_foreign_server_lacks_or_denies_is_a_clear_error() {
    let (lab, far, _proxy) = through_postgres();
    far.sql("drop table b");
    lab.walmask(&["check", "--copy"])
        .refused("source-failed")
        .says("public.b: a foreign server lacks a table");
    lab.walmask(&["copy"]).failed("source-failed");
    assert!(lab.files().is_empty());

    lab.sql("drop user mapping for public server far");
    lab.walmask(&["check", "--copy"]).refused("missing-privilege").says("CREATE USER MAPPING");
}

#[test]
fn a_foreign_table_s_rows_need_not_meet_its_constraints_and_it_has_its_parent_s_rules() {
    let lab = Lab::start(
        "create extension file_fdw; create server files foreign data wrapper file_fdw; create table parent (email text)",
    );
    lab.sql(
        "create foreign table f (n int not null, m int check (m > 0)) inherits (parent)
         server files options (program 'echo can''''ary,,0', format 'csv')",
    );
    lab.set("source.tables", vec!["public.*", "public.f"]);
    lab.mask("parent.email", "hash");
    let replica = lab.add_replica("staging", "");

    copy(&lab);

    replica.assert_masked("f", &format!("{}, n, m", hash_sql("email")));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_mariadb_table_reaches_every_sink_and_is_copied_incrementally() {
    let (lab, far, _proxy) = through_mysql("");
    assert_reaches_every_sink_and_goes_on(&lab, |statement| far.sql(statement));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn an_unreachable_mariadb_is_waited_for() {
    let (lab, _far, proxy) = through_mysql("");
    assert_an_outage_is_transient(&lab, &proxy);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn mariadb_has_a_snapshot_for_each_table() {
    let (lab, far, _proxy) = through_mysql("");
    let mut rows = rows_copied_beside_writes(&lab, |statement| far.sql(statement));
    rows.sort_unstable();
    assert_eq!(rows, [1, 2]);
}

/// A copy of a large table, whose rows the proxy holds up halfway.
fn held_halfway() -> (Lab, MariaDb, Proxy, Running) {
    let (lab, far, proxy) = through_mysql(
        "insert into a select seq, 'old' from seq_3_to_60000; update a set email = 'halfway' where id = 30000",
    );
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['*']");
    lab.set("sinks.0.format", "csv");
    proxy.hold_at("halfway");
    let running = lab.launch(&mut lab.command(&["copy"]));
    proxy.wait_until_held(&running);
    (lab, far, proxy, running)
}

fn lines_of_a(lab: &Lab) -> Vec<String> {
    let texts = lab.all_files("out/public.a").into_iter().map(|file| fs::read_to_string(file).unwrap());
    texts.flat_map(|text| Vec::from_iter(text.lines().skip(1).map(str::to_owned))).collect()
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn one_mariadb_table_is_read_as_of_one_moment() {
    let (lab, far, proxy, running) = held_halfway();

    far.sql("update a set email = 'new'; delete from a where id > 50000");
    proxy.release();

    running.wait().succeeded();
    let lines = lines_of_a(&lab);
    assert!(lines.len() == 60_000 && !lines.iter().any(|line| line.ends_with("new")), "{}", lines.len());
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_mariadb_connection_that_is_lost_halfway_does_not_pass_for_the_table_s_end() {
    let (lab, _far, proxy, running) = held_halfway();

    proxy.cut();
    proxy.release();

    running.wait().succeeded().says("source-unreachable");
    assert_eq!(lines_of_a(&lab).len(), 60_000);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn mariadb_s_values_arrive_whole() {
    let (lab, _far, _proxy) = through_mysql(
        "create table c (id bigint primary key, price decimal(12, 2), at datetime(6), name varchar(9), body longtext, never date not null);
         set sql_mode = ''; insert into c values (9007199254740993, 12.50, '2024-02-29 01:02:03.000004', 'Zoë 🙂', repeat('x', 200000), '0000-00-00')",
    );
    lab.set("source.tables", vec!["public.a", "public.c"]);
    lab.set("sinks.0.format", "csv");
    lab.walmask(&["copy"]).failed("source-failed").says("make the foreign table's column text");
    lab.sql("alter foreign table c alter never type text");

    copy(&lab);

    let text =
        fs::read_to_string(&lab.all_files("out/public.c")[0]).unwrap().replace(&"x".repeat(200_000), "body");
    assert!(text.len() < 200, "{}", text.len());
    assert_eq!(
        text,
        "id,price,at,name,body,never\n9007199254740993,12.50,2024-02-29 01:02:03.000004,Zoë 🙂,body,0000-00-00\n"
    );
}
