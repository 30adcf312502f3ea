//! Makes a client from Hadoop's settings that starts at a NameNode which answers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use futures_util::future::select_ok;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use roxmltree::{Document, Node, ParsingOptions};
use tokio::runtime::Handle;

/// Enough to find the active NameNode. Longer outages are for the pipeline's own retries, which say what is wrong.
const FAILOVER: [(&str, &str); 2] =
    [("dfs.client.failover.max.attempts", "5"), ("dfs.client.failover.sleep.max.millis", "200")];
/// Tries the NameNodes in order. The others would first ask each whether it is an observer, also a silent one.
const IN_ORDER: &str = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";
/// How long the search for the active NameNode may take.
const PROBE: Duration = Duration::from_secs(10);

type Settings = HashMap<String, String>;

/// The client goes on to the next NameNode after an error, but waits for ever for a silent one. So all are asked at
/// once, and the one that serves comes first. After a fault the sink is opened again, and so gets a new client.
pub async fn connect(authority: &str) -> Result<Client, HdfsError> {
    let mut settings = trimmed_settings();
    settings.extend(FAILOVER.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let build = |settings: Settings| {
        let client = ClientBuilder::new().with_url(format!("hdfs://{authority}")).with_config(settings);
        client.with_io_runtime(Handle::current()).build()
    };
    let default = settings.get("fs.defaultFS").and_then(|it| it.strip_prefix("hdfs://")?.split('/').next());
    let service = default.filter(|_| authority.is_empty()).unwrap_or(authority).to_owned();
    let list = format!("dfs.ha.namenodes.{service}");
    let Some(listed) = settings.remove(&list) else { return build(settings) };
    let mut nodes: Vec<_> = listed.split(',').map(str::trim).collect();
    settings.insert(format!("dfs.client.failover.proxy.provider.{service}"), IN_ORDER.to_owned());
    let of = |nodes: &[&str]| settings.clone().into_iter().chain([(list.clone(), nodes.join(","))]).collect();

    let probes = nodes.iter().enumerate().map(|(place, node)| {
        let client = build(of(&[node]));
        Box::pin(async move { client?.get_file_info("/").await.map(|_| place) })
    });
    // If none serves, the first real request tells why.
    let found =
        if nodes.len() > 1 { tokio::time::timeout(PROBE, select_ok(probes)).await.ok() } else { None };
    let Some(Ok((active, _))) = found else { return build(of(&nodes)) };
    nodes.rotate_left(active);
    let mut ordered = of(&nodes);
    ordered.insert(format!("dfs.client.failover.random.order.{service}"), false.to_string());
    build(ordered)
}

/// Hadoop ignores white space around a name or a value, and the client does not. It reads the same files, and
/// reports one that is malformed.
fn trimmed_settings() -> Settings {
    let home = || env::var_os("HADOOP_HOME").map(|home| Path::new(&home).join("etc/hadoop"));
    let folder = env::var_os("HADOOP_CONF_DIR").map(PathBuf::from).or_else(home);
    let files = folder.iter().flat_map(|it| ["core-site.xml", "hdfs-site.xml"].map(|name| it.join(name)));
    // Some of the settings would override those of a later file.
    let read = files.filter(|file| file.exists()).map(|file| properties(&fs::read_to_string(file).ok()?));
    read.collect::<Option<Vec<_>>>().into_iter().flatten().flatten().collect()
}

fn properties(xml: &str) -> Option<Settings> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml, options).ok()?;
    let text = |property: Node<'_, '_>, tag: &str| {
        Some(property.children().find(|it| it.has_tag_name(tag))?.text()?.trim().to_owned())
    };
    let properties = document.root_element().children().filter(|it| it.has_tag_name("property"));
    Some(properties.filter_map(|it| text(it, "name").zip(text(it, "value"))).collect())
}
