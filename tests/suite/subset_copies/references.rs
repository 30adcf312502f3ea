//! `copy` follows every kind of reference.

use super::{KEEP_ALL, cascade, copy, ids};
use crate::harness::subsets::{RandomSchema, assert_files_have, assert_replica_has};
use crate::harness::{Lab, Options, Rng};

/// The source can decide the first condition, and not the second.
const SUBSETS: [(&str, &str); 2] = [("lake", "tenant == 1"), ("staging", "string(tenant).matches('[02]')")];

#[test]
fn each_sink_gets_the_oracle_s_subset_of_a_random_schema() {
    let seeds = std::env::var("WALMASK_SUBSET_SEEDS").map_or(5, |seeds| seeds.parse().unwrap());
    let mut delivered = 0;
    for seed in 1..=seeds {
        eprintln!("seed {seed}");
        let schema = RandomSchema::new(seed, seed % 2 == 0);
        let lab = Lab::start(&schema.sql);
        let replica = lab.add_replica("staging", "");
        lab.rules(&schema.rules(&SUBSETS));
        copy(&lab);

        assert_files_have(&lab, &schema.oracle(&lab, "tenant = 1"));
        delivered +=
            lab.events().iter().filter(|it| !["t0", "t1", "countries"].contains(&it.table())).count();
        assert_replica_has(&lab, &replica, &schema.oracle(&lab, "tenant in (0, 2)"));
    }
    assert!(delivered as u64 > 10 * seeds, "the subsets are nearly empty");
}

#[test]
fn shards_replace_a_subset_and_refuse_to_follow_other_references_than_their_leader() {
    let (schema, rng) = (RandomSchema::new(6, true), &mut Rng(6));
    let lab = Lab::start(&schema.sql);
    let replica = lab.add_replica("staging", "");
    lab.rules(&schema.rules(&SUBSETS));
    lab.set("copy.mode", "replace");
    copy(&lab);
    (0..60).for_each(|step| drop(lab.sql(&schema.random_change(rng, step))));

    let leader = lab.launch(&mut lab.command(&["copy", "--shards", "2"]));
    leader.wait_for_log("holding snapshot");
    lab.walmask(&["copy", "--shard", "0/2"]).succeeded();
    lab.rules(&(schema.rules(&SUBSETS) + "[[references]]\nfrom = 'public.t1(grade)'\nto = 'public.t0(id)'"));
    lab.walmask(&["copy", "--shard", "1/2"]).refused("shard-failed");
    lab.rules(&schema.rules(&SUBSETS));
    lab.walmask(&["copy", "--shard", "1/2"]).succeeded();
    leader.wait().succeeded();

    assert_files_have(&lab, &schema.oracle(&lab, "tenant = 1"));
    assert_replica_has(&lab, &replica, &schema.oracle(&lab, "tenant in (0, 2)"));
}

#[test]
fn a_standby_looks_up_keys_of_any_type_and_length_and_no_statement_shows_one() {
    let lab = Lab::alone(
        Options { settings: &[("log_statement", "all"), ("log_parameter_max_length", "0")], hba: &[] },
        r#"create extension citext;
           create table roots (id int primary key, long text unique, padded char(6) unique, folded citext unique,
                               amount numeric unique, day date unique, parent int references roots);
           insert into roots select n, n || 'can' || 'ary''"\,{} ' || repeat('x', 2000), 'p' || n, 'Key' || n, n + 0.5,
                                    date '2000-01-01' + n from generate_series(1, 4800) n;
           create table by_long (id int, long text not null references roots (long));
           create table by_scan (id int, long text not null references roots (long));
           create index on by_long (long);
           insert into by_long select id, long from roots;
           insert into by_scan table by_long;
           create table by_any (id int, padded text references roots (padded), folded citext references roots (folded),
                                amount numeric(9, 3) references roots (amount), day date references roots (day));
           insert into by_any (id, padded) values (1, 'p4  '), (2, 'p5');
           insert into by_any (id, folded) values (3, 'KEY4'), (4, 'KEY5');
           insert into by_any (id, amount) values (5, 4.5), (6, 5.5);
           insert into by_any (id, day, padded) values (7, '2000-01-05', 'p8'), (8, '2000-01-06', 'p8'), (9, null, null);
           create table chain (id int primary key, root int references roots, previous int references chain);
           insert into chain select n, case n when 1000 then 1 end, nullif(n - 1, 0) from generate_series(5000, 1, -1) n;
           analyze;
           create role reader login password 'the-readers-password';
           grant select on all tables in schema public to reader"#,
    );
    let standby = lab.standby(&[("log_statement", "all"), ("log_parameter_max_length", "0")]);
    lab.wait_for_replay(&standby);
    let url = format!("postgres://reader:the-readers-password@127.0.0.1:{}/{}", standby.port(), lab.name);
    lab.env("SOURCE_URL", &url);
    let mask =
        "[[rules]]\ntables = ['public.*']\noptional = true\nmask = [{ columns = ['long'], with = 'hash' }]\n";
    lab.rules(&format!("{KEEP_ALL}{mask}{}", cascade("lake", "roots", "id % 4 == 0")));
    copy(&lab);

    for table in ["roots", "by_long", "by_scan"] {
        assert_eq!(ids(&lab, table), Vec::from_iter((4..=4800).step_by(4)), "{table}");
    }
    assert_eq!(ids(&lab, "by_any"), [1, 3, 5, 7, 9]);
    assert_eq!(ids(&lab, "chain"), Vec::from_iter(1..1000));
    let log = standby.log();
    assert!(log.matches("enable_seqscan = off").count() >= 2 && log.contains("enable_nestloop = off"));
    assert!(!log.contains("canary"));
    lab.assert_nowhere("canary");
}
