//! Runs the target that `WALMASK_FUZZ_TARGET` names: under libFuzzer, or else once on each file given.
#![cfg_attr(feature = "libfuzzer", no_main)]

use std::sync::LazyLock;

use walmask_fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("WALMASK_FUZZ_TARGET").unwrap_or_default();
    TARGETS.into_iter().find(|target| target.name == name).expect("WALMASK_FUZZ_TARGET names no target")
});

#[cfg(feature = "libfuzzer")]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (CHOSEN.run)(input);
});

#[cfg(not(feature = "libfuzzer"))]
fn main() -> std::io::Result<()> {
    for path in std::env::args().skip(1) {
        let accepted = (CHOSEN.run)(&std::fs::read(&path)?);
        println!("{path}: {}", if accepted { "accepted" } else { "refused" });
    }
    Ok(())
}
