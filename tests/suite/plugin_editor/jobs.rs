//! Syntax checks and builds.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread;

use serde_json::{Value, json};

use super::{Editor, Project};
use crate::harness::{http_client, wait_until};

#[test]
fn syntax_errors_are_found_at_their_lines_in_text_that_is_not_written() {
    let project = Project::new("rust");
    let editor = project.edit();
    let lines = |path: &str, text: &str| -> Vec<Value> {
        let problems = editor.ask("check", json!({ "path": path, "text": text }));
        problems.as_array().unwrap().iter().map(|problem| problem["line"].clone()).collect()
    };
    assert_eq!(lines("src/lib.rs", "//! Masks\nfn a() {\n    let b = ;\n}\n"), [3]);
    assert_eq!(lines("plugin.py", "# é\ndef a(:\n    pass\n"), [2]);
    assert_eq!(lines("cases.toml", "[[tests]]\nmask = example\n"), [2]);
    assert_eq!(lines("table.json", "{\n\n,}"), [3]);
    assert_eq!(lines("plugin.js", "import a from 'a';\n\nconst b = ;\n"), [3]);
    assert_eq!(lines("plugin.go", "package main\n\nvar b = )\n"), [3]);
    assert!(lines("plugin.js", "import 'missing';\nconsole.log('<anon>:1: ran');").is_empty());
    assert!(lines("plugin.go", "package main\nvar  a = missing").is_empty());
    assert!(lines("src/lib.rs", &project.read("acme/src/lib.rs")).is_empty());
    assert!(lines("plugin.py", "open('ran', 'w')").is_empty());
    assert!(!project.path("acme/ran").exists());
}

#[test]
fn a_compiler_that_hangs_ends_with_the_job_or_with_the_editor() {
    let project = Project::new("python");
    // It holds a lock for as long as it lives.
    project.write(
        "compiler",
        "#!/bin/sh\n[ $1 = --version ] && exec echo componentize-py 0.25.1\nexec python3 -c \"import fcntl, sys, time
held = open('../held', 'w'); fcntl.flock(held, fcntl.LOCK_EX); print('hanging', file=sys.stderr); time.sleep(300)\"",
    );
    fs::set_permissions(project.path("compiler"), PermissionsExt::from_mode(0o755)).unwrap();
    let editor = project.edit_with(|command| command.env("WALMASK_COMPONENTIZE_PY", "./compiler"));
    let has_ended = || File::open(project.path("held")).unwrap().try_lock().is_ok();
    let hang = || {
        editor.ask("start", json!({ "task": "build" }));
        editor.running.wait_until("the compiler", || editor.state()["job"]["output"] == "hanging\n");
        assert!(!has_ended());
    };

    hang();
    editor.refuses("start", json!({ "task": "test" }), "still running");
    editor.ask("stop", json!({}));
    assert_eq!(editor.finished_job()["outcome"], "stopped");
    wait_until("the compiler to end", has_ended);
    hang();
    editor.running.stop();
    wait_until("the compiler to end", has_ended);
}

#[test]
fn a_syntax_check_that_hangs_ends_with_the_editor() {
    let project = Project::new("rust");
    // It holds a lock for as long as it lives.
    project.write(
        "parser",
        "#!/bin/sh\ncd \"${0%/*}\"\nexec python3 -c \"import fcntl, time
held = open('held', 'w'); fcntl.flock(held, fcntl.LOCK_EX); open('hanging', 'w'); time.sleep(300)\"",
    );
    fs::set_permissions(project.path("parser"), PermissionsExt::from_mode(0o755)).unwrap();
    let editor = project.edit_with(|command| command.env("RUSTC", project.path("parser")));
    let check = http_client()
        .post(format!("{}api/editor", editor.site))
        .bearer_auth(&editor.token)
        .header("content-type", "application/json")
        .body(json!({ "action": "check", "path": "src/lib.rs", "text": "" }).to_string());
    thread::spawn(move || check.send().is_ok());
    editor.running.wait_until("the parser", || project.path("hanging").exists());

    editor.running.stop();
    wait_until("the parser to end", || File::open(project.path("held")).unwrap().try_lock().is_ok());
}

#[track_caller]
fn assert_build_fails_at(editor: &Editor, file: &str, line: usize, words: &str) {
    editor.ask("start", json!({ "task": "test" }));
    let job = editor.finished_job();
    let problem = &job["problems"][0];
    assert_eq!(
        json!([job["outcome"], problem["file"], problem["line"]]),
        json!(["failed", file, line]),
        "{job}"
    );
    assert!(problem["message"].as_str().unwrap().starts_with(words), "{job}");
}

#[track_caller]
fn assert_builds_and_passes(editor: &Editor) {
    editor.ask("start", json!({ "task": "test" }));
    let job = editor.finished_job();
    assert!(job["outcome"] == "passed" && job["output"].as_str().unwrap().contains("2 passed"), "{job}");
    let state = editor.state();
    assert_eq!(state["build"]["masks"], json!(["example"]));
    let mut shown = state["files"].as_object().unwrap().keys();
    assert!(shown.all(|path| !path.contains('/')), "{state}");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn an_exception_in_a_python_build_is_at_its_line_and_the_mended_plugin_passes() {
    let project = Project::new("python");
    let editor = project.edit_with_toolchains();
    editor.write("names.py", "FIRST = ['Ada']\nLAST = FRIST\n");
    editor.write("plugin.py", format!("import names\n{}", project.read("acme/plugin.py")));
    assert_build_fails_at(&editor, "names.py", 2, "NameError: name 'FRIST'");
    editor.write("names.py", "FIRST = ['Ada']\n");
    assert_builds_and_passes(&editor);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn errors_in_a_javascript_build_are_at_their_lines_and_the_mended_plugin_passes() {
    let project = Project::new("js");
    assert!(
        Command::new("npm")
            .arg("install")
            .current_dir(project.path("acme"))
            .output()
            .unwrap()
            .status
            .success()
    );
    let editor = project.edit_with_toolchains();
    editor.write("plugin.js", format!("import './names.ts';\n{}", project.read("acme/plugin.js")));
    for (names, line, words) in [
        ("type Name = string;\nconst first: Name = ;\n", 2, "Unexpected \";\""),
        ("type Name = string;\n\nconsole.log(frist as Name);\n", 3, "ReferenceError: frist is not defined"),
        (
            "import { mask } from 'walmask-sdk';\nmask('a', { determinstic: false }, String);",
            2,
            "TypeError: a mask cannot",
        ),
    ] {
        editor.write("names.ts", names);
        assert_build_fails_at(&editor, "names.ts", line, words);
    }
    editor.write("names.ts", "export const first: string = 'Ada';\n");
    assert_builds_and_passes(&editor);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn an_error_in_a_go_build_is_at_its_line_and_the_mended_plugin_passes() {
    let project = Project::new("go");
    let editor = project.edit_with_toolchains();
    editor.write("names.go", "package main\n\nvar last = frist\n");
    assert_build_fails_at(&editor, "names.go", 3, "undefined: frist");
    editor.write("names.go", "package main\n");
    assert_builds_and_passes(&editor);
}
