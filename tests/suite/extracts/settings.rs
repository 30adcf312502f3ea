//! Settings of a file sink that cannot work.

use super::{ITEMS, sink};
use crate::harness::Lab;

#[test]
fn each_wrong_setting_is_refused_by_its_name() {
    let lab = Lab::start(ITEMS);
    lab.use_s3();
    for (settings, path, expected) in [
        ("format = 'avro'", "out", "parquet"),
        ("delimiter = ';'", "out", "`delimiter` works only with format = \"csv\""),
        ("format = 'parquet'\nheader = false", "out", "`header` works only"),
        ("format = 'csv'\ntext_columns = ['a']", "out", "`text_columns` works only"),
        ("format = 'csv'\nflatten = true", "out", "`flatten` works only"),
        ("format = 'csv'\ndelimiter = ''", "out", "one ASCII character"),
        ("format = 'csv'\ndelimiter = ';;'", "out", "one ASCII character"),
        ("format = 'csv'\ndelimiter = '§'", "out", "one ASCII character"),
        ("format = 'csv'\ndelimiter = '\"'", "out", "one ASCII character"),
        ("format = 'csv'\ndelimiter = '.'", "out", "one ASCII character"),
        ("format = 'csv'\nnull = 'a,b'", "out", "without a quote, a line break or the delimiter"),
        ("format = 'csv'", "-", "standard output"),
        ("s3 = { region = 'x' }", "out", "`s3` works only"),
        ("", "gs://lake/out", "hdfs://host:port/folder"),
        ("", "hdfs://ada@127.0.0.1:1/out", "hdfs://host:port/folder"),
        ("", "hdfs://127.0.0.1:1/a:b", "hdfs://host:port/folder"),
        ("", "hdfs://127.0.0.1/out", "write the NameNode's port"),
        ("", "hdfs://127.0.0.1:99999/out", "invalid port"),
        ("", "hdfs:///out", "fs.defaultFS"),
        ("s3 = { region = 'x' }", "hdfs://127.0.0.1:1/out", "`s3` works only"),
        ("", "s3://", "s3://bucket/prefix"),
        ("", "s3://lake/a/../b", "s3://bucket/prefix"),
        ("s3 = { endpoint = '127.0.0.1' }", "s3://lake/a", "not a URL"),
        ("s3 = { access_key_id = 'two words' }", "s3://lake/a", "has a space"),
    ] {
        lab.set("sinks", vec![sink("out", settings)]);
        lab.set("sinks.0.path", path);

        lab.walmask(&["copy"]).refused("bad-value").says(expected);
    }
    assert!(!lab.path("out").exists());
}
