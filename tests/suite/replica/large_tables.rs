//! A large table is indexed, compared and validated on a second connection, while the stream goes on.

use walmask::demo::session::Session;
use walmask_io::failpoint::Timer;

use super::{assert_violates, resync, under_both_roles};
use crate::harness::{Lab, Replica, Running, Writer, hash_sql, wait_until};

/// `items` is large, and has more rows than are changed in place.
const STORE: &str = "create table shelves (id int primary key); insert into shelves values (1);
    create table items (id serial primary key, code int unique, shelf int references shelves, note text);
    create index by_shelf on items (shelf);
    insert into items (code, shelf, note) select n, 1, repeat('x', 150) || n from generate_series(1, 25000) n";
const LOAD_INDEXES: &str = "select from pg_indexes where tablename ~ '^load_[0-9a-f_]{25}$'";
const MASKED_ITEMS: &str = "select count(*) from items where note !~ '^xxx'";

/// Holds the sink's second connection before each statement that matches the pattern, until it is dropped.
struct Gate {
    _holder: Session,
}

impl Gate {
    fn close(replica: &Replica<'_>, pattern: &str) -> Self {
        replica.sql(&format!(
            "create or replace function gate() returns event_trigger language plpgsql as $$ begin
                 if current_setting('application_name') = 'walmask backfill' and current_query() ~ '{pattern}' then
                     perform pg_advisory_xact_lock_shared(1);
                 end if;
             end $$;
             drop event trigger if exists gate;
             create event trigger gate on ddl_command_start execute function gate(); alter event trigger gate enable always"
        ));
        let holder = replica.connect();
        holder.query("select pg_advisory_lock(1)").unwrap();
        Self { _holder: holder }
    }

    #[track_caller]
    fn wait_until_reached(replica: &Replica<'_>, running: &Running) {
        running.wait_until("the second connection to reach the gate", || Self::holds(replica));
    }

    /// Lets the statement of a process that has gone run to its end.
    #[track_caller]
    fn release_orphan(self, replica: &Replica<'_>) {
        drop(self);
        let workers = "select from pg_stat_activity
                       where datname = current_database() and application_name = 'walmask backfill'";
        wait_until("the orphaned statement to end", || replica.sql(workers).is_empty());
    }

    fn holds(replica: &Replica<'_>) -> bool {
        let waiting =
            "select from pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
        !replica.sql(waiting).is_empty()
    }
}

fn keep_writing(lab: &Lab) -> Writer {
    Writer::start(lab, |n| {
        let somewhere = |salt: usize| (n * 7919 + salt * 104_729) % 25_000 + 1;
        format!(
            "update items set note = note || '.' where id = {}; update items set id = -id where id = {};
             with gone as (delete from items where id = {} returning code)
             insert into items (code, shelf, note) select code, 1, 'xxx' from gone",
            somewhere(1),
            somewhere(2),
            somewhere(3),
        )
    })
}

/// Shows that the stream flows, by a change to the other table.
#[track_caller]
fn pass_a_shelf(lab: &Lab, replica: &Replica<'_>, running: &Running) {
    let id = lab.value("insert into shelves select max(id) + 1 from shelves returning id");
    running.wait_until("the shelves", || has_table(replica, "shelves"));
    running
        .wait_until("the shelf", || !replica.sql(&format!("select from shelves where id = {id}")).is_empty());
}

fn has_table(replica: &Replica<'_>, table: &str) -> bool {
    !replica.sql(&format!("select from pg_tables where tablename = '{table}'")).is_empty()
}

fn identity(replica: &Replica<'_>) -> String {
    replica.value("select 'items'::regclass::oid")
}

fn has_load_tables(replica: &Replica<'_>) -> bool {
    !replica.sql("select from pg_tables where schemaname = 'walmask' and tablename <> 'sinks'").is_empty()
}

