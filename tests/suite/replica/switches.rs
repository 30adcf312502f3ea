//! A backfill's rows take the place of the old ones without disturbing what is attached to their table.

use super::{USERS, after_each, assert_users, assert_violates, resync, under_both_roles, users};
use crate::harness::{Lab, Replica};

const SHOP: &str = "create table customers (id int primary key, name text);
    create table orders (id int primary key, customer int references customers ACTION)";
const SALES: &str =
    "insert into customers values (1, 'a'), (2, 'b'), (3, 'c'); insert into orders values (1, 1), (2, 2)";

/// The transaction that wrote each row.
fn writers(replica: &Replica<'_>, table: &str) -> Vec<String> {
    replica.values(&format!("select xmin from {table} order by id"))
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_resync_changes_only_the_rows_that_differ_in_the_named_table() {
    for action in ["", "on delete cascade on update cascade", "on delete restrict", "on delete set null"] {
        let schema = SHOP.replace("ACTION", action);
        for (is_superuser, is_created) in [(true, true), (false, true), (false, false)] {
            eprintln!("{action}; superuser: {is_superuser}; created by walmask: {is_created}");
            let lab = Lab::start(&format!("{schema}; {SALES}"));
            let replica = lab.replica("");
            let role = if is_superuser { "none".to_owned() } else { replica.without_superuser() };
            if !is_created {
                replica.sql(&format!("set role {role}; {schema}"));
            }
            lab.catch_up();
            replica.sql(
                "update customers set name = 'spoilt' where id = 1; delete from customers where id = 3;
                 insert into customers values (4, 'stray')",
            );
            let (customers, orders) = (writers(&replica, "customers"), writers(&replica, "orders"));

            resync(&lab, "customers");
            lab.catch_up().says("copying public.customers").never_says("copying public.orders");
            replica.assert_equal("customers");
            replica.assert_equal("orders");
            assert_eq!(
                (&writers(&replica, "customers")[1], writers(&replica, "orders")),
                (&customers[1], orders)
            );
            assert_violates(&replica, "insert into orders values (9, 99)", "orders_customer_fkey");
        }
    }
}

#[test]
fn both_ends_of_a_foreign_key_switch_together_when_their_mask_changes() {
    let schema = SHOP.replace("ACTION", "on delete cascade");
    for is_created in [true, false] {
        let lab = Lab::start(&format!("{schema}; {SALES}"));
        let replica = lab.replica("");
        let role = replica.without_superuser();
        if !is_created {
            replica.sql(&format!("set role {role}; {schema}"));
        }
        lab.catch_up();
        lab.mask_with("customers.id", "with = 'fpe', label = 'customer'");
        lab.mask_with("orders.customer", "with = 'fpe', label = 'customer'");
        lab.sql("insert into customers values (1234567, 'd'); insert into orders values (3, 1234567)");
        lab.walmask(&["resync", "--all"]).succeeded();
        lab.catch_up();

        let joined = "select orders.id, name from customers left join orders on customer = customers.id";
        replica.assert_rows(joined, joined);
        assert!(replica.sql("select from customers where id = 1234567").is_empty());
        assert_violates(&replica, "insert into orders values (9, -99)", "orders_customer_fkey");
    }
}

#[test]
fn a_table_whose_key_gets_a_new_mask_does_not_stop_the_tables_below_it() {
    let lines = "create table lines (id int primary key, sale int references orders)";
    let lab = Lab::start(&format!("{}; {lines}; {SALES}", SHOP.replace("ACTION", "")));
    let replica = lab.replica("");
    replica.without_superuser();
    lab.catch_up();
    lab.mask_with("customers.id", "with = 'fpe', label = 'customer'");
    lab.mask_with("orders.customer", "with = 'fpe', label = 'customer'");
    lab.sql(
        "insert into customers values (1234567, 'd'); insert into orders values (3, 1234567); insert into lines values (1, 3)",
    );
    lab.walmask(&["resync", "customers", "orders"]).succeeded();
    lab.catch_up().never_says("target-rejected").never_says("copying public.lines");

    let joined = "select lines.id, name from lines join orders on sale = orders.id join customers on customer = customers.id";
    replica.assert_rows(joined, joined);
    assert_eq!(replica.value("select count(*) from pg_constraint where contype = 'f' and convalidated"), "2");
}

#[test]
fn a_table_that_is_made_anew_keeps_its_grants_comments_foreign_keys_and_sequence() {
    let schema = SHOP.replace("ACTION", "").replacen("id int", "id serial", 1);
    under_both_roles(&format!("{schema}; {SALES}"), |lab, replica| {
        lab.catch_up();
        replica.sql(
            "grant select, update (name) on customers to public; grant usage on customers_id_seq to public;
             comment on table customers is 'theirs'; comment on column customers.name is 'it''s masked';
             alter table customers set (fillfactor = 70); select setval('customers_id_seq', 50)",
        );
        let belongings = "
            select relname, relowner, relacl, reloptions, obj_description(oid), col_description(oid, 2),
                   (select attacl from pg_attribute where attrelid = oid and attname = 'name')
            from pg_class where relname in ('customers', 'customers_id_seq', 'customers_pkey') order by 1";
        let before = replica.sql(belongings);
        lab.sql("create index by_name on customers (name)");

        resync(lab, "customers");
        lab.catch_up().never_says("target-left-out");
        replica.assert_equal("customers");
        assert_eq!(replica.value("select to_regclass('by_name')"), "by_name");
        assert_eq!(replica.sql(belongings), before);
        assert_eq!(replica.value("select nextval('customers_id_seq')"), "51");
        assert_violates(replica, "insert into orders values (9, 99)", "orders_customer_fkey");
    });
}

#[test]
fn a_table_is_made_anew_once_its_reader_has_finished_and_the_stream_flows_meanwhile() {
    let lab = users();
    lab.sql("create table notes (id int primary key)");
    let replica = lab.replica("");
    lab.catch_up();
    let reader = replica.connect();
    reader.query("begin; lock users in access share mode").unwrap();
    lab.sql("create index by_email on users (email)");
    resync(&lab, "users");

    let running = lab.spawn();
    running.wait_for_log("the new rows of public.users wait for its readers");
    lab.sql("insert into users values (2, 'b'); insert into notes values (1)");
    running.wait_until("the note", || !replica.sql("table notes").is_empty());
    assert_users(&replica);

    reader.query("commit").unwrap();
    running.wait_until("the index", || {
        !replica.sql("select from pg_class where relname = 'by_email'").is_empty()
    });
    running.stop();
    assert_users(&replica);
}

#[test]
fn a_new_table_gets_the_default_privileges_of_its_own_schema_and_leaves_nothing_behind() {
    let lab = users();
    let replica = lab.replica(
        "create schema walmask; alter default privileges in schema walmask grant delete on tables to public;
         alter default privileges in schema public grant select on tables to public; create table usual ()",
    );
    lab.catch_up();

    let settings = |table| {
        replica.sql(&format!(
            "select array(select unnest(relacl)::text order by 1), reloptions, relreplident, obj_description(oid)
             from pg_class where relname = '{table}'"
        ))
    };
    assert_eq!(settings("users"), settings("usual"));
    assert_eq!(replica.values("select tablename from pg_tables where schemaname = 'walmask'"), ["sinks"]);
}

#[test]
fn a_resync_clears_a_column_that_has_come_to_be_omitted_in_someone_else_s_table() {
    let lab = Lab::start(&format!("{USERS}; insert into users values (1, 'canary')"));
    let replica = lab.replica(USERS);
    lab.catch_up();
    lab.rules("[[rules]]\ntables = ['public.users']\nkeep = ['id']\nomit = ['email']");
    resync(&lab, "users");
    after_each(&lab, &[], || replica.assert_masked("users", "id, null"));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn hundreds_of_tables_are_loaded_in_bounded_transactions_and_all_are_remembered() {
    const TABLES: usize = 260;
    let lab = Lab::start("");
    for n in 0..TABLES {
        lab.sql(&format!("create table t{n} (id int primary key); insert into t{n} values ({n})"));
    }
    let replica = lab.replica("");
    lab.catch_up();
    let transactions =
        "select count(*), count(distinct xmin::text) > 2 from pg_class where relname ~ '^t[0-9]+$'";
    assert_eq!(replica.sql(transactions), [[Some(TABLES.to_string()), Some("t".to_owned())]]);

    replica.sql("delete from t7");
    resync(&lab, "t7");
    assert_eq!(lab.catch_up().stderr.matches("copying ").count(), 1);
    lab.sql("update t7 set id = -7; update t259 set id = 0");
    lab.catch_up().never_says("copying ");
    replica.assert_equal("t7");
    replica.assert_equal("t259");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn hundreds_of_tables_that_refer_to_one_are_resynced_in_bounded_transactions() {
    const TABLES: usize = 210;
    let each = |statement: &str| {
        format!("do $$ begin for n in 1..{TABLES} loop execute format('{statement}', n); end loop; end $$;")
    };
    let schema = format!(
        "create table zones (id int primary key); create table tenants (id int primary key); insert into tenants values (1); {}",
        each(
            "create table t%1$s (id int primary key, tenant int references tenants); insert into t%1$s values (1, 1)"
        )
    );
    under_both_roles(&schema, |lab, replica| {
        lab.catch_up();
        // Neither end can be mended alone while the keys fire.
        replica.sql(&format!("insert into tenants values (2); {}", each("update t%s set tenant = 2")));
        replica.sql("delete from tenants where id = 1");
        lab.walmask(&["resync", "--all"]).succeeded();
        if replica.value(
            "select rolsuper from pg_roles join pg_tables on rolname = tableowner and tablename = 'zones'",
        ) == "f"
        {
            // The keys must go first, which waits for this reader. Another table does not.
            let reader = replica.connect();
            reader.query("begin; lock tenants in access share mode").unwrap();
            let running = lab.spawn();
            running.wait_for_log("211 tables that foreign keys join wait for their readers");
            replica.sql("insert into zones values (1)");
            resync(lab, "zones");
            running.wait_until("the zones", || replica.sql("table zones").is_empty());
            running.stop();
        }
        lab.catch_up().never_says("target-left-out");

        let all = (1..=TABLES).map(|n| format!("select xmin::text, tenant from t{n}")).collect::<Vec<_>>();
        let summary = format!(
            "select count(distinct xmin) > 2 and max(tenant) = 1 from ({}) rows",
            all.join(" union all ")
        );
        assert_eq!(replica.value(&summary), "t");
        replica.assert_equal("tenants");
        let keys = replica.value("select count(*) from pg_constraint where contype = 'f' and convalidated");
        assert_eq!(keys, TABLES.to_string());
    });
}

#[test]
fn a_table_that_is_made_anew_names_the_foreign_key_that_it_loses() {
    let lab = users();
    let replica = lab.replica("create table people (id int primary key); insert into people values (1)");
    lab.catch_up();
    replica.sql("alter table users add constraint by_hand foreign key (id) references people");
    lab.sql("create index by_email on users (email)");
    resync(&lab, "users");

    let outcome = lab.catch_up().says("is made anew without its foreign key");
    let statement = &outcome.stderr[outcome.stderr.find("ALTER TABLE").unwrap()..];
    replica.sql(statement.split(';').next().unwrap());
    assert_violates(&replica, "insert into users values (2, 'b')", "by_hand");
}

#[test]
fn a_table_that_the_target_publishes_without_naming_it_is_changed_in_place() {
    for scope in ["all tables", "tables in schema public"] {
        let lab = users();
        if scope != "all tables" && lab.value("select to_regclass('pg_publication_namespace') is null") == "t"
        {
            continue;
        }
        let replica = lab.replica(&format!("create publication onward for {scope}"));
        lab.catch_up();
        let identity = || replica.value("select 'users'::regclass::oid");
        let before = identity();
        lab.sql("create index by_email on users (email)");
        resync(&lab, "users");

        lab.catch_up().says("place in publication onward");
        assert_eq!(identity(), before);
    }
}

#[test]
fn a_checkpoint_that_was_stored_in_two_rows_opens_whole() {
    // Format 2 of `walmask.sinks`, as it was first written. Never change these.
    const FIRST: &str = r#"{"marks": {"public.users": {"copy": 1, "copied_at": null}}, "placements": {}}"#;
    const RECENT: &str = r#"{
        "marks": {"public.users": {"copy": 1, "copied_at": "0/1"}},
        "placements": {"public.users": {"source": {"name": "users", "schema": "public"},
                                        "target": {"name": "users", "schema": "public"}, "created": null}},
        "pending_keys": [{"table": {"name": "users", "schema": "public"}, "name": "own",
                          "references": {"name": "users", "schema": "public"},
                          "next": {"add": "ALTER TABLE users ADD CONSTRAINT own FOREIGN KEY (id) REFERENCES users"}}]}"#;
    let lab = users();
    let replica = lab.replica(USERS);
    lab.catch_up();
    replica.sql(&format!(
        "update walmask.sinks set format_version = 2, tables = '{FIRST}';
         insert into walmask.sinks select name || ' (recent)', 2, epoch, lsn, '{RECENT}' from walmask.sinks"
    ));

    lab.sql("insert into users values (2, 'b')");
    lab.catch_up().never_says("copying ");
    assert_users(&replica);
    assert_eq!(replica.values("select conname from pg_constraint where contype = 'f'"), ["own"]);
}
