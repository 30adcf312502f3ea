//! `run --shard`, which gives each shard some of the tables.

use super::{assert_both_have_users, users};
use crate::harness::{Lab, Outcome};

#[track_caller]
fn as_shard(lab: &Lab, shard: &str, arguments: &[&str]) -> Outcome {
    lab.walmask(&[arguments, &["--shard", shard]].concat()).succeeded()
}

#[test]
fn each_table_has_one_shard_and_together_they_deliver_all() {
    let lab = users(3);
    let others = ["a", "b", "c", "d", "e"];
    for table in others {
        lab.sql(&format!("create table {table} (id int primary key); insert into {table} values (1)"));
    }
    let replica = lab.add_replica("staging", "");
    let catch_up = || {
        let shards = ["0/2", "1/2"]
            .map(|it| lab.launch(&mut lab.command(&["run", "--until-caught-up", "--shard", it])));
        for shard in shards {
            shard.wait().succeeded();
        }
    };
    catch_up();
    lab.sql(&others.map(|table| format!("insert into {table} values (2);")).concat());
    lab.sql("delete from users where id = 1; create table later (id int primary key); insert into later values (1)");
    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['id']
         [[rules]]\ntables = ['public.users']\nmask = [{ columns = ['email'], with = 'hash' }]",
    );
    catch_up();

    assert_both_have_users(&lab, &replica);
    for table in others.into_iter().chain(["later"]) {
        lab.assert_replays(table, "id", |_| ());
        replica.assert_equal(table);
    }
    // Slots and targets hold the result, so the shard of a name never changes.
    let shares = "select string_agg(tablename, ' ' order by tablename) from pg_publication_tables group by pubname order by pubname";
    assert_eq!(lab.values(shares), ["a b e", "c d later users"]);
    for shard in ["0/2", "1/2"] {
        as_shard(&lab, shard, &["verify"]);
    }

    as_shard(&lab, "1/2", &["status"]).says("public.users");
    as_shard(&lab, "0/2", &["status"]).never_says("public.users");
    lab.wait_for_idle_slots();
    as_shard(&lab, "0/2", &["teardown"]);
    assert_eq!(lab.slots(), [format!("{}_1_of_2", lab.name)]);
}

#[test]
fn a_foreign_key_between_shards_does_not_stop_either() {
    let lab = users(1);
    lab.sql("create table a (id int primary key, owner int references users); insert into a values (1, 1)");
    let replica = lab.replica("");
    let catch_up = || ["0/2", "1/2"].map(|shard| as_shard(&lab, shard, &["run", "--until-caught-up"]));
    catch_up();
    lab.sql("insert into users values (2, 'b'); insert into a values (2, 2)");
    catch_up();
    replica.assert_equal("a");
}