#[track_caller]
fn assert_defined_as_in_the_source(replica: &Replica<'_>) {
    for definitions in [
        "select indexdef from pg_indexes where schemaname = 'public'",
        "select conname, convalidated from pg_constraint where connamespace = 'public'::regnamespace",
    ] {
        replica.assert_rows(definitions, definitions);
    }
    assert!(!has_load_tables(replica));
}

/// Has the next run take `items` again, with its notes hashed.
fn change_the_mask(lab: &Lab) {
    lab.mask("items.note", "hash");
    resync(lab, "items");
}

#[track_caller]
fn assert_masked_items(replica: &Replica<'_>) {
    replica.assert_masked("items", &format!("id, code, shelf, {}", hash_sql("note")));
}

#[test]
fn a_first_copy_under_writes_survives_a_kill_in_each_index_build_and_holds_up_no_other_table() {
    let lab = Lab::start(STORE);
    let replica = lab.replica("");
    let writer = keep_writing(&lab);
    for (built, index) in (1..).zip(["PRIMARY KEY", "CREATE INDEX", "UNIQUE"]) {
        let gate = Gate::close(&replica, index);
        let running = lab.spawn();
        Gate::wait_until_reached(&replica, &running);
        writer.let_commit(20);
        pass_a_shelf(&lab, &replica, &running);
        assert!(!has_table(&replica, "items"));
        running.kill();
        // The server finishes the statement by itself.
        gate.release_orphan(&replica);
        assert_eq!(replica.sql(LOAD_INDEXES).len(), built);
    }
    let loaded = replica.value("select oid from pg_class where relname ~ '^load_[0-9a-f_]{25}$'");

    let running = lab.spawn();
    running.wait_until("the switch", || has_table(&replica, "items"));
    writer.stop();
    running.stop();
    lab.catch_up();
    assert_eq!(identity(&replica), loaded);
    replica.assert_equal("items");
    assert_defined_as_in_the_source(&replica);
    assert_eq!(replica.value("select nextval('items_id_seq') > max(id) from items"), "t");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_backfill_starts_over_if_its_load_table_is_gone_and_drops_it_if_its_table_is() {
    for is_deselected in [false, true] {
        let lab = Lab::start(STORE);
        let replica = lab.replica("");
        let (gate, running) = (Gate::close(&replica, "PRIMARY KEY"), lab.spawn());
        Gate::wait_until_reached(&replica, &running);
        running.stop();

        if is_deselected {
            lab.set("source.except", vec!["public.items"]);
            lab.walmask(&["run", "--until-caught-up", "--accept-change"]).succeeded();
            assert!(!has_table(&replica, "items"));
            wait_until("the orphaned statement to be ended", || !Gate::holds(&replica));
        } else {
            gate.release_orphan(&replica);
            for table in replica.values("select tablename from pg_tables where tablename ~ '^load_'") {
                replica.sql(&format!("drop table walmask.{table}"));
            }
            lab.catch_up();
            replica.assert_equal("items");
        }
        assert!(!has_load_tables(&replica));
    }
}

#[test]
fn a_plain_resync_under_writes_mends_the_table_in_place() {
    under_both_roles(STORE, |lab, replica| {
        lab.catch_up();
        lab.sql("insert into items values (0, 0, 1, 'never written again')");
        lab.catch_up();
        replica.sql(
            "update items set note = 'spoilt' where id % 100 = 1; delete from items where id % 100 = 2;
             insert into items values (-99999, -1, 1, 'stray')",
        );
        let untouched = || (identity(replica), replica.value("select xmin from items where id = 0"));
        let before = untouched();
        resync(lab, "items");

        let (gate, writer) = (Gate::close(replica, "FULL JOIN"), keep_writing(lab));
        let running = lab.spawn();
        Gate::wait_until_reached(replica, &running);
        lab.sql("update items set note = 'xxx, and seen at once' where code = 3");
        pass_a_shelf(lab, replica, &running);
        assert!(
            !replica
                .sql("select from items where note ~ 'seen at once' or note = 'stray' offset 1")
                .is_empty()
        );
        drop(gate);

        running.wait_until("the switch", || !has_load_tables(replica));
        writer.stop();
        running.stop();
        lab.catch_up();
        replica.assert_equal("items");
        assert_eq!(untouched(), before);
    });
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_load_table_that_a_crash_leaves_after_its_switch_is_dropped() {
    let lab = Lab::start(STORE);
    let replica = lab.replica("");
    lab.catch_up();
    replica.sql("delete from items where id = 1");
    resync(&lab, "items");
    let gate = Gate::close(&replica, "_spent");
    let running = lab.spawn();
    Gate::wait_until_reached(&replica, &running);
    replica.assert_equal("items");
    running.kill();
    replica.sql(
        "select pg_terminate_backend(pid, 10000) from pg_stat_activity
         where datname = current_database() and wait_event = 'advisory'",
    );
    drop(gate);
    assert!(has_load_tables(&replica));

    lab.catch_up().never_says("copying");
    assert!(!has_load_tables(&replica));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_restart_waits_for_an_orphaned_index_build_while_the_stream_flows() {
    let lab = Lab::start(STORE);
    let replica = lab.replica("");
    replica.without_superuser();
    let gate = Gate::close(&replica, "PRIMARY KEY");
    // At the statement's end, it has its lock on the load table.
    replica
        .sql("drop event trigger gate; create event trigger gate on ddl_command_end execute function gate()");
    let running = lab.spawn();
    Gate::wait_until_reached(&replica, &running);
    running.kill();

    let running = lab.spawn();
    let waiting = "select from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()
                   and application_name = 'walmask backfill' and query ~ 'pg_try_advisory_lock|pg_terminate_backend'";
    running.wait_until("the next worker", || !replica.sql(waiting).is_empty());
    lab.sql("update items set note = 'changed meanwhile' where id = 1");
    pass_a_shelf(&lab, &replica, &running);
    assert!(Gate::holds(&replica));

    drop(gate);
    running.wait_until("the switch", || has_table(&replica, "items"));
    running.stop().never_says("target-rejected");
    lab.catch_up();
    replica.assert_equal("items");
    assert_defined_as_in_the_source(&replica);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_comparison_outlives_a_kill_and_is_not_made_again() {
    let lab = Lab::start(STORE);
    let replica = lab.replica("");
    lab.catch_up();
    replica.sql(
        "create function spoil() returns trigger language plpgsql as $$ begin new.note = 'spoilt'; return new; end $$;
         create trigger spoil before update on items for each row execute function spoil();
         alter table items enable always trigger spoil; update items set note = '' where id = 1",
    );
    resync(&lab, "items");
    let (gate, running) = (Gate::close(&replica, "FULL JOIN"), lab.spawn());
    Gate::wait_until_reached(&replica, &running);
    running.kill();
    gate.release_orphan(&replica);

    // The comparison found these rows alike. Only their changes have the switch look at them again.
    lab.sql("update items set note = 'new' where id = 2; update items set id = -3 where id = 3");
    let _never_reached = Gate::close(&replica, "FULL JOIN");
    lab.catch_up();
    replica.assert_equal("items");
    assert!(!has_load_tables(&replica));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn tables_that_exist_and_get_no_changes_switch_together_without_a_foreign_key() {
    let lab = Lab::start(&format!(
        "{STORE}; create table labels as select 1 as id; alter table labels add primary key (id)"
    ));
    let replica = lab.replica(
        "create table items (id int primary key, code int, shelf int, note text); create table labels (id int primary key)",
    );
    let (gate, running) = (Gate::close(&replica, "CREATE INDEX"), lab.spawn());
    Gate::wait_until_reached(&replica, &running);
    pass_a_shelf(&lab, &replica, &running);
    assert!(replica.sql("table labels").is_empty());

    drop(gate);
    running.wait_until("the switch", || !replica.sql("table labels").is_empty());
    assert_eq!(replica.sql("select xmin::text from labels union select xmin::text from items").len(), 1);
    running.stop();
    replica.assert_equal("items");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_changed_mask_swaps_the_table_once_no_reader_has_an_older_snapshot() {
    under_both_roles(STORE, |lab, replica| {
        lab.catch_up();
        replica.sql("grant select on items to public");
        let (old, reader) = (identity(replica), replica.connect());
        reader.query("begin isolation level repeatable read; select 1").unwrap();
        change_the_mask(lab);

        let running = lab.spawn();
        running.wait_until("the new indexes", || replica.sql(LOAD_INDEXES).len() == 3);
        (0..5).for_each(|_| pass_a_shelf(lab, replica, &running));
        let seen =
            reader.query(&format!("{MASKED_ITEMS} union all select count(*) from items; commit")).unwrap();
        assert_eq!(seen.concat(), [Some("0".to_owned()), Some("25000".to_owned())]);

        running.wait_until("the switch", || !has_load_tables(replica));
        running.stop();
        lab.catch_up();
        assert_ne!(identity(replica), old);
        assert_masked_items(replica);
        assert_defined_as_in_the_source(replica);
        assert_eq!(replica.value("select has_table_privilege('public', 'items', 'select')"), "t");
    });
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_changed_mask_is_applied_in_place_for_a_view_or_a_reader_that_stays() {
    for has_view in [true, false] {
        let lab = Lab::start(STORE);
        let replica = lab.replica("");
        lab.failpoints().shorten(Timer::Readers, if has_view { 30_000 } else { 200 });
        lab.catch_up();
        let (old, reader) = (identity(&replica), replica.connect());
        if has_view {
            replica.sql("create view notes as select note from items");
        }
        reader.query("begin isolation level repeatable read; select 1").unwrap();

        change_the_mask(&lab);
        lab.catch_up();
        assert_masked_items(&replica);
        assert_eq!(identity(&replica), old);
        assert_eq!(reader.query(MASKED_ITEMS).unwrap(), [[Some("0".to_owned())]]);
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn rows_that_someone_else_loads_during_a_first_copy_are_not_replaced_unasked() {
    let lab = Lab::start(STORE);
    let replica = lab.replica("");
    lab.set("masking.on_error", "stop");
    let (gate, running) = (Gate::close(&replica, "PRIMARY KEY"), lab.spawn());
    Gate::wait_until_reached(&replica, &running);
    replica.sql("create table items (id int primary key, code int, shelf int, note text); insert into items values (-1)");
    drop(gate);

    running.wait().says("target-not-empty").says("walmask resync public.items");
    assert_eq!(replica.values("select id from items"), ["-1"]);
    resync(&lab, "items");
    lab.catch_up();
    replica.assert_equal("items");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_table_that_waits_for_another_and_for_no_reader_is_still_swapped() {
    let lab = Lab::start(&format!(
        "{STORE}; create table tags as select id, id as item, note from items;
         alter table tags add primary key (id), add foreign key (item) references items; create index by_item on tags (item)"
    ));
    let replica = lab.replica("");
    lab.catch_up();
    let old = identity(&replica);
    lab.mask("tags.note", "hash");
    change_the_mask(&lab);
    resync(&lab, "tags");
    lab.failpoints().shorten(Timer::Readers, 1000);

    // The gate's holder has no snapshot, and the worker that waits at it is no reader.
    let (gate, running) = (Gate::close(&replica, r"btree \(item\)"), lab.spawn());
    let overdue = "select from pg_class, obj_description(oid, 'pg_class') comment where relname ~ '^load_'
                   and nullif(split_part(comment, ' ', 2), '')::int8 + 3 < extract(epoch from now())";
    running.wait_until("`items` to be overdue", || !replica.sql(overdue).is_empty());
    drop(gate);
    running.wait_until("the switch", || !has_load_tables(&replica));
    running.stop();
    assert_ne!(identity(&replica), old);
    assert_masked_items(&replica);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn the_wait_for_a_reader_does_not_start_over_when_the_sink_opens_again() {
    let lab = Lab::start(STORE);
    let replica = lab.replica("");
    let reader = replica.connect();
    reader.query("begin isolation level repeatable read; select 1").unwrap();
    let current = "select oid::regclass, comment from pg_class, obj_description(oid, 'pg_class') comment
                   where relname ~ '^load_' and comment ~ ' ' and pg_table_size(oid) > 1e6";
    let running = lab.spawn();
    running.wait_until("the load to be current", || !replica.sql(current).is_empty());
    running.kill();
    let [Some(table), Some(comment)] = &replica.sql(current)[0][..] else { panic!("no comment") };
    replica.sql(&format!("comment on table {table} is '{} 0'", comment.split(' ').next().unwrap()));

    // Each run is cut short of the whole wait.
    let (running, began) = (lab.spawn(), replica.value("select now()"));
    running.wait_until("the switch", || {
        assert_eq!(replica.value(&format!("select now() - '{began}' < '29 s'")), "t");
        has_table(&replica, "items")
    });
    running.stop();
    replica.assert_equal("items");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_truncate_ends_the_comparison_that_it_would_wait_for() {
    let lab = Lab::start(STORE);
    let replica = lab.replica("");
    lab.catch_up();
    resync(&lab, "items");
    let gate = Gate::close(&replica, "FULL JOIN");
    // At the statement's end, it has its lock on the old rows.
    replica
        .sql("drop event trigger gate; create event trigger gate on ddl_command_end execute function gate(); alter event trigger gate enable always");
    let running = lab.spawn();
    Gate::wait_until_reached(&replica, &running);

    lab.sql("truncate items");
    running.wait_until("the truncate", || replica.sql("select from items").is_empty());
    drop(gate);
    running.stop();
    lab.catch_up();
    replica.assert_equal("items");
    assert!(!has_load_tables(&replica));
}

#[test]
fn a_foreign_key_is_validated_after_a_kill_or_dropped_if_it_does_not_hold() {
    for holds in [true, false] {
        let lab = Lab::start(STORE);
        let replica = lab.replica("");
        let (gate, running) = (Gate::close(&replica, "VALIDATE"), lab.spawn());
        Gate::wait_until_reached(&replica, &running);
        pass_a_shelf(&lab, &replica, &running);
        running.kill();

        if holds {
            gate.release_orphan(&replica);
            assert_eq!(replica.value("select convalidated from pg_constraint where contype = 'f'"), "t");
            lab.catch_up().never_says("target-left-out");
            assert_defined_as_in_the_source(&replica);
            assert_violates(&replica, "insert into items (shelf) values (99)", "items_shelf_fkey");
        } else {
            replica.sql("set session_replication_role = replica; delete from shelves where id = 1");
            gate.release_orphan(&replica);
            lab.catch_up().says("public.items goes without foreign key items_shelf_fkey");
            assert!(replica.sql("select from pg_constraint where contype = 'f'").is_empty());
        }
    }
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_failed_index_is_reported_under_the_names_that_people_know() {
    let lab = Lab::start(STORE);
    let replica = lab.replica("");
    let (gate, running) = (Gate::close(&replica, "PRIMARY KEY"), lab.spawn());
    Gate::wait_until_reached(&replica, &running);
    running.stop();
    gate.release_orphan(&replica);
    let load = replica.value("select relname from pg_class where relname ~ '^load_[0-9a-f_]{25}$'");
    replica.sql(&format!("update walmask.{load} set code = 1 where code = 2"));

    lab.set("masking.on_error", "stop");
    let outcome = lab.try_catch_up().failed("target-rejected");
    outcome
        .says("23505, table items, constraint items_code_key")
        .says("resync public.items")
        .never_says("load_");
    resync(&lab, "items");
    lab.catch_up();
    replica.assert_equal("items");
}
