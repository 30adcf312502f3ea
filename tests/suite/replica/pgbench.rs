//! A real application's database, with its keys masked.

use std::process::Command;

use crate::harness::Lab;

/// Counts the accounts, tellers and branches whose balance is not the sum of their history.
const UNBALANCED: &str = "
    select count(*) from pgbench_accounts
    full join (select aid, sum(delta) from pgbench_history group by 1) h using (aid)
    where abalance is distinct from coalesce(sum, 0)
    union all select count(*) from pgbench_tellers
    full join (select tid, sum(delta) from pgbench_history group by 1) h using (tid)
    where tbalance is distinct from coalesce(sum, 0)
    union all select count(*) from pgbench_branches
    full join (select bid, sum(delta) from pgbench_history group by 1) h using (bid)
    where bbalance is distinct from coalesce(sum, 0)";

#[track_caller]
fn pgbench(database: &Lab, arguments: &[&str]) {
    let mut command = Command::new(database.cluster.program("pgbench"));
    let output = command.args(arguments).arg(database.url()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn with_masked_keys_the_balances_add_up_and_pgbench_runs_on_the_target() {
    let work = ["--no-vacuum", "--client=2", "--transactions=150", "--random-seed=1"];
    let lab = Lab::start("");
    pgbench(&lab, &["--initialize", "--quiet"]);
    lab.sql("alter table pgbench_history replica identity full");
    lab.mask("pgbench_*.?id", "fpe");
    let replica = lab.replica("");

    let running = lab.spawn();
    pgbench(&lab, &work);
    running.wait_for_log("streaming from");
    pgbench(&lab, &work);
    running.stop();
    lab.catch_up();

    assert_eq!(replica.values(UNBALANCED), ["0", "0", "0"]);
    let totals = "select count(*), sum(abalance), (select count(*) from pgbench_history)
                  from pgbench_accounts join pgbench_branches using (bid)";
    replica.assert_rows(totals, totals);
    let history = "select aid from pgbench_history order by mtime, delta";
    assert_ne!(replica.values(history), lab.values(history), "the keys are not masked");
    lab.walmask(&["verify"]).succeeded();

    pgbench(&replica, &work);
    assert_eq!(replica.value("select count(*) from pgbench_history"), "900");
}
