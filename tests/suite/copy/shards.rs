//! A copy that a leader and its shards make together.

use std::collections::BTreeSet;

use toml::Table;
use walmask_io::failpoint::Point;

use super::{assert_both_have_users, assert_files_have_users, copy, users};
use crate::harness::kafka::Broker;
use crate::harness::{Lab, Outcome, Running, hash_sql};

const LASTING_TABLES: &str =
    "select tablename from pg_tables where schemaname = 'walmask' and tablename !~ '^objects_'";

fn users_for_three() -> Lab {
    let lab = users(5000);
    lab.spread("users");
    lab
}

#[track_caller]
fn lead(lab: &Lab, shards: u32) -> Running {
    let leader = lab.launch(&mut lab.command(&["copy", "--shards", &shards.to_string()]));
    leader.wait_for_log("holding snapshot");
    leader
}

fn start_shard(lab: &Lab, shard: &str) -> Running {
    lab.launch(&mut lab.command(&["copy", "--shard", shard]))
}

#[track_caller]
fn copy_in_two(lab: &Lab) -> Outcome {
    let shards = ["0/2", "1/2"].map(|shard| start_shard(lab, shard));
    let outcome = lab.walmask(&["copy", "--shards", "2"]).succeeded();
    for shard in shards {
        shard.wait().succeeded();
    }
    outcome
}

#[test]
fn shards_share_the_leader_s_moment_and_nothing_shows_before_the_last_is_done() {
    let lab = users_for_three();
    lab.sql(
        "create table orders (id serial primary key, owner int references users) partition by range (id);
         create table low partition of orders for values from (0) to (500);
         create table high partition of orders default;
         insert into orders (owner) select generate_series(1, 2000);
         create table empty (id int)",
    );
    let replica = lab.add_replica("staging", "");
    let leader = lead(&lab, 3);
    lab.sql("insert into users values (0, 'late')");

    for shard in ["0/3", "1/3"] {
        start_shard(&lab, shard).wait().succeeded().never_says("handed in 0 rows");
    }
    assert_eq!(lab.files().len(), 0);
    start_shard(&lab, "2/3").wait().succeeded();
    leader.wait().succeeded().says("Copied 7000 rows to lake").says("Copied 7000 rows to staging");

    lab.sql("delete from users where id = 0");
    assert_both_have_users(&lab, &replica);
    lab.assert_replays("orders", "id", |_| ());
    replica.assert_equal("orders");
    replica.assert_equal("empty");
    assert_eq!(replica.value("insert into orders (owner) values (1) returning id"), "2001");
    assert_eq!(replica.values(LASTING_TABLES), ["sinks"]);
    lab.assert_nowhere("canary");
}

#[test]
fn a_shard_that_crashes_or_runs_twice_repeats_no_row() {
    let lab = users_for_three();
    let (replica, failpoints) = (lab.add_replica("staging", ""), lab.failpoints());
    let leader = lead(&lab, 2);

    for point in [Point::Written, Point::SpoolSynced, Point::Committing] {
        failpoints.arm(point, None, "crash").wait_for_crash(start_shard(&lab, "0/2"));
    }
    start_shard(&lab, "0/2").wait().succeeded();
    start_shard(&lab, "0/2").wait().succeeded().says("already has");
    start_shard(&lab, "1/2").wait().succeeded();
    leader.wait().succeeded();

    assert_both_have_users(&lab, &replica);
}

#[test]
fn a_leader_that_lacks_a_shard_gives_up_and_leaves_the_old_rows() {
    let lab = users_for_three();
    let replica = lab.add_replica("staging", "");
    lab.set("copy.mode", "replace");
    copy(&lab);
    lab.sql("insert into users values (0, 'new')");

    lab.walmask(&["copy", "--shard", "0/2", "--wait", "0"]).refused("shard-failed").says("no leader");
    lab.walmask(&["copy", "--shards", "2", "--wait", "0"]).failed("shard-failed").says("2 of 2 shards");
    let leader = lead(&lab, 2);
    start_shard(&lab, "1/2").wait().succeeded();
    leader.kill();
    replica.assert_rows(
        "select * from users",
        &format!("select id, {} from users where id > 0", hash_sql("email")),
    );
    assert_eq!(lab.events().len(), 5000);

    copy_in_two(&lab);
    assert_both_have_users(&lab, &replica);
    assert_eq!(replica.values(LASTING_TABLES), ["sinks"]);
}

#[test]
fn a_shard_with_another_key_or_count_is_refused() {
    let lab = users(10);
    let leader = lead(&lab, 1);

    start_shard(&lab, "0/2").wait().refused("shard-failed").says("otherwise than its leader");
    let mut stranger = lab.command(&["copy", "--shard", "0/1"]);
    stranger.env("WALMASK_KEY", "another-key-of-the-test-lab-0123456789abcdef");
    lab.launch(&mut stranger).wait().refused("shard-failed");
    for bad in ["3/2", "0/0", "1", "a/b", "0/257"] {
        start_shard(&lab, bad).wait().exited(2).says("--shard");
    }

    start_shard(&lab, "0/1").wait().succeeded();
    leader.wait().succeeded();
    assert_files_have_users(&lab);
}

#[test]
fn shards_make_the_first_incremental_copy_and_the_leader_goes_on_from_it() {
    let lab = users_for_three();
    let replica = lab.add_replica("staging", "");
    lab.set("copy.incremental", "'public.users' = { column = 'id', overlap = 10 }".parse::<Table>().unwrap());
    copy_in_two(&lab);
    assert_both_have_users(&lab, &replica);

    lab.sql("insert into users values (5001, 'new')");
    copy_in_two(&lab).says("Copied 1 row to lake");
    assert_both_have_users(&lab, &replica);
}

#[test]
fn shards_send_each_row_to_kafka_under_an_id_of_its_own() {
    let (lab, broker) = (users_for_three(), Broker::shared());
    lab.send_to(&broker, "topic = '{table}'\nformat = 'json'");
    copy_in_two(&lab);

    let messages = broker.messages();
    assert_eq!(messages.len(), 5000);
    assert_eq!(messages.iter().map(|message| message.id()).collect::<BTreeSet<_>>().len(), 5000);
    assert_eq!(messages.iter().map(|message| message.key_text()).collect::<BTreeSet<_>>().len(), 5000);
}

#[test]
fn a_shard_that_is_tried_again_sends_its_rows_under_the_same_ids() {
    let (lab, broker) = (users_for_three(), Broker::shared());
    lab.send_to(&broker, "topic = '{table}'\nformat = 'json'");
    let (failpoints, leader) = (lab.failpoints(), lead(&lab, 2));

    failpoints.arm(Point::Committing, None, "crash").wait_for_crash(start_shard(&lab, "0/2"));
    for shard in ["0/2", "1/2"] {
        start_shard(&lab, shard).wait().succeeded();
    }
    leader.wait().succeeded();

    let messages = broker.messages();
    assert!(messages.len() > 5000);
    assert_eq!(messages.iter().map(|it| (it.id(), it.key_text())).collect::<BTreeSet<_>>().len(), 5000);
}

#[test]
fn a_guarantee_is_refused() {
    let lab = Lab::start("create table users (id int primary key, name text)");
    lab.mask_with("users.name", "with = 'random', args = [], guarantee = 'consistent'");
    lab.walmask(&["copy", "--shards", "2"]).refused("guarantee-unfit");
    lab.walmask(&["run", "--shard", "0/2"]).refused("guarantee-unfit");
}
