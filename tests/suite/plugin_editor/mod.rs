//! `walmask plugin edit`, through the requests that its page makes.

mod browser;
mod guards;
mod jobs;
mod versions;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Running, http_client, walmask};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A folder that has a new plugin in `acme`.
struct Project(TempDir);

struct Editor {
    running: Running,
    /// Ends in `/`.
    site: String,
    token: String,
}

impl Project {
    fn new(language: &str) -> Self {
        let project = Self(TempDir::new().unwrap());
        Running::start(&mut project.walmask(&["plugin", "new", "acme", "--lang", language]))
            .wait()
            .succeeded();
        project
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    fn write(&self, file: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(file), text).unwrap();
    }

    fn walmask(&self, arguments: &[&str]) -> Command {
        let mut command = walmask(arguments);
        command.current_dir(self.0.path());
        command
    }

    fn edit(&self) -> Editor {
        self.edit_with(|command| command)
    }

    fn edit_with(&self, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Editor {
        let running = Running::start(prepare(&mut self.walmask(&["plugin", "edit", "acme"])));
        let (site, token) = running.wait_for("its address", || {
            let printed = running.stdout();
            let (site, rest) = printed.split_once("\n\n  ")?.1.split_once("#token=")?;
            Some((site.to_owned(), rest.split_once('\n')?.0.to_owned()))
        });
        Editor { running, site, token }
    }

    /// With the compilers, and the dependencies that the workspace's own plugins were built with.
    fn edit_with_toolchains(&self) -> Editor {
        let root = Path::new(ROOT);
        let rustc = Command::new(root.join("scripts/wasm-rustc")).output().unwrap().stdout;
        self.edit_with(|command| {
            command.env("RUSTC", String::from_utf8(rustc).unwrap().trim_end());
            command.env("WALMASK_COMPONENTIZE_PY", root.join("target/test-venv/bin/componentize-py"));
            command.env("CARGO_TARGET_DIR", root.join("target/wasm")).env("CARGO_NET_OFFLINE", "true")
        })
    }

    fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", env::var_os("PATH").unwrap()).current_dir(self.0.path());
        git.args(["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]).args(arguments);
        Running::start(&mut git).wait().succeeded().stdout
    }
}

impl Editor {
    fn send(&self, headers: &[(&str, &str)], body: String) -> (u16, String) {
        let request = http_client().post(format!("{}api/editor", self.site)).body(body);
        let response =
            headers.iter().fold(request, |it, (name, value)| it.header(*name, *value)).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    fn try_to(&self, action: &str, mut fields: Value) -> (u16, String) {
        fields["action"] = action.into();
        let bearer = format!("Bearer {}", self.token);
        self.send(&[("authorization", &bearer), ("content-type", "application/json")], fields.to_string())
    }

    #[track_caller]
    fn ask(&self, action: &str, fields: Value) -> Value {
        let (status, body) = self.try_to(action, fields);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    #[track_caller]
    fn refuses(&self, action: &str, fields: Value, why: &str) {
        let (status, body) = self.try_to(action, fields);
        assert!(status == 400 && body.contains(why), "expected `{why}`: {status} {body}");
    }

    fn state(&self) -> Value {
        self.ask("state", json!({}))
    }

    /// An edit of the file as it is now.
    fn edit_of(&self, path: &str, text: impl Into<Value>) -> Value {
        json!({ "path": path, "text": text.into(), "base": self.state()["files"][path]["digest"] })
    }

    #[track_caller]
    fn write(&self, path: &str, text: impl Into<Value>) {
        self.ask("write", self.edit_of(path, text));
    }

    /// Oldest first.
    fn notes(&self) -> Vec<String> {
        let state = self.state();
        state["versions"]
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .map(|it| it["note"].as_str().unwrap().into())
            .collect()
    }

    #[track_caller]
    fn finished_job(&self) -> Value {
        self.running
            .wait_for("the job", || Some(self.state()["job"].take()).filter(|it| !it["outcome"].is_null()))
    }
}
