//! One copy, and one preview, for sinks whose rules differ.

use toml::Table;
use walmask_io::failpoint::Point;

use super::{KEEP_ALL, SHOP, cascade, copy, ids};
use crate::harness::{Lab, hash, hash_with};

const OTHER_KEY: &str = "the-key-of-the-partner-0123456789abcdef";

#[test]
fn sinks_with_their_own_keys_and_rules_commit_together_and_go_on_from_their_own_cursors() {
    let lab = Lab::start(SHOP);
    let replica = lab.add_replica("staging", "");
    lab.set("sinks.1.key", OTHER_KEY);
    lab.set("copy.mode", "replace");
    lab.set("copy.incremental", "'public.*' = 'id'".parse::<Table>().unwrap());
    let omit = "[[rules]]\ntables = ['public.orders']\nsinks = ['lake']\nomit = ['note']\n";
    lab.rules(&format!("{KEEP_ALL}{omit}{}", cascade("staging", "tenants", "name.startsWith('first')")));
    lab.mask("tenants.name", "hash");
    copy(&lab);
    assert_eq!(lab.events_of("tenants")[0].after("name"), &hash("first-tenant"));
    assert_eq!(replica.values("select name from tenants"), [hash_with(OTHER_KEY, "hash", "first-tenant")]);
    assert_eq!(replica.values("select note from orders"), ["first-order"]);
    lab.assert_nowhere("first-order");

    // No line is written to, and yet two enter the subset.
    lab.sql("update tenants set name = 'first too' where id = 2; insert into news values (2)");
    replica.sql("alter table news add check (id <> 2)");
    lab.walmask(&["copy"]).exited(1);
    assert_eq!(ids(&lab, "news"), [1]);
    replica.sql("alter table news drop constraint news_id_check");
    let receipt = lab.walmask(&["copy", "--json"]).succeeded().json();
    let sent = |sink: &str| {
        ["lines", "news"].map(|it| receipt["sinks"][sink]["rows"][format!("public.{it}")].clone())
    };
    assert_eq!([sent("lake"), sent("staging")], [[0, 1], [4, 1]]);
    assert_ne!(receipt["sink_fingerprints"]["lake"], receipt["sink_fingerprints"]["staging"]);
    replica.assert_equal("lines");

    lab.set("copy.mode", "append");
    lab.walmask(&["copy"]).refused("incremental-unfit").says("is in a subset").says("(for sink staging)");
}

#[test]
fn rows_are_not_appended_to_those_of_another_subset_even_after_a_crash() {
    let lab = Lab::start(SHOP);
    lab.set("copy.mode", "append");
    lab.add_standard_output();
    copy(&lab);

    // The two sinks part, and only one's rules have changed.
    let subset = format!("{KEEP_ALL}{}", cascade("lake", "tenants", "id == 1"));
    lab.rules(&subset);
    lab.walmask(&["copy"]).refused("rules-changed").says("rows of public.lines changed").never_says("pipe");
    lab.set("copy.mode", "replace");
    let armed = lab.failpoints().arm(Point::Committing, None, "crash");
    armed.wait_for_crash(lab.launch(&mut lab.command(&["copy"])));
    lab.set("copy.mode", "append");
    lab.walmask(&["copy"]).refused("rules-changed");
    lab.set("copy.mode", "replace");
    copy(&lab).says("second-order");
    assert_eq!(ids(&lab, "lines"), [11, 12]);

    lab.set("copy.mode", "append");
    copy(&lab);
    lab.rules(&format!("{subset}[[references]]\nfrom = 'public.news(id)'\nto = 'public.tenants(id)'"));
    lab.walmask(&["copy"]).refused("rules-changed").says("rows of public.news changed");
    lab.walmask(&["copy", "--accept-change"]).succeeded();
    assert_eq!(ids(&lab, "orders"), [10, 10, 10]);
}

#[test]
fn preview_shows_each_sink_its_own_rows() {
    let lab = Lab::start(SHOP);
    lab.add_standard_output();
    lab.rules(&format!("{KEEP_ALL}{}", cascade("pipe", "tenants", "name.matches('second')")));

    let both = lab.walmask(&["preview", "orders"]).succeeded().stdout;
    let (lake, pipe) = both.split_once("For sink pipe:").unwrap();
    assert!(
        lake.starts_with("For sink lake:") && lake.contains("first-order") && lake.contains("second-order")
    );
    assert!(pipe.contains("second-order") && !pipe.contains("first-order"));
    let one = lab.walmask(&["preview", "lines", "--sink", "Pipe", "--rows", "1", "--show-raw"]);
    one.succeeded().says("21").never_says("Row 2").never_says("For sink");
    lab.walmask(&["preview", "news"]).succeeded().says("Row 1").never_says("For sink");
    lab.walmask(&["preview", "news", "--sink", "pip"]).refused("unknown-sink").says("did you mean `pipe`?");

    lab.rules(&format!("{KEEP_ALL}{}", cascade("pipe", "tenants", "nam == 'second'")));
    lab.walmask(&["preview", "orders", "--sink", "pipe"]).refused("unknown-column").never_says("-order");
}
