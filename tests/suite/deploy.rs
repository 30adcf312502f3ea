//! The configs in `deploy/`.

use std::path::PathBuf;

use crate::harness::manual::{load, path, read};
use crate::harness::{Lab, files_under};

pub fn deployed_configs() -> Vec<String> {
    let configs_in = |file: PathBuf| match file.extension().and_then(|it| it.to_str()) {
        Some("toml") => vec![read(&file)],
        Some("yaml") => (read(&file).split("config.toml: |\n").skip(1))
            .map(|rest| rest.split("\n---").next().unwrap().to_owned())
            .collect(),
        _ => Vec::new(),
    };
    files_under(&path("deploy")).into_iter().flat_map(configs_in).collect()
}

#[test]
fn every_config_loads_also_those_inside_a_config_map() {
    let configs = deployed_configs();
    assert!(configs.len() >= 3);
    for config in configs {
        assert_eq!(load(&config).err().map(|failure| failure.0), None, "{config}");
    }
}

#[test]
fn the_compose_example_masks_its_own_table() {
    let lab = Lab::start(&read("deploy/compose/shop.sql"));
    let config = read("deploy/compose/config.toml")
        .replace("/var/lib/walmask/", "")
        .replace("0.0.0.0:9187", "127.0.0.1:0")
        .replace("[source]", &format!("[source]\nslot = '{}'", lab.name));
    assert!(config.contains("127.0.0.1:0"));
    lab.write("config.toml", config);

    let [row] = lab.deliver();

    assert!(row.after("email").as_str().unwrap().contains("@example."));
    lab.assert_nowhere("Lovelace");
}
