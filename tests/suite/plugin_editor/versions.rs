//! Versions, and that no text is lost.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::Project;
use crate::harness::files_under;

const ODD_NAME: &str = "data/-\"é\" $(x).txt";
const ODD_TEXT: &str = "\u{feff}a\r\ndone\r\nno newline";

#[test]
fn a_restore_gives_back_every_byte_and_keeps_what_it_replaces() {
    let project = Project::new("python");
    let original = project.read("acme/plugin.py");
    project.write("acme/table.bin", [0xff, 0]);
    fs::set_permissions(project.path("acme/plugin.py"), PermissionsExt::from_mode(0o600)).unwrap();
    let editor = project.edit();
    editor.write(ODD_NAME, ODD_TEXT);
    editor.write("plugin.py", original.replace("user-", "member-"));
    editor.ask("save", json!({ "note": "--amend <b>" }));
    let diff = editor.ask("diff", json!({ "from": 1, "to": 2 }));
    assert_eq!([&diff[0]["path"], &diff[0]["change"], &diff[1]["path"]], [ODD_NAME, "added", "plugin.py"]);
    assert!(
        diff[1]["hunks"]
            .as_str()
            .unwrap()
            .contains("\n+def example(value: str, *, prefix: str = \"member-\")")
    );

    project.write("acme/plugin.py", "# in no version");
    editor.ask("restore", json!({ "version": 1 }));
    assert_eq!(project.read("acme/plugin.py"), original);
    assert!(!project.path("acme").join(ODD_NAME).exists());
    let state = editor.state();
    assert_eq!(state["source"], state["versions"][2]["source"]);
    editor.running.stop();

    let editor = project.edit();
    editor.ask("restore", json!({ "version": 3 }));
    assert_eq!(editor.notes(), ["As the editor found it", "--amend <b>", "Before restoring version 1"]);
    assert_eq!(project.read("acme/plugin.py"), "# in no version");
    assert_eq!(project.read(&format!("acme/{ODD_NAME}")), ODD_TEXT);
    assert_eq!(fs::read(project.path("acme/table.bin")).unwrap(), [0xff, 0]);
    assert_eq!(project.path("acme/plugin.py").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(project.git(&["-C", "acme/.walmask/versions", "show", "HEAD~2:plugin.py"]), original);
}

#[test]
fn a_file_that_changed_on_disk_is_not_overwritten_and_the_text_that_loses_is_kept() {
    let project = Project::new("python");
    let editor = project.edit();
    let mut edit = editor.edit_of("plugin.py", "# page");
    project.write("acme/plugin.py", "# disk");
    editor.refuses("write", edit.clone(), "has changed on disk");
    editor.refuses("write", json!({ "path": "cases.toml", "text": "" }), "has changed on disk");
    let newest = |file: &str| project.git(&["-C", "acme/.walmask/versions", "show", &format!("HEAD:{file}")]);

    edit["winner"] = "disk".into();
    editor.ask("write", edit.clone());
    assert_eq!([project.read("acme/plugin.py"), newest("plugin.py")], ["# disk", "# page"]);
    edit["winner"] = "page".into();
    editor.ask("write", edit);
    assert_eq!([project.read("acme/plugin.py"), newest("plugin.py")], ["# page", "# disk"]);

    editor.write("notes.txt", "soon gone");
    editor.write("notes.txt", None::<&str>);
    assert!(!project.path("acme/notes.txt").exists());
    assert_eq!(newest("notes.txt"), "soon gone");
}

#[test]
fn the_author_s_repository_is_left_as_it_was() {
    let project = Project::new("python");
    project.git(&["init", "--quiet"]);
    project.git(&["add", "."]);
    project.git(&["commit", "--quiet", "--message", "Theirs"]);
    project.write("acme/cases.toml", "# staged");
    project.git(&["add", "."]);
    let repository = || files_under(&project.path(".git")).into_iter().map(|it| (fs::read(&it).unwrap(), it));
    let before: Vec<_> = repository().collect();

    // As when one of the author's git hooks or aliases starts it.
    let variables =
        [("GIT_DIR", ".git"), ("GIT_INDEX_FILE", ".git/index"), ("GIT_OBJECT_DIRECTORY", ".git/objects")];
    let editor =
        project.edit_with(|command| command.envs(variables.map(|(name, it)| (name, project.path(it)))));
    editor.write("plugin.py", "# mine");
    editor.ask("save", json!({ "note": "Mine" }));
    editor.ask("restore", json!({ "version": 1 }));
    assert!(repository().eq(before));
    assert_eq!(project.git(&["status", "--porcelain"]), "M  acme/cases.toml\n");

    project.git(&["clean", "-xdf"]);
    assert_eq!(editor.notes(), ["As the editor found it", "Mine"]);
}

#[test]
fn private_files_stay_private_in_the_versions_and_come_back_with_their_modes() {
    let project = Project::new("python");
    let mode_of = |path: &str| project.path(path).metadata().unwrap().permissions().mode() & 0o777;
    let modes = [("acme/data", 0o700), ("acme/data/real names.txt", 0o600), ("acme/make.sh", 0o755)];
    let editor = project.edit();
    editor.write("data/real names.txt", "Ada");
    editor.write("make.sh", "true");
    editor.ask("save", json!({ "note": "Before chmod" }));
    for (path, mode) in modes {
        fs::set_permissions(project.path(path), PermissionsExt::from_mode(mode)).unwrap();
    }

    editor.ask("restore", json!({ "version": 1 }));
    assert!(!project.path("acme/data").exists());
    editor.ask("restore", json!({ "version": 3 }));
    assert_eq!(modes.map(|(path, _)| (path, mode_of(path))), modes);
    assert_eq!(mode_of("acme/.walmask"), 0o700);
}

#[test]
fn a_restore_turns_a_file_into_a_folder_and_back() {
    let project = Project::new("python");
    project.write("acme/names", "a file");
    let editor = project.edit();
    editor.write("names", None::<&str>);
    editor.write("names/en/first.txt", "Ada");
    editor.ask("save", json!({ "note": "A folder" }));

    project.write("acme/names/table.bin", [0xff, 0]);
    editor.refuses("restore", json!({ "version": 1 }), "out of the way");
    assert_eq!(project.read("acme/names/en/first.txt"), "Ada");
    fs::remove_file(project.path("acme/names/table.bin")).unwrap();
    fs::create_dir(project.path("acme/names/empty")).unwrap();
    editor.ask("restore", json!({ "version": 1 }));
    assert_eq!(project.read("acme/names"), "a file");
    editor.ask("restore", json!({ "version": 2 }));
    assert_eq!(project.read("acme/names/en/first.txt"), "Ada");

    editor.write("names/en/first.txt", None::<&str>);
    assert!(!project.path("acme/names").exists());
}
