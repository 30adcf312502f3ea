//! The pages, in Chromium. The steps are in `tests/browser/console.py`.

use std::env;

use super::{RULES, TOKEN, shop};
use crate::harness::{Running, python};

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

    let mut script = python::script_in("browser", "console.py");
    script.args([&format!("http://{}/", running.address()), TOKEN]);
    script.env("PATH", env::var_os("PATH").unwrap()).env("HOME", lab.path("captured"));
    Running::start(&mut script).wait().succeeded();
    running.stop();
}
