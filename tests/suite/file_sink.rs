//! Files and standard output.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

use walmask::demo::cleanup::Process;
use walmask_io::failpoint::Timer;

use crate::harness::{Event, Lab, ops, wait_for};

const ITEMS: &str = "create table items (id int primary key, body text)";

#[test]
fn files_roll_by_size_and_sort_in_the_order_of_their_rows() {
    const ROWS: i64 = 20_000;
    let lab = Lab::start(ITEMS);
    lab.set("sinks.0.roll_mb", 0.1);
    lab.set("sinks.0.roll_seconds", 3600);
    lab.catch_up();
    lab.sql(&format!("insert into items select n, repeat('x', 200) from generate_series(1, {ROWS}) n"));

    let ids: Vec<_> = lab.new_events().iter().map(|event| event.after("id").as_i64().unwrap()).collect();

    assert_eq!(ids, (1..=ROWS).collect::<Vec<_>>());
    assert!(lab.files().len() > 10, "too few files to show that the tenth sorts after the ninth");
    for file in lab.files() {
        assert_eq!(file.parent().unwrap(), lab.path("out/public.items"));
        assert_eq!(file.extension().unwrap(), "jsonl");
    }
}

#[test]
fn by_default_a_change_becomes_visible_with_nothing_after_it_and_its_file_never_changes() {
    let lab = Lab::start(ITEMS);
    lab.unset("sinks.0.roll_seconds");
    let running = lab.stream();

    for count in 1..=2 {
        lab.sql(&format!("insert into items values ({count})"));
        lab.wait_for_events(&running, count);
    }
    running.stop();

    let lines = |file| fs::read_to_string(file).unwrap().lines().count();
    assert_eq!(lab.files().into_iter().map(lines).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn a_young_and_small_file_stays_hidden_until_sigterm_finishes_it() {
    let lab = Lab::start(ITEMS);
    lab.set("sinks.0.roll_seconds", 3600);
    let running = lab.stream();
    for count in 1..=3 {
        lab.sql(&format!("insert into items values ({count})"));
        let masked = || running.metrics().sum("walmask_events_total", &[]);
        running.wait_until("the row to be masked", || masked() == Some(count.into()));
    }
    assert_eq!(lab.events(), []);

    running.stop();

    assert_eq!((lab.files().len(), ops(&lab.events())), (1, "ccc".to_owned()));
}

#[test]
fn files_that_a_consumer_removed_are_not_written_again_and_names_keep_rising() {
    let lab = Lab::start(&format!("{ITEMS}; insert into items values (1)"));
    lab.catch_up();
    let [consumed] = lab.files().try_into().unwrap();
    fs::remove_dir_all(consumed.parent().unwrap()).unwrap();
    lab.sql("insert into items values (2)");

    let [insert] = lab.deliver();
    assert_eq!(insert.after("id"), 2);
    assert!(lab.files()[0] > consumed);
}

#[test]
fn every_table_name_gets_a_folder_of_its_own_inside_the_sink() {
    let longest = "/".repeat(63);
    let names = [
        ("public", "../../escape"),
        ("public", "a/b"),
        ("public", "a%2Fb"),
        ("public", "say \"hi\"; it's \\"),
        ("public", "line\nbreak"),
        ("public", "Case"),
        ("public", "case"),
        ("public", "a.b"),
        ("public.a", "b"),
        ("..", ".."),
        (".", "walmask"),
        (&longest, &longest),
    ];
    let lab = Lab::start("");
    lab.set("source.tables", vec!["*.*"]);
    lab.rules("[[rules]]\ntables = ['*.*']\nkeep = ['*']");
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let tables = names.map(|(schema, table)| (quoted(schema), quoted(table)));
    for (schema, table) in &tables {
        lab.sql(&format!(
            "create schema if not exists {schema}; create table {schema}.{table} (\"i\"\"d\" int primary key);
             insert into {schema}.{table} values (1)"
        ));
    }
    lab.env("RUST_LOG", "trace");
    lab.catch_up().says(r"line\nbreak").never_says("line\nbreak");
    for (schema, table) in &tables {
        lab.sql(&format!("insert into {schema}.{table} values (2)"));
    }
    lab.catch_up();

    let events = lab.events();
    assert_eq!(ops(&events), "rc".repeat(names.len()));
    let named = events.iter().map(|event| (event.json["source"]["schema"].as_str().unwrap(), event.table()));
    assert_eq!(named.collect::<BTreeSet<_>>(), BTreeSet::from(names));
    assert_eq!(events[1].after("i\"d"), 2);
    let folders: BTreeSet<_> = lab.files().iter().map(|file| file.parent().unwrap().to_owned()).collect();
    assert_eq!(folders.len(), names.len());
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn more_tables_than_open_files_allowed_all_arrive() {
    let lab = Lab::start("");
    let each_table = |statement: &str| {
        lab.sql(&format!(
            "do $$ begin for n in 1..400 loop execute format('{statement}', n); end loop; end $$"
        ));
    };
    each_table("create table t%s (id int primary key)");
    lab.set("sinks.0.roll_seconds", 3600);
    lab.catch_up();
    each_table("insert into t%s values (1)");

    lab.launch(&mut lab.command_after("ulimit -n 256", &["run", "--until-caught-up"])).wait().succeeded();

    assert_eq!(lab.events().len(), 400);
}

#[test]
fn paths_in_a_config_are_relative_to_that_config() {
    let lab = Lab::start(&format!("{ITEMS}; insert into items values (1)"));
    lab.write("elsewhere/.keep", "");
    lab.write("key", "a key in a file, of 32 bytes or more\n");
    lab.set("masking.key", "${file:key}");
    let mut run = lab.command(&["run", "--until-caught-up", "--config", "../config.toml"]);

    lab.launch(run.current_dir(lab.path("elsewhere"))).wait().succeeded();

    assert_eq!(ops(&lab.events()), "r");
    assert_eq!(lab.all_files("elsewhere").len(), 1);
    assert!(lab.path("state").is_dir());
}

#[test]
fn standard_output_carries_only_events_in_commit_order_across_tables() {
    let lab = Lab::start(&format!(
        "{ITEMS}; create table notes (id int primary key); insert into items values (1)"
    ));
    lab.set("sinks.0.path", "-");
    let printed = || Event::parse_lines(&lab.catch_up().stdout);
    assert_eq!(ops(&printed()), "r");

    lab.sql("insert into notes values (1); insert into items values (2); truncate notes; delete from items where id = 1");
    let events = printed();

    let order: Vec<_> = events.iter().map(|event| (event.table(), event.op())).collect();
    assert_eq!(order, [("notes", "c"), ("items", "c"), ("notes", "t"), ("items", "d")]);
    assert_eq!(printed(), []);
    assert!(!lab.path("-").exists());
}

#[test]
fn two_sinks_get_the_same_events_under_the_same_ids() {
    let lab = Lab::start(&format!("{ITEMS}; insert into items values (1)"));
    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['*']\n[[sinks]]\nname = 'pipe'\ntype = 'file'\npath = '-'",
    );
    let copied = lab.catch_up().stdout;
    lab.sql("update items set body = 'b'");
    let streamed = lab.catch_up().stdout;

    assert_eq!(ops(&lab.events()), "ru");
    assert_eq!(Event::parse_lines(&(copied + &streamed)), lab.events());
}

#[test]
fn what_a_closed_pipe_did_not_take_comes_with_the_next_run() {
    let lab = Lab::start(ITEMS);
    lab.set("sinks.0.path", "-");
    lab.catch_up();
    // More than a pipe holds, so that a write fails even if the reader is slow to leave.
    lab.sql("insert into items select generate_series(1, 2000)");

    let (_, unread) = std::io::pipe().unwrap();
    let mut run = Process::spawn(lab.command(&["run"]).stdout(unread).stderr(Stdio::null())).unwrap();
    assert_eq!(wait_for("walmask to end", || run.status().unwrap()).code(), Some(1));

    assert_eq!(Event::parse_lines(&lab.catch_up().stdout).len(), 2000);
}

#[test]
fn a_commit_does_not_repeat_many_tables_and_a_lost_list_of_them_is_refused() {
    let lab =
        Lab::start(&(0..40).map(|n| format!("create table t{n} (id int primary key);")).collect::<String>());
    lab.add_standard_output();
    lab.catch_up();
    let lists = || {
        let files = [lab.all_files("state"), lab.all_files("out")].concat().into_iter();
        files
            .filter(|file| file.file_name().unwrap().to_str().unwrap().contains("tables-"))
            .collect::<Vec<_>>()
    };
    lab.failpoints().shorten(Timer::Pace, 10);
    let running = lab.stream();
    let mut rows = 0;
    running.wait_until("checkpoints without tables", || {
        rows += 1;
        lab.sql(&format!("insert into t7 values ({rows})"));
        lab.wait_for_events(&running, rows);
        let is_short = |file| !fs::read_to_string(lab.path(file)).unwrap().contains("public.t8");
        is_short("out/.walmask/manifest.json") && is_short("state/sink-pipe.json")
    });
    running.stop();

    lab.sql("insert into t8 values (1)");
    assert_eq!(lab.catch_up().stdout.lines().count(), 1);
    assert_eq!((lab.events().len(), lists().len()), (rows + 1, 2));

    for (list, (code, checkpoint)) in
        [("state-unusable", "state/sink-pipe.json"), ("sink-failed", "out/.walmask/manifest.json")]
            .into_iter()
            .enumerate()
    {
        fs::remove_file(&lists()[list]).unwrap();
        lab.assert_refused(code).says(checkpoint.rsplit('/').next().unwrap());
        fs::remove_file(lab.path(checkpoint)).unwrap();
        lab.catch_up();
    }
    lab.assert_replays("t7", "id", |_| ());
    assert_eq!(lists().len(), 2);
}
