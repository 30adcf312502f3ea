//! The server that the demo and these tests run on.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use walmask::demo::cluster::{Cluster, Options, SUPERUSER};

#[test]
fn other_local_users_have_no_way_in() {
    let cluster = Cluster::start(Options::default()).unwrap();
    let log_in = |url: String| {
        let mut psql = Command::new(cluster.program("psql"));
        psql.env_clear().args(["--no-psqlrc", "--no-password", "--command=select", &url]).output().unwrap()
    };

    assert!(log_in(cluster.url("postgres")).status.success());
    let stranger = log_in(format!("postgres://{SUPERUSER}@127.0.0.1:{}/postgres", cluster.port()));
    assert!(String::from_utf8_lossy(&stranger.stderr).contains("no password supplied"));
    assert_eq!(cluster.socket_folder().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let addresses = cluster.session("postgres").unwrap().query("show listen_addresses").unwrap();
    assert_eq!(addresses, [[Some("127.0.0.1".to_owned())]]);
}

#[test]
fn it_keeps_its_data_and_settings_until_it_is_dropped() {
    let cluster = Cluster::start(Options { settings: &[("cluster_name", "it's mine")], hba: &[] }).unwrap();
    let query = |sql| cluster.session("postgres").unwrap().query(sql).unwrap();
    query("create table kept as select 7");

    cluster.restart().unwrap();
    assert_eq!(
        query("table kept; show cluster_name"),
        [[Some("7".to_owned())], [Some("it's mine".to_owned())]]
    );

    let (folder, session) = (cluster.socket_folder(), cluster.session("postgres").unwrap());
    drop(cluster);
    assert!(!folder.parent().unwrap().exists());
    assert!(session.query("select").is_err());
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let options = Options { settings: &[("max_connections", "0")], hba: &[] };
    let error = Cluster::start(options).err().unwrap();
    assert!(error.message.contains("contains errors"), "{error}");
}
