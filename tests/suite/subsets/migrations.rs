use super::{RULES, TABLES, shop, subset};
use crate::harness::subsets::{assert_files_have, assert_replica_has};
use crate::harness::{ops, table};

#[test]
fn a_subset_follows_migrations_by_itself_and_none_widens_it() {
    let lab = shop(
        "create table notes (id int primary key, item int); insert into notes values (1, 100), (2, 300)",
    );
    let sinks = lab.all_sinks(&[&TABLES[..], &["notes"]].concat());
    lab.catch_up();
    let notes = "select * from notes where item in (select i.id from items i join orders o on o.id = order_id
                                                    join customers c on c.id = customer where tenant = 1)";
    let mut expected = subset();
    expected.push(table("notes").with_rows(notes));
    for migration in [
        "alter table notes add foreign key (item) references items",
        "alter table orders drop constraint orders_customer_fkey; update orders set note = 'secret' where customer = 5",
        "alter table customers alter tenant type bigint using 3 - tenant",
        "alter table orders add foreign key (customer) references customers; update customers set tenant = 1 where id = 1",
        "alter table items alter id type bigint; alter table orders alter customer type bigint",
    ] {
        lab.sql(migration);
        lab.catch_up();
        sinks.assert_equal(&expected);
    }
    lab.assert_nowhere("secret");
}

#[test]
fn a_table_that_loses_its_reference_is_held_with_its_descendants_until_one_is_back() {
    let lab = shop("");
    lab.rules(&RULES.replace("['*']", "['*', 'buyer', 'customer', 'referrer']\noptional = true"));
    lab.catch_up();
    lab.sql(
        "alter table orders add buyer int; update orders set buyer = customer; alter table orders drop customer;
         alter table orders add referrer int references customers;
         update orders set note = 'secret' where buyer > 2; update items set note = 'secret' where id >= 300;
         insert into countries values (2, 'Chile')",
    );
    lab.try_catch_up()
        .failed("subset-broken")
        .says("public.orders(customer) no longer follows")
        .says("public.items");
    lab.assert_replays("countries", "id", |_| {});

    lab.sql("alter table orders rename buyer to customer; alter table orders add foreign key (customer) references customers");
    lab.catch_up();
    assert_eq!([lab.replay("orders", "id").len(), lab.replay("items", "id").len()], [6, 12]);
    lab.assert_nowhere("secret");

    lab.sql("alter table orders drop customer");
    lab.try_catch_up().failed("subset-broken").says("walmask resync public.orders");
    lab.walmask(&["resync", "orders"]).succeeded();
    lab.catch_up();
    assert_files_have(&lab, &[table("orders"), table("items")]);
}

#[test]
fn no_other_column_or_table_lets_rows_out_that_a_reference_held_back() {
    let lab = shop(
        "alter table orders add referrer int references customers;
         create table logs (id int primary key, customer int, note text) partition by range (id);
         create table logs_1 partition of logs for values from (0) to (10);
         alter table logs add constraint own foreign key (customer) references customers;
         insert into logs values (1, 1, 'log'), (2, 3, 'secret'); update orders set note = 'secret' where customer > 2",
    );
    lab.rules(
        &RULES.replace("['*']", "['*', 'id', 'note', 'customer', 'former', 'referrer']\noptional = true"),
    );
    lab.catch_up();
    for migration in [
        "alter table orders drop constraint orders_customer_fkey",
        "alter table orders rename customer to former; alter table orders add customer int",
        "alter table orders drop customer; alter table orders rename former to customer",
        "create table next (like orders including all); insert into next table orders",
        "alter table logs detach partition logs_1; alter table logs_1 drop constraint own",
        "alter table orders rename to old_orders; alter table next rename to orders",
    ] {
        lab.sql(&format!("{migration}; update orders set note = note"));
        if migration.starts_with("create") {
            // It has a record of its own by the time that it takes the name.
            lab.sql("alter table next add foreign key (referrer) references customers; update next set note = 'next'");
        } else if migration.contains("old_orders") {
            lab.sql("update orders set note = 'secret' where customer > 2");
        }
        lab.try_catch_up();
        lab.assert_nowhere("secret");
    }
    assert_eq!([lab.replay("orders", "id").len(), lab.replay("logs_1", "id").len()], [6, 1]);
}

