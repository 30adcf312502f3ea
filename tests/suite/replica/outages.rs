//! A server that takes no connections for a while is waited for, and the right one is blamed.

use super::{USERS, assert_users, users};
use crate::harness::{Lab, Options};

fn allow_connections(database: &Lab, allowed: bool) {
    let name = &database.name;
    let server = database.cluster.session("postgres").unwrap();
    server.query(&format!("alter database {name} allow_connections {allowed}")).unwrap();
    let others = format!("from pg_stat_activity where datname = '{name}' and application_name = 'walmask'");
    server.query(&format!("select pg_terminate_backend(pid) {others}")).unwrap();
}

#[test]
fn a_database_that_allows_no_connections_is_waited_for_at_either_end() {
    let lab = users();
    let replica = lab.replica("");
    let running = replica.follow();

    let ends: [(&Lab, _); 2] = [
        (&replica, "[target-unreachable]: the target of sink staging"),
        (&lab, "[source-unreachable]: cannot log in"),
    ];
    for (id, (database, complaint)) in (2..).zip(ends) {
        allow_connections(database, false);
        lab.sql(&format!("insert into users values ({id}, 'b')"));
        running.wait_for_log(complaint);
        allow_connections(database, true);
        running.wait_until("the row", || replica.sql("table users").len() == id);
    }
    running.stop().never_says("source-failed");
    assert_users(&replica);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_server_that_is_a_standby_for_a_while_is_waited_for_at_either_end() {
    let lab = Lab::alone(Options::default(), USERS);
    let replica = lab.replica_in(Lab::alone(Options::default(), ""));
    let running = replica.follow();

    for (id, database) in (1..).zip([&lab, &replica]) {
        let signal = format!("{}/standby.signal", database.value("show data_directory"));
        database.cluster.write(&signal, "").unwrap();
        let logged = running.log().len();
        database.cluster.restart().unwrap();
        running.wait_until("a try at the standby", || {
            // From Postgres 16 on, a standby is a source like any other.
            let log = running.log();
            log[logged..].contains("a standby") || id == 1 && log[logged..].contains("streaming from")
        });
        database.cluster.promote().unwrap();
        database.reconnect();
        lab.sql(&format!("insert into users values ({id})"));
        running.wait_until("the row", || replica.sql("table users").len() == id);
    }
    running.stop();
}

#[test]
fn a_target_database_that_does_not_exist_is_not_blamed_on_the_source() {
    let lab = users();
    let replica = lab.replica("");
    replica.connect_with(&replica.cluster.url("nowhere"));
    lab.try_catch_up().says("[sink-failed]: the target of sink staging").never_says("[source-");
}
