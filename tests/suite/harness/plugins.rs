//! Fresh builds of the workspace's plugins.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

pub const PACKAGES: [&str; 3] = ["walmask-std", "pseudonym", "faulty"];
/// Few tests need these, so a run without those does not build them.
const RARER_PACKAGES: [&str; 3] = ["unsound", "national-id", "scrubber"];

type Builds = HashMap<&'static str, Vec<u8>>;

static BUILDS: LazyLock<Builds> = LazyLock::new(|| build_all(&PACKAGES));
/// Without the others, Cargo would choose other features and build the dependencies again.
static RARER_BUILDS: LazyLock<Builds> = LazyLock::new(|| build_all(&[PACKAGES, RARER_PACKAGES].concat()));

fn build_all(packages: &[&'static str]) -> Builds {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    // With a process for each test, one must not read a component while another writes it.
    let lock = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins.lock")).unwrap();
    lock.lock().unwrap();
    let output = Command::new(root.join("scripts/build-plugins")).args(packages).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let read =
        |package: &str| fs::read(root.join(format!("target/plugins/{}.wasm", package.replace('-', "_"))));
    packages.iter().map(|&package| (package, read(package).unwrap())).collect()
}

pub fn build(package: &str) -> &'static [u8] {
    if PACKAGES.contains(&package) { &BUILDS[package] } else { &RARER_BUILDS[package] }
}