#[test]
fn a_table_that_inherits_follows_its_ancestors_references() {
    let lab = shop(
        "create table old_orders (primary key (id)) inherits (orders);
         insert into old_orders values (1, 1, 'old'), (2, 3, 'secret');
         create table notes (id int primary key, order_id int)",
    );
    lab.catch_up();
    lab.sql("insert into old_orders values (3, 7, 'early'), (4, 4, 'secret')");
    lab.sql("insert into customers values (7, 1)");
    lab.catch_up();
    assert_eq!(Vec::from_iter(lab.replay("old_orders", "id").into_keys()), ["1", "3"]);
    lab.assert_nowhere("secret");

    let reference = "[[references]]\nfrom = 'public.notes(order_id)'\nto = 'public.orders(id)'";
    lab.rules(&format!("{RULES}{reference}"));
    lab.assert_refused("bad-reference").says("from which public.old_orders inherits");
    lab.rules(&format!("{RULES}{}", reference.replace(".orders", ".old_orders")));
    lab.catch_up();
}

#[test]
fn a_dropped_foreign_key_passes_to_a_later_heir_and_holds_its_table_once_its_parent_is_in_doubt() {
    for migration in [
        "create table late_customers (primary key (id)) inherits (customers)",
        "alter table customers rename id to former; alter table customers add id int; update customers set id = 7 - former",
        "create table next (like customers, primary key (id, tenant)) partition by list (tenant);
         create table next_all partition of next default; insert into next table customers;
         drop table customers; alter table next rename to customers",
        "create table people (id int primary key); insert into people select id from customers;
         alter table orders add foreign key (customer) references people",
    ] {
        let lab = shop("update orders set note = 'secret' where customer > 2");
        lab.rules(
            &RULES.replace("['*']", "['*', 'id', 'former', 'customer', 'order_id', 'note']\noptional = true"),
        );
        lab.catch_up();
        lab.sql(
            "alter table items drop constraint items_order_id_fkey; alter table orders drop constraint orders_customer_fkey;
             create table late_items (primary key (id)) inherits (items);
             insert into late_items values (1, 10, 'late'), (2, 30, 'secret')",
        );
        lab.catch_up();
        assert_eq!(lab.replay("late_items", "id").len(), 1);
        lab.sql(migration);
        lab.sql(
            "create table bills (id int primary key, order_id int references orders, note text);
             create table late_orders (primary key (id)) inherits (orders);
             insert into bills values (1, 30, 'secret'); insert into late_orders values (1, 3, 'secret')",
        );
        lab.try_catch_up().failed("subset-broken").says("walmask resync public.orders");
        lab.assert_nowhere("secret");
        lab.walmask(&["resync", "orders"]).succeeded();
        lab.try_catch_up();
        assert_eq!(["orders", "bills"].map(|it| lab.replay(it, "id").len()), [18, 1], "{migration}");
    }
}

#[test]
fn a_table_waits_while_its_foreign_key_leads_to_a_parent_that_was_swapped_out() {
    let lab = shop("");
    lab.rules(&RULES.replace("['*']", "['*', 'id', 'customer', 'note']\noptional = true"));
    lab.catch_up();
    lab.sql(
        "create table next (like orders including all, foreign key (customer) references customers);
         insert into next table orders; alter table orders rename to old_orders; alter table next rename to orders",
    );
    lab.try_catch_up().failed("subset-broken").says("public.items(order_id) no longer follows public.orders");
    lab.sql(
        "alter table items drop constraint items_order_id_fkey, add foreign key (order_id) references orders;
         insert into orders values (1, 1); insert into items values (1, 1)",
    );
    lab.catch_up();
    assert_files_have(&lab, &subset());
}

#[test]
fn an_heir_is_held_when_its_ancestors_column_comes_to_refer_to_another_table() {
    let lab = shop(
        "create table old_orders (primary key (id)) inherits (orders); create table people (id int primary key)",
    );
    lab.catch_up();
    lab.sql(
        "insert into people select id from customers;
         alter table orders drop constraint orders_customer_fkey, add foreign key (customer) references people;
         insert into old_orders values (1, 1, 'secret')",
    );
    lab.try_catch_up().failed("subset-broken").says("public.old_orders(customer) no longer follows");
    lab.assert_nowhere("secret");
}

#[test]
fn two_tables_that_lose_their_references_and_refer_to_each_other_are_resynced_in_turn() {
    let lab = shop("");
    lab.sql(
        "create table bills (id int primary key, customer int references customers, order_id int references orders);
         alter table orders add bill int references bills; insert into bills values (1, 3, 30)",
    );
    lab.catch_up();
    lab.sql("alter table orders drop customer; alter table bills drop customer");
    for table in ["orders", "bills"] {
        lab.try_catch_up();
        lab.try_catch_up().failed("subset-broken").says(&format!("walmask resync public.{table}"));
        lab.walmask(&["resync", table]).succeeded();
    }
    lab.catch_up();
    assert_eq!(["orders", "bills"].map(|it| lab.replay(it, "id").len()), [18, 1]);
}

