use super::{RULES, TABLES, shop, subset};
use crate::harness::subsets::assert_files_have;
use crate::harness::table;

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
    lab.rules(&RULES.replace("['*']", "['*', 'buyer']\noptional = true"));
    lab.catch_up();
    lab.sql(
        "alter table orders add buyer int; update orders set buyer = customer; alter table orders drop customer;
         update orders set note = 'secret' where buyer > 2; update items set note = 'secret' where id >= 300;
         insert into countries values (2, 'Chile')",
    );
    lab.try_catch_up()
        .failed("subset-broken")
        .says("public.orders(customer) no longer follows")
        .says("public.items");
    lab.assert_replays("countries", "id", |_| {});

    lab.sql("alter table orders add foreign key (buyer) references customers");
    lab.catch_up();
    assert_eq!([lab.replay("orders", "id").len(), lab.replay("items", "id").len()], [6, 12]);
    lab.assert_nowhere("secret");

    lab.sql("alter table orders drop buyer");
    lab.try_catch_up().failed("subset-broken").says("walmask resync public.orders");
    lab.walmask(&["resync", "orders"]).succeeded();
    lab.catch_up();
    assert_files_have(&lab, &[table("orders"), table("items")]);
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
