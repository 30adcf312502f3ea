use walmask_io::failpoint::Point;

use super::{TABLES, shop, subset};
use crate::harness::subsets::{assert_files_have, assert_replica_has};
use crate::harness::{Lab, Options, Writer, ops, table};

#[test]
fn descendants_follow_their_parent_in_and_out_of_every_kind_of_sink() {
    let lab = shop("");
    let sinks = lab.all_sinks(&TABLES);
    lab.catch_up();
    sinks.assert_equal(&subset());
    for change in [
        "update customers set tenant = 1 where id = 3",
        "update customers set tenant = 2 where id = 1; update items set note = 'secret' where order_id = 10",
        "update orders set customer = 2 where id = 50; update orders set customer = 6 where id = 20",
        "update customers set id = 30 where id = 3; delete from orders where id in (21, 60)",
        "insert into orders values (70, null), (71, 2), (72, 6); insert into items values (700, 70), (720, 72)",
        "delete from customers where id = 2",
        "truncate orders cascade; insert into orders values (1, 30), (2, 4)",
    ] {
        lab.sql(change);
        lab.catch_up();
        sinks.assert_equal(&subset());
    }
    assert_replica_has(&lab, &sinks.replica, &subset());
    lab.assert_nowhere("secret");
    assert_eq!(lab.values("select relname from pg_class where relreplident = 'f'"), [""; 0]);
}

#[test]
fn a_changed_key_or_a_nulled_reference_takes_no_row_out() {
    let lab = shop("");
    lab.catch_up();
    lab.sql("update customers set id = 7 where id = 1; delete from orders where id = 20");
    assert_eq!(ops(&lab.new_events()).matches('u').count(), 6);
    assert_eq!(lab.events().iter().filter(|event| ["c", "d"].contains(&event.op())).count(), 1);
    assert_files_have(&lab, &subset());
}

#[test]
fn a_row_that_was_in_the_subset_only_for_a_while_never_shows_its_later_values() {
    let lab = shop("");
    lab.catch_up();
    // The source has all of this before walmask reads the first statement, and looks for customer 3's orders.
    lab.sql("update customers set tenant = 1 where id = 3");
    lab.sql("insert into countries select generate_series(2, 50000)");
    lab.sql("update customers set tenant = 2 where id = 3");
    lab.sql(
        "update orders set note = 'secret' where customer = 3; insert into items values (1, 30, 'secret')",
    );
    lab.catch_up();
    assert_files_have(&lab, &subset()[1..]);
    lab.assert_nowhere("secret");
}

#[test]
fn a_row_enters_whole_though_its_update_lacks_a_toasted_value_and_it_is_never_at_rest() {
    let lab = shop(
        "alter table customers add visits int default 0, alter name set storage external;
         update customers set name = repeat('long', 2000)",
    );
    let replica = lab.replica("");
    let running = replica.follow();
    let writer = Writer::start(&lab, |_| "update customers set visits = visits + 1 where id = 5".to_owned());
    writer.let_commit(10);
    lab.sql("update customers set tenant = 1 where id = 5");
    running.wait_until("the items to enter", || replica.value("select count(*) from items") == "18");
    writer.stop();
    running.stop().succeeded();
    lab.catch_up();
    assert_replica_has(&lab, &replica, &subset());
}

#[test]
fn a_cycle_enters_and_leaves_whole_under_foreign_keys_that_the_target_checks() {
    let lab = Lab::start(
        "create table stores (id int primary key, region text, manager int not null);
         create table staff (id int primary key, store int not null references stores deferrable initially deferred,
                             boss int references staff deferrable initially deferred);
         alter table stores add foreign key (manager) references staff deferrable initially deferred;
         insert into stores values (1, 'north', 10), (2, 'south', 20);
         insert into staff values (10, 1, 10), (11, 1, 12), (12, 1, 11), (13, 1, 20), (20, 2, null), (21, 2, 20)",
    );
    lab.rules(&super::RULES.replace("customers", "stores").replace("tenant == 1", "region != \"south\""));
    let replica = lab.replica("");
    replica.without_superuser();
    let staff = |change: &str| {
        lab.sql(change);
        lab.catch_up();
        replica.values("select id from staff order by id").join(" ")
    };
    assert_eq!(staff(""), "10 11 12");
    assert_eq!(staff("update stores set region = 'east' where id = 2"), "10 11 12 13 20 21");
    assert_eq!(staff("update stores set region = 'south' where id = 1"), "20 21");
    assert_eq!(
        staff("insert into staff values (30, 3, 21); insert into stores values (3, 'west', 30)"),
        "20 21 30"
    );
    assert_eq!(staff("update staff set boss = 10 where id = 21"), "20");
    assert_eq!(replica.values("select id from stores"), ["2"]);
}