#[test]
fn a_resync_does_not_free_a_table_that_has_come_to_refer_to_a_held_one() {
    let lab = shop(
        "create table notes (id int primary key, customer int references customers, order_id int, note text)",
    );
    lab.catch_up();
    lab.sql(
        "alter table orders drop customer; alter table notes add foreign key (order_id) references orders;
         insert into notes values (1, 1, 30, 'secret')",
    );
    lab.try_catch_up().failed("subset-broken");
    lab.walmask(&["resync", "notes"]).succeeded();
    lab.try_catch_up().says("public.notes refers to public.orders");
    lab.assert_nowhere("secret");
}

#[test]
fn a_key_that_only_a_partition_keeps_unique_is_refused() {
    let lab = shop(
        "create table bills (id int, year int, customer int references customers, primary key (id, year))
             partition by list (year);
         create table bills_1 partition of bills (unique (id)) for values in (1);
         create table bills_2 partition of bills for values in (2);
         create table lines (id int primary key, bill int constraint own references bills_1 (id), year int);
         insert into bills values (1, 1, 3), (1, 2, 1); insert into lines values (1, 1, 1)",
    );
    lab.assert_refused("subset-broken").says("unique only within one partition of public.bills");
    lab.sql("alter table lines drop constraint own, add foreign key (bill, year) references bills");
    lab.catch_up();
    assert_eq!([lab.events_of("bills").len(), lab.events_of("lines").len()], [1, 0]);
}

#[test]
fn rows_that_were_loaded_before_their_parents_enter_though_the_foreign_key_is_back() {
    let lab = shop("");
    lab.catch_up();
    for step in [
        "alter table orders drop constraint orders_customer_fkey",
        "insert into orders values (70, 7, 'early')",
        "insert into customers values (7, 1)",
        "alter table orders add foreign key (customer) references customers",
    ] {
        lab.sql(step);
    }
    lab.catch_up();
    assert_files_have(&lab, &subset());
}

#[test]
fn the_deletes_of_descendants_fit_their_table_on_either_side_of_a_migration() {
    let lab = shop("");
    lab.rules(&RULES.replace("['*']", "['*', 'size', 'colour']\noptional = true"));
    let sinks = lab.all_sinks(&TABLES);
    lab.catch_up();
    let running = lab.stream();
    lab.sql("update items set note = 'before' where id = 100");
    running.wait_until("the update", || lab.events_of("items").iter().any(|it| it.op() == "u"));
    lab.sql("alter table items add size int; update customers set tenant = 1 where id = 3");
    running.wait_until("the items to enter", || lab.replay("items", "id").contains_key("300"));
    lab.sql("update customers set tenant = 2 where id = 1");
    running.wait_until("the items to leave", || !lab.replay("items", "id").contains_key("100"));
    running.stop();
    lab.catch_up().never_says("copying");
    assert_replica_has(&lab, &sinks.replica, &subset());

    lab.sql("update customers set tenant = 2 where id = 2");
    lab.sql("update items set note = 'before' where id = 300");
    lab.sql("alter table items add colour text, drop note");
    lab.catch_up();
    assert_replica_has(&lab, &sinks.replica, &subset());
    assert_eq!(Vec::from_iter(lab.replay("orders", "id").into_keys()), ["30", "31", "32"]);
}

#[test]
fn descendants_wait_for_a_parent_whose_mask_fails_and_return_with_it() {
    let lab = shop("");
    lab.plugin("faulty", "faulty");
    lab.mask("customers.name", "faulty.fail");
    lab.catch_up();
    let running = lab.stream();
    // A row outside the subset is never masked.
    lab.sql("update customers set name = 'poison' where id = 6; insert into orders values (1, 1)");
    running.wait_until("the order", || lab.replay("orders", "id").contains_key("1"));
    assert!(!running.log().contains("suspended"));
    lab.sql("update customers set name = 'poison' where id = 2");
    running.wait_for_log("public.items is suspended");
    lab.sql(
        "update customers set tenant = 2 where id = 2; update items set note = 'secret' where order_id = 20",
    );
    running.wait_until("the items to return", || lab.replay("items", "id").len() == 6);
    running.stop();
    lab.catch_up();
    assert_files_have(&lab, &subset()[2..]);
    lab.assert_nowhere("secret");
}

