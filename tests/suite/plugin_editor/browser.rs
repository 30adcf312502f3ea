//! The page, in Chromium. The steps are in `tests/browser/editor.py`.

use std::{env, fs};

use super::{Project, ROOT};
use crate::harness::{Running, plugins, python};

#[test]
#[ignore = "long: `make test-long` runs it"]
fn an_author_edits_a_mask_sees_an_error_mends_it_and_restores_an_earlier_version() {
    plugins::build("faulty");
    let project = Project::new("rust");
    fs::copy(format!("{ROOT}/Cargo.lock"), project.path("acme/Cargo.lock")).unwrap();
    let editor = project.edit_with_toolchains();

    let mut script = python::script_in("browser", "editor.py");
    script.args([&editor.site, &editor.token]).arg(project.path("acme"));
    script.env("PATH", env::var_os("PATH").unwrap()).env("HOME", project.path("home"));
    Running::start(&mut script).wait().succeeded();
    editor.running.stop();
}
