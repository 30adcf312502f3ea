//! A MariaDB server of a test's own, with the database `shop`, which `reader` may read with the password `far-secret`.

use std::fs;
use std::process::{Command, Stdio};

use walmask::demo::cleanup::Scratch;

use super::Running;
use super::kafka_server::free_port;

pub struct MariaDb {
    pub port: u16,
    _process: Running,
    folder: Scratch,
}

/// Debian has the server outside a user's `PATH`.
fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    command.arg("--no-defaults").stdin(Stdio::null());
    command
}

impl MariaDb {
    pub fn start() -> Self {
        let (folder, port) = (Scratch::new().unwrap(), free_port());
        let root = folder.path().display();
        let setup = "create database shop character set utf8mb4;
                     create user reader@'127.0.0.1' identified by 'far-secret';
                     grant select on shop.* to reader@'127.0.0.1';\n";
        fs::write(folder.path().join("setup.sql"), setup).unwrap();
        let mut options = vec![format!("--datadir={root}/data"), "--innodb-log-file-size=8M".to_owned()];
        // A server that starts deletes the temporary tables that it finds.
        options.push(format!("--tmpdir={root}"));
        options.extend(rustix::process::geteuid().is_root().then(|| "--user=root".to_owned()));
        let mut install = program("mariadb-install-db");
        install.args(["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]);
        Running::start(install.args(&options)).wait().succeeded();

        let mut server = program("mariadbd");
        server.args(&options).args([
            "--bind-address=127.0.0.1",
            "--skip-name-resolve",
            &format!("--port={port}"),
        ]);
        server.args([format!("--socket={root}/socket"), format!("--init-file={root}/setup.sql")]);
        let process = Running::start(&mut server);
        process.wait_for_log("ready for connections");
        Self { port, _process: process, folder }
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) {
        let mut client = program("mariadb");
        client.arg(format!("--socket={}/socket", self.folder.path().display()));
        client.args(["--user=root", "--default-character-set=utf8mb4", "shop", "--execute", statements]);
        Running::start(&mut client).wait().succeeded();
    }
}
