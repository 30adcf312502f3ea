//! What the README and every page of `docs/` show still holds. A new page is covered as it comes.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use regex::Regex;
use toml::{Table, Value};
use walmask::discover::IdentifyRule;
use walmask_core::diagnostic::Code;
use walmask_mask::{Access, Keyring, Mappings, MaskRegistry};

use crate::harness::manual::{blocks, load, pages, path, read};

const BASE: &str = "source.url = '${SOURCE_URL}'\nmasking.key = '${WALMASK_KEY}'";
const SINKS: [&str; 3] = [
    "type = 'file'\npath = 'out'",
    "type = 'kafka'\nbrokers = 'kafka:9092'",
    "type = 'postgres'\nurl = '${URL}'",
];

fn table(text: &str) -> Value {
    Value::Table(text.parse::<Table>().unwrap_or_else(|error| panic!("{error}")))
}

/// Gives `value` the keys of `base` that it lacks. A list of tables gets them in each.
fn complete(value: &mut Value, base: &Value) {
    match (value, base) {
        (Value::Array(items), base) => items.iter_mut().for_each(|item| complete(item, base)),
        // A table of another type needs other keys.
        (Value::Table(own), base) if own.get("type").is_some_and(|it| Some(it) != base.get("type")) => {}
        (Value::Table(own), Value::Table(base)) => {
            base.iter().for_each(|(key, base)| complete(own.entry(key).or_insert(base.clone()), base));
        }
        _ => {}
    }
}

/// The whole configs that a block could be part of: at the top of a file, in a rule, or in a sink.
fn completions(block: &str) -> Vec<Value> {
    let inside = |list: &str| Value::Table(Table::from_iter([(list.to_owned(), table(block))]));
    let mut configs = Vec::new();
    for sink in SINKS {
        let base = table(&format!("{BASE}\n[rules]\ntables = ['public.*']\n[sinks]\n{sink}"));
        for mut config in [table(block), inside("rules"), inside("sinks")] {
            complete(&mut config, &base);
            for list in
                ["rules", "sinks"].into_iter().filter(|list| config[list].is_table()).collect::<Vec<_>>()
            {
                config[list] = Value::Array(vec![config[list].clone()]);
            }
            configs.push(config);
        }
    }
    configs
}

/// Beyond loading it, this checks that the standard masks that it names exist.
fn try_config(text: &str) -> Result<(), String> {
    let config = load(text).map_err(|failure| failure.0[0].to_string())?;
    let (keyring, mappings) = (Keyring::throwaway().unwrap(), Mappings::new(None, Access::Rehearse));
    let registry = MaskRegistry::load(keyring, &Default::default(), &config.state_dir, mappings).unwrap();
    let masks = config.rule_config.rules.rules.iter().flat_map(|rule| &rule.masks).map(|entry| &entry.mask);
    let mut standard = masks.chain(config.rule_config.masks.values()).filter(|mask| mask.plugin.is_none());
    standard.try_for_each(|mask| registry.outputs(mask, []).map(drop).map_err(|problem| problem.to_string()))
}

/// Gives the first whole config that loads, or else why none does. A block with a source and a sink must be whole.
fn whole_config(block: &str) -> Result<Value, String> {
    let is_whole = ["source", "masking", "sinks"].iter().all(|key| table(block).get(key).is_some());
    let mut reasons = String::new();
    for config in if is_whole { vec![table(block)] } else { completions(block) } {
        match try_config(&config.as_table().unwrap().to_string()) {
            Ok(()) => return Ok(config),
            Err(reason) => reasons += &format!("{reason}\n"),
        }
    }
    Err(reasons)
}

/// Each as a whole config, which has loaded.
pub fn documented_configs() -> Vec<Value> {
    let mut configs = vec![whole_config(&read("config.toml")).unwrap()];
    for page in pages() {
        for (_, block) in blocks(&read(&page)).into_iter().filter(|(language, _)| *language == "toml") {
            if table(block).get("identify").is_some() {
                let file = tempfile::NamedTempFile::new().unwrap();
                fs::write(&file, block).unwrap();
                assert!(IdentifyRule::load(file.path()).is_ok(), "{page:?}:\n{block}");
            // A plugin's cases, which `plugin_guide` runs.
            } else if !(page.ends_with("plugin-guide.md") && table(block).get("tests").is_some()) {
                configs.push(whole_config(block).unwrap_or_else(|why| panic!("{page:?}:\n{block}\n{why}")));
            }
        }
    }
    configs
}

#[test]
fn every_config_loads() {
    assert!(documented_configs().len() > 10);
}

#[test]
fn a_wrong_fragment_fits_nowhere() {
    for block in [
        "formatt = 'avro'",
        "mask = [{ columns = ['a'], with = 'emial' }]",
        "[[sinks]]\ntype = 'postgres'\npath = 'out'",
        "[source]\n[masking]\n[[sinks]]",
    ] {
        assert!(whole_config(block).is_err(), "{block}");
    }
}

fn anchors(page: &Path) -> HashSet<String> {
    let text = read(page);
    let prose: String = text.split("```").step_by(2).collect();
    let link_target = Regex::new(r"\]\([^)]*\)").unwrap();
    let anchor = |heading: &str| {
        let words = link_target.replace_all(heading.trim_start_matches('#').trim(), "").to_lowercase();
        words.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_and_each_alert_s_runbook_leads_somewhere() {
    let mut broken = Vec::new();
    let mut follow = |from: &Path, link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { from.to_owned() } else { from.with_file_name("").join(file) };
        if !target.exists() || !anchor.is_empty() && !anchors(&target).contains(anchor) {
            broken.push(format!("{from:?}: {link}"));
        }
    };
    let link = Regex::new(r"\]\(([^):]+)\)").unwrap();
    for page in pages() {
        let prose: String = read(&page).split("```").step_by(2).collect();
        link.captures_iter(&prose).for_each(|found| follow(&page, &found[1]));
    }
    for alert in read("deploy/prometheus/alerts.yml").split("- alert: ").skip(1) {
        let runbook = format!("docs/operations.md#{}", alert.lines().next().unwrap().to_lowercase());
        assert!(alert.contains(&format!("runbook_url: {runbook}\n")), "{alert}");
        follow(&path("README.md"), &runbook);
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_code_has_a_row_with_its_cause_and_remedy() {
    let page = read("docs/operations.md");
    let rows: Vec<Vec<_>> = page.lines().map(|line| line.trim_matches('|').split(" | ").collect()).collect();
    for code in Code::ALL {
        let name = format!("`{}`", code.name());
        assert!(rows.iter().any(|row| row.len() == 3 && row[0].contains(&name)), "{name}");
    }
}
