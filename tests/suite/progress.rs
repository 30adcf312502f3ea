//! A snapshot's progress, on a terminal and in the metrics.

use regex::Regex;

use crate::harness::Lab;
use crate::harness::terminal::screen;

const NOTES: &str = "create table notes (id int primary key, body text) with (autovacuum_enabled = off);
    insert into notes select n, case n when 15000 then 'hold here' else 'some text' end from generate_series(1, 20000) n;
    analyze notes";

#[test]
fn a_terminal_shows_a_bar_with_an_estimate_below_whole_log_lines() {
    let lab = Lab::start(NOTES);
    lab.env("RUST_LOG", "trace");
    let proxy = lab.proxy();
    proxy.hold_at("hold here");
    let running = lab.on_a_terminal("run --until-caught-up");
    proxy.wait_until_held(&running);
    let bar = Regex::new(r"^public\.notes █+.?░+ [\d,]{5,} of about 20,000 rows, \w+ left$").unwrap();
    running.wait_until("the bar", || screen(&running.stdout()).last().is_some_and(|line| bar.is_match(line)));

    proxy.release();
    let lines = screen(&running.wait().succeeded().stdout);

    let whole =
        Regex::new(r"^([\dT:.-]+Z +[A-Z]+ [^█░]+|Delivered 20000 events.*|  public.notes  20000)$").unwrap();
    assert!(lines.iter().all(|line| whole.is_match(line)), "{lines:#?}");
    let masked = lines.iter().filter_map(|line| line.split_once(" masked ")?.1.split_once(' '));
    assert_eq!(masked.map(|(events, _)| events.parse::<u32>().unwrap()).sum::<u32>(), 20_000, "{lines:#?}");
}

#[test]
fn many_tables_get_eight_bars_under_their_number() {
    let lab = Lab::start(
        "do $$ begin for n in 1..20 loop
           execute format('create table t%s (id int primary key); insert into t%1$s select generate_series(1, 40);
                           analyze t%1$s', n);
         end loop; end $$",
    );
    lab.set("source.backfill_rows_per_second", 100);
    let output = lab.on_a_terminal("run --until-caught-up").wait().succeeded().stdout;

    let frames = output.split("20 tables left to copy").skip(1);
    let bars = frames.map(|frame| frame.split("\x1b[2K").next().unwrap().matches(" of about ").count());
    assert_eq!(bars.max(), Some(8));
    let lines = screen(&output);
    assert!(lines.iter().all(|it| !it.contains("left to copy") && !it.contains(" of about ")), "{lines:#?}");
}

#[test]
fn no_bar_is_drawn_into_a_file_among_json_logs_or_among_events() {
    let lab =
        Lab::start("create table notes (id int primary key); insert into notes values (1); analyze notes");
    let copy_on_a_terminal = |arguments: &str| {
        lab.walmask(&["resync", "--all"]).succeeded();
        lab.on_a_terminal(&format!("run --until-caught-up {arguments}"))
            .wait()
            .succeeded()
            .says("copied 1 row")
    };
    lab.catch_up().never_says("of about").never_says("\x1b");
    copy_on_a_terminal("").says("of about");
    copy_on_a_terminal("--log-format json").never_says("\x1b");
    lab.add_standard_output();
    copy_on_a_terminal("").never_says("of about");
}

#[test]
fn the_estimate_sums_partitions_follows_growth_and_gives_way_to_the_count() {
    let lab = Lab::start(
        "create table parts (id int primary key, body text) partition by range (id);
         create table low partition of parts for values from (0) to (10000) with (autovacuum_enabled = off);
         create table high partition of parts for values from (10000) to (90000) with (autovacuum_enabled = off);
         create table unused partition of parts default;
         insert into parts select n, 'some text' from generate_series(0, 19999) n;
         analyze parts;
         insert into parts select n, case n when 25000 then 'hold here' else 'some text' end
         from generate_series(20000, 29999) n",
    );
    let proxy = lab.proxy();
    proxy.hold_at("hold here");
    let running = lab.spawn();
    let gauges = || {
        let metrics = running.metrics();
        ["rows", "estimated_rows", "tables_left"]
            .map(|name| metrics.sum(&format!("walmask_snapshot_{name}"), &[]).unwrap_or(0.0))
    };
    proxy.wait_until_held(&running);
    running.wait_until("some rows to be counted", || gauges()[0] > 0.0);
    let [rows, estimate, tables_left] = gauges();
    assert!(rows <= 25_000.0 && (29_000.0..31_000.0).contains(&estimate), "{rows} of {estimate}");
    assert_eq!(tables_left, 1.0);

    proxy.release();
    running.wait_until("the copy to end", || gauges()[2] == 0.0);
    assert_eq!(gauges(), [30_000.0, 30_000.0, 0.0]);
    running.stop();
}

#[test]
fn a_table_without_statistics_shows_a_count_and_its_name_cannot_steer_the_terminal() {
    let lab = Lab::start("select");
    lab.sql(
        "create table \"a\x1b[2Jb\" (id int primary key) with (autovacuum_enabled = off);
         set local track_counts = off; insert into \"a\x1b[2Jb\" values (1)",
    );
    let outcome = lab.on_a_terminal("run --until-caught-up").wait().succeeded();
    outcome.says(" rows in ").says("a\\u{1b}[2Jb").never_says("of about").never_says("\x1b[2J");
}
