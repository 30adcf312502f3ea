//! Columns that join get one mask, under which they still join.

use super::{add_postgres_sink, assert_kept, init};
use crate::harness::Lab;

#[test]
fn a_chain_of_foreign_keys_gets_one_mask_that_fits_every_end() {
    let lab = Lab::start(
        "create table accounts (email text primary key);
         create table cards (holder_ref varchar(22) primary key references accounts);
         create table swipes (id int primary key, ref text references cards);
         insert into accounts values ('a@mail.test'), ('b@mail.test');
         insert into cards values ('b@mail.test'); insert into swipes values (1, 'b@mail.test')",
    );
    init(&lab).assert_line("public.swipes", "ref", &["must match public.accounts.email"]);
    lab.walmask(&["check"]).succeeded().never_says("warning[");
    lab.catch_up();
    let masked = lab.events_of("accounts")[1].after("email").clone();
    assert_eq!(*lab.events_of("cards")[0].after("holder_ref"), masked);
    assert_eq!(*lab.events_of("swipes")[0].after("ref"), masked);
    lab.assert_nowhere("b@mail.test");
}

#[test]
fn an_inherited_column_is_masked_once() {
    let lab = Lab::start(
        "create table people (id int primary key, contact text);
         create table staff (primary key (id)) inherits (people);
         create table letters (id int primary key, email text);
         insert into staff values (1, 'a@mail.test'); insert into letters values (1, 'a@mail.test')",
    );
    init(&lab).assert_line("public.people", "contact", &["\"email\"", "must match public.staff.contact"]);
    lab.catch_up();
    assert_eq!(lab.events_of("staff")[0].after("contact"), lab.events_of("letters")[0].after("email"));
}

#[test]
fn columns_that_join_without_a_foreign_key_get_one_mask() {
    let lab = Lab::start(
        "create table session (session_id uuid primary key, browser text);
         create table views (id int primary key, session_id uuid not null);
         create table clicks (id int primary key, session_id uuid);
         create table replays (id int primary key, session_id uuid);
         create table users (name text primary key);
         create table devices (id int primary key, user_id text);
         create table rooms (id int primary key, opener text);
         create table logins (id int primary key, username text unique);
         create table posts (id int primary key, username text);
         create table tenants (tenant_id text primary key);
         create table leases (id int primary key, tenant_id text);
         create table plans (zork text primary key);
         create table upgrades (id int primary key, becomes text);
         insert into session values (md5('1')::uuid, 'firefox');
         insert into views values (1, md5('1')::uuid); insert into clicks values (1, md5('1')::uuid);
         insert into users values ('@zed.canary:chat.test'); insert into rooms values (1, '@zed.canary:chat.test');
         insert into logins values (1, 'zcanary');
         insert into tenants values ('T-17'); insert into leases values (1, 'T-17'), (2, 'xcanary');
         insert into plans values ('Pro Plus'), ('Pro Lite'); insert into upgrades values (1, 'Pro Plus'), (2, 'Pro Lite')",
    );
    init(&lab);
    lab.sql(
        "insert into replays values (1, md5('1')::uuid); insert into devices values (1, '@zed.canary:chat.test');
         insert into posts values (1, 'zcanary')",
    );
    lab.catch_up();
    let first = |name: &str| {
        name.split_once('.').map(|(table, column)| lab.events_of(table)[0].after(column).clone())
    };
    for joined in [
        &["session.session_id", "views.session_id", "clicks.session_id", "replays.session_id"][..],
        &["users.name", "devices.user_id", "rooms.opener"],
        &["logins.username", "posts.username"],
        &["tenants.tenant_id", "leases.tenant_id"],
    ] {
        joined.iter().for_each(|column| assert_eq!(first(column), first(joined[0]), "{column}"));
    }
    assert_kept(&lab, "plans.zork upgrades.becomes");
    ["canary", "c4ca4238"].iter().for_each(|raw| lab.assert_nowhere(raw));
}

#[test]
fn a_join_holds_in_a_replica_across_letter_case_and_padding() {
    let lab = Lab::start(
        "create extension citext;
         create table members (email citext primary key);
         create table loans (id int primary key, borrower citext references members);
         create table tokens (token char(80) primary key);
         create table uses (id int primary key, token varchar(80) references tokens);
         insert into members values ('Ada@canary.test'); insert into loans values (1, 'ada@canary.test');
         insert into tokens values ('canary-token'); insert into uses values (1, 'canary-token')",
    );
    let target = lab.neighbour("create extension citext");
    init(&lab);
    add_postgres_sink(&lab, &target);
    lab.catch_up();
    assert_eq!(target.value("select count(*) from loans join members on email = borrower"), "1");
    assert_eq!(
        target.value("select count(*) from uses join tokens using (token) where token !~ 'canary'"),
        "1"
    );
    assert_eq!(target.value("select count(*) from members where email ~ 'canary'"), "0");
}

#[test]
fn an_id_that_no_table_owns_gets_one_mask_in_text_and_in_uuids() {
    let lab = Lab::start(
        "create table views (id int primary key, session_id uuid not null);
         create table clicks (id int primary key, session_id uuid);
         create table replays (id int primary key, \"sessionId\" varchar(36));
         create table errors (id int primary key, session_id text);
         create table carts (session_id text primary key);
         insert into views values (1, md5('1')::uuid); insert into replays values (1, md5('2')::uuid)",
    );
    let proposal = init(&lab);
    for table in ["views", "clicks", "errors", "carts"] {
        proposal.assert_line(&format!("public.{table}"), "session_id", &["with = \"fpe\""]);
    }
    proposal.assert_line("public.replays", "sessionId", &["with = \"fpe\""]);
}
