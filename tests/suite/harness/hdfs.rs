//! Hadoop's NameNode and DataNode, each a process. Tests look at the files through its own WebHDFS.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::Client;
use reqwest::{Method, StatusCode};
use serde_json::Value;
use walmask::demo::cleanup::Scratch;

use super::kafka_server::free_port;
use super::{Lab, Running, manual, wait_until};

/// Owns `/lake`.
pub const WRITER: &str = "writer";
/// The NameNode runs as this one, who is therefore its superuser.
const ADMIN: &str = "admin";

/// For the tests that do not disturb it.
pub static SHARED: LazyLock<Hdfs> = LazyLock::new(Hdfs::start);

pub struct Hdfs {
    pub port: u16,
    web_port: u16,
    client: Client,
    pub name_node: Option<Running>,
    pub data_node: Option<Running>,
    folder: Scratch,
}

/// Writes `hdfs-site.xml` in a folder.
pub fn write_site(folder: &Path, settings: &[(&str, String)]) {
    let property = |(name, value): &(&str, String)| {
        format!("<property><name>{name}</name><value>{value}</value></property>\n")
    };
    let properties: String = settings.iter().map(property).collect();
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("hdfs-site.xml"), format!("<configuration>\n{properties}</configuration>\n"))
        .unwrap();
}

impl Hdfs {
    pub fn start() -> Self {
        let (folder, port, web_port) = (Scratch::new().unwrap(), free_port(), free_port());
        let loopback = |port: u16| format!("127.0.0.1:{port}");
        let fixed = [
            ("dfs.datanode.hostname", "127.0.0.1"),
            ("dfs.namenode.datanode.registration.ip-hostname-check", "false"),
            ("dfs.replication", "1"),
            // A file of a few megabytes has several blocks.
            ("dfs.blocksize", "4m"),
            ("dfs.heartbeat.interval", "1s"),
            ("dfs.namenode.safemode.extension", "0"),
            ("dfs.namenode.resource.du.reserved", "0"),
            ("hadoop.security.group.mapping", "org.apache.hadoop.security.NullGroupsMapping"),
        ];
        let mut settings = vec![
            ("fs.defaultFS", format!("hdfs://{}", loopback(port))),
            ("hadoop.tmp.dir", folder.path().display().to_string()),
            ("dfs.namenode.http-address", loopback(web_port)),
            ("dfs.datanode.address", loopback(free_port())),
            ("dfs.datanode.http.address", loopback(free_port())),
            ("dfs.datanode.ipc.address", loopback(free_port())),
        ];
        settings.extend(fixed.map(|(name, value)| (name, value.to_owned())));
        write_site(folder.path(), &settings);
        fs::copy(folder.path().join("hdfs-site.xml"), folder.path().join("core-site.xml")).unwrap();

        let mut hdfs =
            Self { port, web_port, client: super::http_client(), name_node: None, data_node: None, folder };
        Running::start(hdfs.java("server.namenode.NameNode").arg("-format")).wait().succeeded();
        hdfs.revive();
        hdfs.make_folder("lake", WRITER);
        hdfs
    }

    /// Starts the nodes that are not running, and waits until a file can be written.
    pub fn revive(&mut self) {
        if self.name_node.is_none() {
            self.name_node = Some(Running::start(&mut self.java("server.namenode.NameNode")));
        }
        if self.data_node.is_none() {
            self.data_node = Some(Running::start(&mut self.java("server.datanode.DataNode")));
        }
        wait_until("HDFS to take a file", || {
            assert!([&self.name_node, &self.data_node].into_iter().flatten().all(|it| it.status().is_none()));
            let put = self.client.put(self.url("probe", "CREATE&overwrite=true")).body("probe").send();
            put.is_ok_and(|response| response.status().is_success())
        });
    }

    /// `hdfs dfsadmin`.
    pub fn administer(&self, arguments: &[&str]) {
        Running::start(self.java("tools.DFSAdmin").args(arguments)).wait().succeeded();
    }

    pub fn make_folder(&self, path: &str, owner: &str) {
        self.call(Method::PUT, path, "MKDIRS").unwrap();
        self.call(Method::PUT, path, &format!("SETOWNER&owner={owner}")).unwrap();
    }

    fn java(&self, class: &str) -> Command {
        let jars = manual::path("target/hadoop");
        assert!(jars.exists(), "run scripts/test-hdfs, as `make test-long` does");
        let mut command = Command::new("java");
        command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-XX:-UsePerfData"]);
        command.args(["-Djava.io.tmpdir=.", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
        command
            .arg("-cp")
            .arg(format!(".:{}/*", jars.display()))
            .arg(format!("org.apache.hadoop.hdfs.{class}"));
        command.current_dir(self.folder.path()).env("HADOOP_USER_NAME", ADMIN).stdin(Stdio::null());
        command
    }

    fn url(&self, path: &str, operation: &str) -> String {
        let parts = path.split('/').map(|part| format!("/{}", utf8_percent_encode(part, NON_ALPHANUMERIC)));
        let (port, path) = (self.web_port, parts.collect::<String>());
        format!("http://127.0.0.1:{port}/webhdfs/v1{path}?user.name={ADMIN}&op={operation}")
    }

    fn call(&self, method: Method, path: &str, operation: &str) -> Option<Vec<u8>> {
        let response = self.client.request(method, self.url(path, operation)).send().unwrap();
        (response.status() != StatusCode::NOT_FOUND)
            .then(|| response.error_for_status().unwrap().bytes().unwrap().into())
    }

    fn files_under(&self, folder: &str) -> Vec<String> {
        let Some(listing) = self.call(Method::GET, folder, "LISTSTATUS") else { return Vec::new() };
        let listing: Value = serde_json::from_slice(&listing).unwrap();
        let files = listing["FileStatuses"]["FileStatus"].as_array().unwrap().iter().flat_map(|entry| {
            let path = format!("{folder}/{}", entry["pathSuffix"].as_str().unwrap());
            if entry["type"] == "DIRECTORY" { self.files_under(&path) } else { vec![path] }
        });
        files.collect()
    }

    /// Sends a lab's first sink to a folder of its own, with `TMPDIR` at `tmp`.
    pub fn serve(&self, lab: &Lab) {
        lab.set("sinks.0.path", format!("hdfs://127.0.0.1:{}/lake/{}", self.port, lab.name));
        lab.env("HADOOP_USER_NAME", WRITER);
        fs::create_dir_all(lab.path("tmp")).unwrap();
        lab.env("TMPDIR", lab.path("tmp").to_str().unwrap());
    }

    /// Makes `out` a copy of the lab's folder. The hidden files are empty there, since one may be half written.
    pub fn download(&self, lab: &Lab) {
        let (_, folder) = (fs::remove_dir_all(lab.path("out")), format!("lake/{}", lab.name));
        for path in self.files_under(&folder) {
            let bytes = if path.contains("/.walmask/") {
                Some(Vec::new())
            } else {
                self.call(Method::GET, &path, "OPEN")
            };
            let file = lab.path(path.replacen(&folder, "out", 1));
            fs::create_dir_all(file.parent().unwrap())
                .and_then(|()| fs::write(file, bytes.unwrap()))
                .unwrap();
        }
    }
}
