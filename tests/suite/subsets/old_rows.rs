//! What a replica shows while some narrowed tables are backfilled again.

use super::{RULES, SHOP, shop, subset};
use crate::harness::subsets::assert_replica_has;
use crate::harness::{Lab, Options, Replica, Running};

/// A backfill of the items waits for this transaction, and so would other tests' slots on a shared server.
const OBSTACLE: &str = "begin; delete from items where id = 611";

fn shop_alone(more: &str) -> Lab {
    let lab = Lab::alone(Options { settings: &[], hba: &[] }, &format!("{SHOP} {more}"));
    lab.rules(RULES);
    lab
}

/// Makes a change, and waits until the replica has these customers. An item's order has its customer's id for its tens.
fn change(lab: &Lab, (replica, running): (&Replica<'_>, &Running), statement: &str, customers: &str) {
    lab.sql(statement);
    let state = "select (select string_agg(id::text, ' ' order by id) from customers),
                        (select count(*) from orders where customer not in (select id from customers))
                        + (select count(*) from items where order_id < 100 and order_id / 10 not in (select id from customers))";
    running.wait_until("the customers", || {
        let row = replica.sql(state).remove(0);
        assert_eq!(row[1].as_deref(), Some("0"), "the replica shows orphans");
        row[0].as_deref() == Some(customers)
    });
}

#[test]
fn old_rows_leave_with_their_parents_through_restarts_and_a_backfill_that_starts_over() {
    for is_superuser in [true, false] {
        let lab = shop_alone("update customers set tenant = 1 where id < 5");
        let replica = lab.replica("");
        if !is_superuser {
            replica.without_superuser();
        }
        let mut running = replica.follow();
        let obstacle = lab.connect();
        obstacle.query(OBSTACLE).unwrap();
        lab.sql(
            "alter table orders rename id to number; alter table orders alter note type text using 'new'",
        );
        running.wait_for_log("public.orders is stale");
        change(&lab, (&replica, &running), "update customers set tenant = 2 where id = 1", "2 3 4");
        running.kill();
        lab.wait_for_idle_slots();
        running = lab.spawn();
        lab.walmask(&["resync", "orders"]).succeeded();
        change(&lab, (&replica, &running), "update customers set tenant = 2 where id = 2", "3 4");
        change(&lab, (&replica, &running), "update customers set id = 30 where id = 3", "4 30");
        assert_eq!(replica.value("select count(*) from items"), "6");

        obstacle.query("commit").unwrap();
        running.stop().succeeded().never_says("copying public.customers");
        lab.sql("alter table orders rename number to id");
        lab.catch_up().never_says("copying public.customers");
        subset().iter().for_each(|it| replica.assert_rows(&format!("table {}", it.name), &it.rows));
    }
}

#[test]
fn the_ancestors_of_a_table_whose_old_rows_no_delete_finds_stand_still_with_it() {
    let lab = shop("");
    let replica = lab.replica("");
    lab.catch_up();
    for migration in [
        "alter table items drop constraint items_pkey, add primary key (order_id, id)",
        "create table next (like items including all, foreign key (order_id) references orders);
         insert into next table items; drop table items; alter table next rename to items",
    ] {
        lab.sql(migration);
        lab.sql("update customers set tenant = 3 - tenant where id = 1");
        lab.catch_up().says("copying public.customers").never_says("copying public.countries");
        subset().iter().for_each(|it| replica.assert_rows(&format!("table {}", it.name), &it.rows));
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn an_old_row_that_leaves_after_the_comparison_returns_at_the_switch_if_it_has_a_new_parent() {
    let lab = shop_alone(
        "insert into orders select n, 2, (select string_agg(md5(n || ' ' || m), '') from generate_series(1, 3200) m)
         from generate_series(1000, 1059) n;
         insert into items select id, id, note from orders where id >= 1000",
    );
    let replica = lab.replica("");
    let running = replica.follow();
    let (in_source, in_target) = (lab.connect(), replica.connect());
    in_source.query(OBSTACLE).unwrap();
    lab.walmask(&["resync", "orders"]).succeeded();
    let loads = "select attrelid::regclass from pg_attribute where attname = 'customer' and attrelid::regclass::text like 'walmask.load%'";
    let load = running.wait_for("the load of the orders", || replica.values(loads).pop());
    // Its index cannot be built, so the items wait for it.
    in_target.query(&format!("begin; lock table {load} in share update exclusive mode")).unwrap();
    in_source.query("commit").unwrap();
    lab.sql("update orders set customer = 2 where id = 10");
    let lists = "select count(*) from pg_tables where tablename like 'load%differing'";
    running.wait_until("the items to be compared", || replica.value(lists) == "1");

    lab.sql("alter table items alter note set not null");
    change(&lab, (&replica, &running), "update customers set tenant = 2 where id = 1", "2");
    assert_eq!(replica.value("select count(*) from items where order_id = 10"), "0");

    in_target.query("commit").unwrap();
    running.wait_until("the switch", || replica.value("select count(*) from orders where id = 10") == "1");
    assert_replica_has(&lab, &replica, &subset());
    running.stop().succeeded();
}
