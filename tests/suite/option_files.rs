//! A mask's option from a JSON or CSV file.

use crate::harness::Lab;

const TOWNS: &str = "create table towns (id serial primary key, name text)";

fn masked_by(entry: &str) -> Lab {
    let lab = Lab::start(TOWNS);
    lab.mask_with("towns.name", entry);
    lab
}

fn next_name(lab: &Lab) -> serde_json::Value {
    lab.sql("insert into towns (name) values ('canary')");
    let [row] = lab.deliver();
    row.after("name").clone()
}

#[test]
fn a_file_is_data_and_only_a_change_of_that_data_is_a_change_of_the_mask() {
    let lab = masked_by("with = 'choice', options = { values = '${file:towns.csv}' }");
    lab.write("towns.csv", "town\nKöln\n");
    assert_eq!(next_name(&lab), "Köln");

    lab.write("towns.csv", "\u{feff}Stadt;\r\n\"Köln\";\r\n;\r\n");
    assert_eq!(next_name(&lab), "Köln");

    lab.write("towns.csv", "town\nUlm\n");
    lab.walmask(&["check"]).says("--accept-change");
    lab.write("towns.csv", "town,\nUlm,\nRome,GA");
    lab.walmask(&["check"])
        .refused("mask-refused")
        .says("towns.csv has 2 fields on line 3")
        .never_says("Rome");

    lab.write("towns.csv", "from,to\nRome,4111");
    lab.walmask(&["check"]).refused("mask-refused").says("as data").never_says("Rome").never_says("4111");
}

#[test]
fn a_mask_that_takes_text_gets_the_file_as_it_is_written() {
    let lab = masked_by("with = 'constant', options = { value = '${file:town.json}' }");
    lab.write("town.json", "{ \"b\": 1,  \"a\": 2 }\n");
    assert_eq!(next_name(&lab), "{ \"b\": 1,  \"a\": 2 }");
}

#[test]
fn a_plugin_s_cases_take_an_option_from_a_file_beside_them() {
    let lab = Lab::start(TOWNS);
    lab.write("probe/plugin.wasm", include_bytes!("../fixtures/plugin-1.0.0/plugin.wasm"));
    lab.write("probe/bytes.json", "2");
    lab.write(
        "probe/cases.toml",
        "[[tests]]\nmask = 'digest'\noptions = { bytes = '${file:bytes.json}' }\ngenerate = 0
         cases = [{ input = 'a', matches = '[0-9a-f]{4}' }]",
    );
    lab.walmask(&["plugin", "test", "probe", "--mask", "digest"]).succeeded().says("1 of 1 cases");
}
