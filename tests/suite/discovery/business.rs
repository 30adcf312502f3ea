//! Business data is kept where the schema or the sample gives a reason to.

use super::{add_postgres_sink, assert_kept, init};
use crate::harness::Lab;

#[test]
fn a_name_is_seldom_a_persons() {
    let lab = Lab::start(
        "create table users (id int primary key, name text);
         create table attachment (id int primary key, store_fname text);
         create table paperformat (id int primary key, name text);
         create table contacttype (id int primary key, name text);
         create table notifications (id int primary key, user_id int references users, name text unique);
         create table shipmethod (id int primary key, name text);
         create table books (id int primary key, author_id int references users, title text);
         create table tuning (param text primary key, value text); insert into tuning values ('page_size', 'Canary');
         create table uploads (id int primary key, file_path text);
         create table accounts (id int primary key, provider_account_id text);
         create table customers (id int primary key, total_spent numeric, joined date);
         insert into uploads values (1, 'c4/' || md5('2')); insert into accounts values (1, '86753091');
         insert into customers values (1, 19.99, '2020-02-02');
         create table frobs (id int primary key, name text);
         create table zorgvragers (id int primary key, name text);
         insert into users values (1, 'Zed Canary'); insert into zorgvragers values (1, 'Zed Canary');
         insert into attachment values (1, 'c4/' || md5('1')); insert into paperformat values (1, 'A4');
         insert into contacttype values (1, 'Accounting Manager'); insert into notifications values (1, 1, 'Weekly Digest');
         insert into shipmethod values (1, 'Overnight J-Fast'); insert into frobs values (1, 'left_sprocket');
         insert into books values (1, 1, 'Bleak House')",
    );
    init(&lab);
    lab.catch_up();
    assert_kept(
        &lab,
        "attachment.store_fname paperformat.name contacttype.name notifications.name shipmethod.name frobs.name
         books.title tuning.param uploads.file_path accounts.id customers.total_spent customers.joined",
    );
    lab.assert_nowhere("Canary");
}

#[test]
fn with_no_rows_the_schema_is_the_evidence() {
    let lab = Lab::start(
        "create domain mood as text check (value in ('up', 'down'));
         create table frobs (id int primary key, name text, description text);
         create table carriers (tag text primary key, blurb text);
         create table customers (
             id int primary key, frob_id int references frobs, via text references carriers,
             listed varchar(20) check (listed in ('hot', 'cold')), feeling mood, funnel text default 'fresh',
             zz char(2), kind_of_account text,
             loose text check (loose in ('a', 'b') or length(loose) > 3), gender text check (gender in ('canary', 'x')))",
    );
    init(&lab);
    lab.sql(
        "insert into frobs values (1, 'Left Sprocket', 'Turns left'); insert into carriers values ('ups', 'Brown vans');
         insert into customers values (1, 1, 'ups', 'hot', 'up', 'warm', 'GB', 'joint', 'canary', 'canary')",
    );
    lab.catch_up();
    assert_kept(
        &lab,
        "frobs.name frobs.description carriers.blurb customers.via customers.listed customers.feeling customers.funnel
         customers.zz customers.kind_of_account",
    );
    lab.assert_nowhere("canary");
}

#[test]
fn the_proposal_fills_a_table_that_has_partial_unique_indexes() {
    let schema = "create table users (id int primary key, login text, deleted_at timestamptz, ban_note text, tier text,
                                      religion text);
                  create unique index on users (login) where deleted_at is null and ban_note is null;
                  create unique index on users (tier) where religion is null;";
    let lab = Lab::start(schema);
    lab.sql(
        "insert into users values (1, 'zcanary', null, null, 'gold', null), (2, 'zcanary', null, 'canary', 'gold', 'canary'),
                                  (3, 'zcanary', now(), null, 'silver', null)",
    );
    let target = lab.neighbour(schema);
    init(&lab);
    add_postgres_sink(&lab, &target);
    lab.catch_up();
    assert_eq!(target.value("select count(*) from users where users::text !~ 'canary'"), "3");
}

#[test]
fn programs_places_and_industries_have_names_too() {
    let lab = Lab::start(
        "create table actions (id int primary key, name text); create table act_client () inherits (actions);
         create table country_state (id int primary key, name text);
         create table industry (id int primary key, full_name text);
         create table team (id int primary key, full_name text);
         insert into actions values (1, 'Open Settings'); insert into act_client values (2, 'Reload');
         insert into country_state values (1, 'Victoria Falls'), (2, 'Bavaria'), (3, 'Kent'), (4, 'Ohio'), (5, 'Texas');
         insert into industry select n, 'Mining, quarrying and class ' || n from generate_series(1, 5) n;
         insert into team select n, 'Zed Canary' from generate_series(1, 5) n",
    );
    init(&lab);
    lab.catch_up();
    assert_kept(&lab, "actions.name act_client.name country_state.name industry.full_name");
    lab.assert_nowhere("Canary");
}
