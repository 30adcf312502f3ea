//! Who may use the editor, and where it writes.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::Project;
use crate::harness::{Running, http_client};

#[test]
fn only_its_own_page_with_this_start_s_token_is_answered() {
    let project = Project::new("python");
    let (editor, other) = (project.edit(), project.edit());
    assert!(editor.site.starts_with("http://127.0.0.1:"));
    let [own, others] = [&editor, &other].map(|it| format!("Bearer {}", it.token));
    let status = |headers: &[(&str, &str)]| editor.send(headers, json!({ "action": "state" }).to_string()).0;
    let (token, as_json) = (("authorization", &*own), ("content-type", "application/json"));

    assert_eq!(status(&[token, as_json, ("origin", editor.site.trim_end_matches('/'))]), 200);
    assert_eq!(status(&[as_json]), 401);
    assert_eq!(status(&[("authorization", &others), as_json]), 401);
    assert_eq!(status(&[token, as_json, ("origin", other.site.trim_end_matches('/'))]), 403);
    assert_eq!(status(&[token, as_json, ("origin", "null")]), 403);
    assert_eq!(status(&[token, as_json, ("host", "editor.example")]), 403);
    assert_eq!(status(&[token, ("content-type", "text/plain")]), 415);
    let page = http_client().get(&editor.site).send().unwrap();
    assert!(page.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    editor.running.stop();
}

#[test]
fn no_path_or_link_leads_out_of_the_folder() {
    let project = Project::new("python");
    fs::create_dir(project.path("outside")).unwrap();
    project.write("outside/secret.py", "theirs");
    symlink("../outside", project.path("acme/door")).unwrap();
    symlink("../outside/secret.py", project.path("acme/link.py")).unwrap();
    symlink("../outside/absent.py", project.path("acme/dangling.py")).unwrap();
    fs::hard_link(project.path("outside/secret.py"), project.path("acme/twin.py")).unwrap();
    let editor = project.edit();
    assert_eq!(editor.state()["skipped"], json!(["dangling.py", "door", "link.py"]));

    let absolute = project.path("outside/new.py");
    for path in ["../outside/new.py", "a/../../new.py", absolute.to_str().unwrap(), ".git/config", "", "a\nb"]
    {
        editor.refuses(
            "write",
            json!({ "path": path, "text": "mine" }),
            "not a path that the editor may write",
        );
    }
    for path in ["door/new.py", "door/secret.py", "link.py", "dangling.py"] {
        editor.refuses("write", json!({ "path": path, "text": "mine", "winner": "page" }), "symbolic link");
    }
    editor.write("twin.py", "mine");

    editor.write("lib/secret.py", "mine");
    editor.ask("save", json!({ "note": "With lib" }));
    fs::remove_dir_all(project.path("acme/lib")).unwrap();
    symlink("../outside", project.path("acme/lib")).unwrap();
    editor.write("cases.toml", "# later");
    editor.refuses("restore", json!({ "version": editor.notes().len() }), "symbolic link");
    assert_eq!(project.read("acme/cases.toml"), "# later");

    symlink("../outside/secret.py", project.path("acme/.plugin.wasm.part")).unwrap();
    editor.refuses("start", json!({ "task": "build" }), "remove the link");
    editor.running.stop();

    fs::remove_dir_all(project.path("acme/.walmask")).unwrap();
    symlink("../outside", project.path("acme/.walmask")).unwrap();
    Running::start(&mut project.walmask(&["plugin", "edit", "acme"]))
        .wait()
        .refused("usage")
        .says("remove the link");
    assert_eq!(fs::read_dir(project.path("outside")).unwrap().count(), 1);
    assert_eq!(project.read("outside/secret.py"), "theirs");
}

#[test]
fn bad_input_is_refused_with_its_remedy() {
    let project = Project::new("python");
    let start = |arguments: &[&str]| Running::start(&mut project.walmask(arguments)).wait();
    start(&["plugin", "edit"]).refused("usage").says("walmask plugin new");
    Running::start(project.walmask(&["plugin", "edit", "acme"]).env("PATH", project.path("empty")))
        .wait()
        .refused("plugin-toolchain")
        .says("install git");

    let editor = project.edit();
    let port = editor.site.trim_end_matches('/').rsplit(':').next().unwrap();
    start(&["plugin", "edit", "acme", "--port", port]).refused("listen-failed").says("another --port");
    editor.refuses("write", editor.edit_of("big.txt", "x".repeat((1 << 20) + 1)), "larger than 1 MB");
    editor.refuses("save", json!({ "note": "two\nlines" }), "in one line");
    editor.refuses("restore", json!({ "version": 2 }), "there is no version 2");
    let rows = json!({ "task": "rows", "options": "", "types": ["text"], "rows": vec![["a"]; 21] });
    editor.refuses("start", rows, "up to 20 rows");
}

#[test]
fn versions_that_came_with_the_folder_cannot_configure_or_redirect_git() {
    let project = Project::new("python");
    project.edit().running.stop();
    let config = "acme/.walmask/versions/.git/config";
    project.write(config, "[log]\nshowSignature = true\n[gpg]\nprogram = theirs\n");
    let editor = project.edit();
    assert_eq!(editor.notes(), ["As the editor found it"]);
    assert!(!project.read(config).contains("theirs"));
    editor.running.stop();

    project.git(&["init", "--quiet"]);
    project.write("acme/.walmask/versions/.git/commondir", "../../../../.git\n");
    Running::start(&mut project.walmask(&["plugin", "edit", "acme"]))
        .wait()
        .refused("state-unusable")
        .says("`commondir`");
    assert_eq!(project.git(&["for-each-ref"]), "");
}