#[test]
fn another_where_takes_one_resync_of_its_table() {
    let lab = shop("");
    lab.catch_up();
    lab.rules(&RULES.replace("== 1", "== 2"));
    lab.assert_refused("rules-changed").never_says("subset-broken");
    lab.walmask(&["resync", "customers"]).succeeded();
    lab.catch_up().never_says("copying public.countries");
    assert_eq!(Vec::from_iter(lab.replay("orders", "id").into_keys()), ["30", "31", "32", "40", "41", "42"]);

    lab.rules(&RULES.replace("where = 'tenant == 1'\ncascade = true", ""));
    lab.assert_refused("rules-changed");
    lab.walmask(&["resync", "customers"]).succeeded();
    lab.catch_up();
    assert_files_have(&lab, &TABLES.map(table));
    assert!(!lab.path("state/subset-lake.redb").exists());
}

#[test]
fn a_table_that_cannot_be_narrowed_is_refused_and_each_remedy_works() {
    let lab =
        shop("create table visits (customer int references customers); insert into visits values (1), (3)");
    lab.assert_refused("subset-broken").says("public.visits is in a subset, but has no key");
    lab.sql("alter table visits add id serial primary key");
    lab.set("source.except", vec!["public.orders"]);
    lab.assert_refused("subset-broken").says("public.items refers to public.orders");
    lab.walmask(&["run", "--shard", "0/2"]).refused("subset-broken");
    lab.rules(&format!("{RULES}[[rules]]\ntables = ['public.items']\nomit = ['*']"));
    lab.set("source.snapshot", "never");
    lab.catch_up();
    assert_eq!([lab.events_of("visits").len(), lab.events_of("items").len()], [1, 0]);
}

#[test]
fn no_change_is_judged_by_parents_that_a_migration_has_moved() {
    for (setup, migration) in [
        ("", "alter table customers alter tenant type bigint using 3 - tenant"),
        ("", "alter table orders alter customer type int using 7 - customer"),
        (
            "alter table customers add next int; update customers set next = 3 - tenant",
            "alter table customers drop tenant; alter table customers rename next to tenant",
        ),
    ] {
        let lab = shop(setup);
        lab.rules(&format!("{RULES}[[rules]]\ntables = ['public.orders']\nomit = ['customer']"));
        lab.set("source.rescan_seconds", 3600);
        let running = lab.stream();
        lab.sql("update items set note = 'first' where id = 100");
        running.wait_until("the first change", || ops(&lab.events_of("items")).ends_with('u'));

        lab.sql(migration);
        lab.sql("update items set note = 'secret' where id = 100");

        running.wait_until("the other tenant's items", || {
            let items = lab.replay("items", "id");
            items.len() == 12 && !items.contains_key("100")
        });
        running.stop().succeeded();
        lab.assert_nowhere("secret");
    }
}

#[test]
fn a_parent_s_truncated_partition_or_a_swapped_type_column_lets_nothing_out() {
    for migration in [
        "truncate people_1; insert into people values (1, 2)",
        "alter table notes drop kind; alter table notes rename next to kind",
    ] {
        let lab = shop(
            "create table people (id int primary key, tenant int) partition by range (id);
             create table people_1 partition of people default;
             create table notes (id int primary key, owner int, kind text, next text);
             create table replies (id int primary key, note int references notes, body text);
             insert into people values (1, 1), (3, 1); update customers set tenant = 2 where id = 1;
             insert into notes values (1, 1, 'people', 'customers'), (3, 3, 'people', 'people');
             insert into replies values (1, 1, 'reply')",
        );
        let reference = |table| {
            format!(
                "[[references]]\nfrom = 'public.notes(owner)'\nto = 'public.{table}(id)'\nwhen = \"kind == '{table}'\"\n"
            )
        };
        lab.rules(&format!(
            "{RULES}[[rules]]\ntables = ['public.people']\nwhere = 'tenant == 1'\ncascade = true
             [[rules]]\ntables = ['public.notes']\nomit = ['kind', 'next']\noptional = true\n{}{}",
            reference("people"),
            reference("customers")
        ));
        lab.set("source.rescan_seconds", 3600);
        let running = lab.stream();
        lab.sql("update replies set body = 'first'; update people set tenant = 1");
        running.wait_until("the first change", || ops(&lab.events_of("replies")).ends_with('u'));

        lab.sql(migration);
        lab.sql("update replies set body = 'secret'");

        running.wait_until("the reply to leave", || lab.replay("replies", "id").is_empty());
        running.stop().succeeded();
        lab.assert_nowhere("secret");
    }
}