#[test]
fn references_join_as_postgres_does_whatever_their_spelling() {
    let lab = Lab::start(
        "create extension citext;
         create table customers (id bigint primary key, tenant int, login citext unique, code char(5) unique, rate numeric unique);
         create table uses (id int primary key, customer smallint references customers, login citext references customers (login),
                            code varchar(9) references customers (code), rate numeric(6, 2) references customers (rate));
         insert into customers values (1, 1, 'Ada', 'a', 1), (2, 2, 'Bo', 'b', 2.5), (5000000000, 2, 'Cy', 'c', 3);
         insert into uses values (1, 1, 'ADA', 'a ', 1), (2, 2, null, null, null), (3, null, 'bO', null, null),
                                 (4, null, null, 'b', null), (5, null, null, null, 2.5)",
    );
    lab.rules(super::RULES);
    lab.catch_up();
    assert_eq!(Vec::from_iter(lab.replay("uses", "id").into_keys()), ["1"]);
    lab.sql("update customers set tenant = 1");
    lab.catch_up();
    assert_eq!(lab.replay("uses", "id").len(), 5);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_large_tenant_moves_through_crashes_and_a_replica_never_shows_an_orphan() {
    let lab = shop(
        "insert into orders select n, 3, 'many' from generate_series(1000, 19999) n;
         insert into items select id, id, 'many' from orders where id >= 1000 and id % 4 = 0;
         create index on orders (customer); create index on items (order_id); analyze",
    );
    let (replica, failpoints) = (lab.add_replica("staging", ""), lab.failpoints());
    lab.catch_up();
    let orphans = "select (select count(*) from orders where customer not in (select id from customers))
                        + (select count(*) from items where order_id not in (select id from orders))";
    for (tenant, sink) in [(1, "staging"), (2, "lake")] {
        lab.sql(&format!("update customers set tenant = {tenant} where id = 3"));
        let armed = failpoints.arm(Point::Written, Some(sink), "crash after 1");
        armed.wait_for_crash(lab.spawn());
        let running = lab.launch(&mut lab.command(&["run", "--until-caught-up"]));
        while running.status().is_none() {
            assert_eq!(replica.value(orphans), "0");
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        running.wait().succeeded().never_says("copying");
        assert_files_have(&lab, &subset());
        assert_replica_has(&lab, &replica, &subset());
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_tenant_of_many_pages_enters_whole() {
    let lab = shop(
        "alter table orders alter note set storage external;
         insert into orders select n, 3, repeat('wide', 25000) from generate_series(1000, 1799) n",
    );
    lab.catch_up();
    lab.sql("update customers set tenant = 1 where id = 3");
    lab.catch_up();
    assert_eq!(lab.replay("orders", "id").len(), 809);
}

#[test]
fn a_target_that_checks_a_foreign_key_at_once_is_refused_and_the_remedy_works() {
    let lab = shop("");
    let replica = lab.replica("");
    let role = replica.without_superuser();
    replica.sql(&format!(
        "set role {role}; create table customers (id int primary key, tenant int, name text, country int);
         create table orders (id int primary key, customer int constraint own references customers, note text); reset role"
    ));
    lab.assert_refused("subset-broken").says("foreign key own of public.orders");
    replica.sql("alter table orders alter constraint own deferrable");
    lab.catch_up();
    lab.sql("update customers set tenant = 3 - tenant");
    lab.catch_up();
    replica.assert_rows("table orders", "select * from orders where customer in (3, 4)");
}

#[test]
fn rows_enter_while_some_commit_always_waits_for_a_synchronous_standby() {
    let settings = &[("synchronous_standby_names", "missing"), ("synchronous_commit", "local")];
    let lab = Lab::alone(Options { settings, hba: &[] }, super::SHOP);
    lab.rules(super::RULES);
    lab.catch_up();
    let running = lab.stream();
    let waiting = "from pg_stat_activity where wait_event = 'SyncRep'";
    std::thread::scope(|scope| {
        let mut ids = 1000..;
        let mut commit = || {
            let (session, id) = (lab.connect(), ids.next().unwrap());
            let earlier = lab.values(&format!("select pid {waiting}"));
            let insert = format!("set synchronous_commit = on; insert into orders values ({id}, 1)");
            scope.spawn(move || drop(session.query(&insert).unwrap()));
            running.wait_until("the order", || lab.replay("orders", "id").contains_key(&id.to_string()));
            earlier.iter().for_each(|it| drop(lab.sql(&format!("select pg_cancel_backend({it})"))));
        };
        // The first change to a table waits until the catalog is known to be as new.
        lab.sql("update orders set note = 'first'; update customers set name = 'first'");
        running.wait_until("the first change", || ops(&lab.events_of("customers")).contains('u'));
        commit();
        lab.sql("update customers set tenant = 1 where id = 3");
        let has_entered = (0..20).any(|_| {
            commit();
            lab.replay("items", "id").contains_key("300")
        });
        lab.sql(&format!("select pg_cancel_backend(pid) {waiting}"));
        assert!(has_entered);
    });
    running.stop();
}

#[test]
fn verify_waits_for_the_rows_that_are_still_entering() {
    let lab = shop("");
    let replica = lab.replica("");
    let running = replica.follow();
    let migration = lab.connect();
    // The items cannot be read, though the stream goes on.
    migration.query("begin; lock table items").unwrap();
    lab.sql("update customers set tenant = 1 where id = 3");
    running.wait_until("the orders to enter", || replica.value("select count(*) from orders") == "9");
    assert_eq!(replica.value("select tables -> 'subset' ? 'pending_since' from walmask.sinks"), "t");
    migration.query("commit").unwrap();
    lab.walmask(&["verify"]).succeeded();
    assert_replica_has(&lab, &replica, &subset());
}

#[test]
fn the_store_shows_no_value_and_a_lost_or_damaged_one_is_made_up_for() {
    let lab = Lab::start(
        "create table customers (login text primary key, tenant int);
         create table orders (id text primary key, customer text references customers);
         insert into customers values ('secret-ada', 1), ('secret-bo', 2);
         insert into orders values ('secret-1', 'secret-ada'), ('secret-2', 'secret-bo')",
    );
    lab.rules(super::RULES);
    let orders = [table("orders")
        .with_rows("select o.* from orders o join customers on login = customer where tenant = 1")];
    lab.catch_up();
    lab.assert_not_under("state", "secret");
    let store = lab.path("state/subset-lake.redb");
    for damage in
        [&(|| std::fs::remove_file(&store)) as &dyn Fn() -> _, &|| std::fs::write(&store, [7; 9000])]
    {
        damage().unwrap();
        lab.sql("update customers set tenant = 3 - tenant");
        lab.catch_up().says("copying public.orders");
        assert_files_have(&lab, &orders);
    }
    lab.walmask(&["teardown"]).succeeded();
    assert!(!store.exists());
}

#[test]
fn a_sink_that_keeps_its_old_rows_gets_the_deletes_that_a_backfill_finds() {
    let lab = shop("");
    lab.set("sinks.0.format", "debezium");
    lab.set("sinks.0.truncates", false);
    lab.catch_up();
    lab.walmask(&["resync", "customers"]).succeeded();
    lab.sql("update customers set tenant = 2 where id = 1");
    lab.catch_up().says("copying public.items");
    let deletes = |table| lab.events_in(table).iter().filter(|event| event.op() == "d").count();
    assert_eq!(["public.customers", "public.orders", "public.items"].map(deletes), [1, 3, 6]);
}

const REVISIONS: &str = "
    create table revisions (id int primary key, customer int references customers, body text,
                            earlier int references revisions, later int references revisions);";

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_circle_of_thousands_of_rows_enters_whole() {
    let lab = shop(&format!(
        "{REVISIONS} insert into revisions select n, 3, '', nullif(n - 1, 0), nullif(n + 1, 2501) from generate_series(1, 2500) n;
         create index on revisions (earlier); create index on revisions (later)"
    ));
    lab.catch_up();
    lab.sql("update customers set tenant = 1 where id = 3");
    lab.catch_up();
    assert_eq!(lab.replay("revisions", "id").len(), 2500);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_circle_that_is_too_large_holds_its_table_until_it_is_broken() {
    let lab = shop(&format!(
        "{REVISIONS} insert into revisions
         select n, 3, repeat('x', 1 << 20), nullif(n - 1, 0), nullif(n + 1, 71) from generate_series(1, 70) n"
    ));
    lab.catch_up();
    lab.sql("update customers set tenant = 1 where id = 3");
    lab.try_catch_up().failed("subset-broken").says("public.revisions").says("break the chain with a NULL");
    assert_files_have(&lab, &subset());

    lab.sql("update revisions set later = null where id = 35");
    lab.catch_up();
    assert_eq!(lab.replay("revisions", "id").len(), 70);
}

#[test]
fn a_key_that_a_rewrite_spells_otherwise_takes_no_row_from_a_sink_that_keeps_its_old_rows() {
    let lab = shop(
        "create table rates (rate numeric(10, 2) primary key, customer int references customers);
         insert into rates values (1.5, 1)",
    );
    lab.set("sinks.0.format", "debezium");
    lab.catch_up();
    lab.sql("alter table rates alter rate type numeric(12, 4)");
    lab.catch_up();
    assert_eq!(ops(&lab.events_in("public.rates")), "rr");
}

#[test]
fn a_truncate_event_that_a_crash_has_swallowed_is_sent_again() {
    let lab = shop("");
    let (sinks, failpoints) = (lab.all_sinks(&TABLES), lab.failpoints());
    lab.catch_up();
    lab.sql("alter table customers alter tenant type int using 3 - tenant");
    failpoints.arm(Point::Reset, Some("bus"), "crash").wait_for_crash(lab.spawn());
    lab.wait_for_idle_slots();
    lab.catch_up();
    sinks.assert_equal(&subset());
}
