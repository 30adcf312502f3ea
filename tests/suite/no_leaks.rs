//! No raw value, key or password is in anything that walmask writes, even at `RUST_LOG=trace`.

use crate::harness::{KEY, Lab, hash, ops};

#[test]
fn a_run_at_trace_level_shows_no_canary() {
    let lab = Lab::start(
        "create table users (login text primary key, email text, tags text[], profile jsonb, password text,
                             plan text, search text generated always as (lower(email)) stored);
         create table notes (id int primary key, body text); alter table notes replica identity full",
    );
    lab.plugin("std", "walmask-std");
    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['*']\nomit = ['password']\nmask = [
           { columns = ['login', 'tags'], with = 'hash' },
           { columns = ['email', 'body'], with = 'std.hash' },
           { columns = ['profile'], with = 'std.redact' },
         ]",
    );
    let insert = |n| {
        lab.sql(&format!(
            "insert into users values ('canary-login-{n}', 'canary-email', '{{canary-tag}}', '{{\"canary\": 1}}',
                                       'canary-password', 'a kept value');
             insert into notes values ({n}, repeat('canary-note', 100000))"
        ))
    };
    insert(1);
    lab.env("RUST_LOG", "trace");
    let (proxy, running) = (lab.proxy(), lab.stream());

    // A connection that breaks halfway through a row makes errors, with half a value in the buffer.
    proxy.hold_at("canary-email");
    insert(2);
    proxy.wait_until_held(&running);
    proxy.cut();
    lab.sql(
        "update users set login = 'canary-new' where login like '%1'; update notes set id = 3 where id = 1",
    );
    lab.sql("delete from users; delete from notes");
    assert_eq!(ops(&lab.wait_for_events(&running, 10)), "rcuddrcudd");
    for route in ["/metrics", "/healthz", "/readyz", "/"] {
        running.get(route);
    }
    lab.walmask(&["status"]).succeeded();
    lab.walmask(&["status", "--json"]).succeeded();
    let outcome = running.stop();

    assert!(["TRACE", "DEBUG"].iter().any(|level| outcome.stderr.contains(level)), "{outcome}");
    for secret in ["canary", KEY, lab.cluster.password()] {
        lab.assert_nowhere(secret);
    }
    for folder in ["captured", "state"] {
        lab.assert_not_under(folder, "a kept value");
        lab.assert_not_under(folder, &hash("canary-email"));
    }
}

#[test]
#[should_panic(expected = "has `canary`")]
fn the_search_finds_a_canary_that_is_kept() {
    let lab = Lab::start("create table users (login text primary key); insert into users values ('canary')");
    lab.catch_up();
    lab.assert_nowhere("canary");
}
