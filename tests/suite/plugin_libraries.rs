//! Follows the recipes of docs/plugin-libraries.md, with the libraries as their registries have them.

use crate::harness::Lab;
use crate::plugin_guide::{shell, wasm_rustc};

const PAGE: &str = include_str!("../../docs/plugin-libraries.md");

/// Runs a section's commands, and checks that the code which it shows is that of the recipe.
fn install(heading: &str, recipe: &str) -> Lab {
    let lab = Lab::start("");
    lab.env("RUSTC", &wasm_rustc());
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let mut blocks = section.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1);
    shell(&lab, &format!("export CARGO_NET_OFFLINE=false\n{}", blocks.next().unwrap())).succeeded();
    blocks.flat_map(str::lines).for_each(|line| assert!(recipe.contains(line), "{line}"));
    lab
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn faker_phonenumbers_and_stdnum_work_as_installed() {
    let recipe = include_str!("../../plugins/recipes/python/plugin.py");
    let lab = install("Python", recipe);
    lab.write("acme/plugin.py", recipe);
    lab.write("acme/cases.toml", include_str!("../../plugins/recipes/python/cases.toml"));
    (shell(&lab, "walmask plugin build acme\nwalmask plugin test acme").succeeded())
        .says("4 passed, 0 failed")
        .never_says("denied");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn fake_chrono_and_uuid_work_as_installed_and_what_cannot_work_names_its_remedy() {
    let recipe = include_str!("../../plugins/recipes/rust/src/lib.rs");
    let lab = install("Rust", recipe);
    let build_and_test = |source: &str| {
        lab.write("acme/src/lib.rs", source);
        shell(&lab, "CARGO_NET_OFFLINE=false walmask plugin build acme\nwalmask plugin test acme")
    };
    lab.write("acme/cases.toml", include_str!("../../plugins/recipes/rust/cases.toml"));
    build_and_test(recipe)
        .succeeded()
        .says("3 passed, 0 failed")
        .never_says("warning[plugin-build]")
        .never_says("repeats its results");

    let careless = (recipe.replace("StdRng::from_seed(row.digest(0))", "rand::rng()"))
        .replace("day.parse().ok()?", "chrono::Utc::now().date_naive()");
    build_and_test(&careless)
        .failed("plugin-test")
        .says("`name` failed on \"Ada Lovelace\": it asked for randomness")
        .says("`Utc::now()`");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn faker_and_libphonenumber_from_npm_work_as_installed_and_node_s_modules_are_refused_at_their_line() {
    let recipe = include_str!("../../plugins/recipes/js/plugin.js");
    let lab = install("JavaScript", recipe);
    lab.write("acme/plugin.js", recipe);
    lab.write("acme/cases.toml", include_str!("../../plugins/recipes/js/cases.toml"));
    shell(&lab, "walmask plugin build acme\nwalmask plugin test acme").succeeded().says("2 passed, 0 failed");

    lab.write("acme/plugin.js", "\nimport { createHash } from 'node:crypto';");
    (shell(&lab, "walmask plugin build acme").failed("plugin-build"))
        .says("plugin.js:2:28: Could not resolve \"node:crypto\": a mask has none of Node's modules");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn gofakeit_and_google_s_uuid_work_as_installed() {
    let recipe = include_str!("../../plugins/recipes/go/plugin.go");
    let lab = install("Go", recipe);
    lab.write("acme/plugin.go", recipe);
    lab.write("acme/cases.toml", include_str!("../../plugins/recipes/go/cases.toml"));
    (shell(&lab, "go -C acme vet plugin.go\nwalmask plugin build acme\nwalmask plugin test acme")
        .succeeded())
    .says("2 passed, 0 failed")
    .never_says("repeats its results");
}

#[test]
fn a_crate_keeps_its_own_rustflags_whether_or_not_getrandom_needs_one_more() {
    let lab = Lab::start("");
    lab.env("RUSTC", &wasm_rustc());
    let package = |name: &str| format!("[package]\nname = '{name}'\nedition = '2021'\n");
    let rest = "[lib]\ncrate-type = ['cdylib']\n[workspace]\n[dependencies]\ngetrandom.path = 'getrandom'";
    lab.write("acme/Cargo.toml", package("acme") + rest);
    lab.write("acme/src/lib.rs", "#[cfg(not(own))] compile_error!(\"the flag is lost\");");
    lab.write("acme/getrandom/Cargo.toml", package("getrandom"));
    let build = |table: &str, getrandom: &str| {
        lab.write("acme/.cargo/config.toml", format!("[{table}]\nrustflags = ['--cfg=own']"));
        lab.write("acme/getrandom/src/lib.rs", getrandom);
        shell(&lab, "unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS\nwalmask plugin build acme")
    };
    // Only a crate that has compiled is searched for masks.
    build("build", "").says("exports no masks").never_says("Building again");
    let needy = "#[cfg(not(getrandom_backend = \"custom\"))] compile_error!(\"no backend\");";
    build("build", needy).says("Building again").says("exports no masks");
    build("target.wasm32-unknown-unknown", needy).says("no backend").says("add '--cfg=getrandom_backend");
}
