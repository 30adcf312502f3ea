//! The pages, in Chromium. The steps are in `tests/browser/console.py`.

use std::env;

use super::{RULES, TOKEN, shop};
use crate::harness::{Lab, Running, python};

pub fn play_in_chromium(story: &str, lab: &Lab, running: &Running) {
    let mut script = python::script_in("browser", "console.py");
    script.args([story, &format!("http://{}/", running.address()), TOKEN]);
    script.env("PATH", env::var_os("PATH").unwrap()).env("HOME", lab.path("captured"));
    Running::start(&mut script).wait().succeeded();
}

#[test]
fn a_user_signs_in_edits_a_rule_sees_the_result_and_is_shown_markup_as_text() {
    let lab = shop();
    lab.sql(r#"create table "<script>document.title='run'</script>" ("<img src=x>" int primary key)"#);
    lab.sql("create table profiles (id int primary key, doc jsonb, nick text)");
    lab.rules(&format!("{RULES}\n[[rules]]\ntables = ['public.<script>*', 'public.profiles']\nkeep = ['*']"));
    lab.mask_with("profiles.doc", r#"keep_paths = ["$.name"], rest = "redact""#);
    lab.mask_with("profiles.nick", "with = 'hash', when = 'id > 0'");
    lab.plugin("demo", "pseudonym");
    lab.set("http.token", TOKEN);
    let running = lab.stream();

    play_in_chromium("edit-rules", &lab, &running);
    running.stop();
}

#[test]
fn a_user_watches_many_backfills_and_a_sink_that_is_set_aside() {
    let lab = Lab::start(
        "do $$ begin for n in 1..30 loop
           execute format('create table t%s (id int primary key); insert into t%1$s select generate_series(1, 5000);
                           analyze t%1$s', n);
         end loop; end $$",
    );
    lab.set("source.backfill_rows_per_second", 100);
    lab.set("http.token", TOKEN);
    let replica = lab.add_replica("staging", "");
    let proxy = replica.proxy();
    proxy.refuse(true);
    let running = lab.spawn();

    play_in_chromium("watch-backfills", &lab, &running);
    running.stop();
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_hasty_user_on_a_slow_link_loses_no_edit_and_makes_none_by_accident() {
    let lab =
        Lab::start("create table users (id int primary key, a text, b text, c text, d text, e text, f text)");
    lab.rules(
        "[[rules]]\ntables = ['public.users']\nkeep = ['id', 'a', 'b']\nomit = ['c', 'd']
mask = [{ columns = ['e'], with = 'hash' }, { columns = ['f'], with = 'partial' }]",
    );
    lab.set("http.token", TOKEN);
    let running = lab.stream();

    play_in_chromium("edit-hastily", &lab, &running);
    running.stop();
}
