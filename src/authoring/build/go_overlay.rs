//! Changes five lines of Go's library for the length of a build, so that it follows the sandbox's rules.
//!
//! Go's runtime seeds one generator as it starts, and both the order of maps and `math/rand` draw on it. The host would
//! never learn of a draw, and a deterministic mask's result would depend on the rows before it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::tool::read;
use crate::authoring::scaffold;

/// Hash tables get a constant. A draw asks the host, whose bytes are all alike while a deterministic plugin starts,
/// so the runtime's generator is mixed in.
const GENERATORS: &str = "func rand() uint64 { return 0x9e3779b97f4a7c15 }

//go:linkname drawFromHost
func drawFromHost() uint64 {
	var drawn uint64
	readRandom((*[8]byte)(unsafe.Pointer(&drawn))[:])
	return drawn ^ seededRand()
}

//go:nosplit
func seededRand() uint64 {";
const SHARED_SOURCE: &str = "//go:linkname runtime_rand runtime.rand\n";
const HOST_SOURCE: &str = "//go:linkname runtime_rand runtime.drawFromHost\n";

/// `crypto/rand` reads through this. The host's fixed bytes count up from 1, and would make a secret public, so the
/// plugin exits where `recover` cannot hide it. gofakeit could not load without a seed for its shared generator.
const SECRETS: &str = r#"var hasEntropy bool

func refuseFixedBytes() {
	var probe [16]byte
	random_get(&probe[0], size(len(probe)))
	for index, drawn := range probe {
		if int(drawn) != index+1 {
			hasEntropy = true
			return
		}
	}
	var callers [100]uintptr
	frames, asker := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])]), "the plugin"
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if end := stringslite.Index(frame.Function, ".init"); end >= 0 {
			asker = frame.Function[:end]
		}
	}
	if !stringslite.HasPrefix(asker, "github.com/brianvoe/gofakeit/") {
		println(asker, "used crypto/rand outside a mask: use key.Digest for a secret, or draw inside a NotDeterministic mask")
		Exit(2)
	}
}

func RandomGet(b []byte) error {
	if !hasEntropy {
		refuseFixedBytes()
	}"#;

/// A file, a text that it has once, and what takes its place.
const CHANGES: [(&str, &str, &str); 5] = [
    ("runtime/rand.go", "func rand() uint64 {", GENERATORS),
    ("math/rand/rand.go", SHARED_SOURCE, HOST_SOURCE),
    ("math/rand/v2/rand.go", SHARED_SOURCE, HOST_SOURCE),
    ("syscall/fs_wasip1.go", "func RandomGet(b []byte) error {", SECRETS),
    // The collector notes the time of each cycle, and `plugin test` would blame the mask for reading the clock.
    ("runtime/mgc.go", "sec, nsec, _ := time_now()", "sec, nsec := int64(0), int32(0)"),
];

/// Gives the file for `go build -overlay`. The toolchain in `root` is only read.
pub fn write(root: &Path, scratch: &Path) -> Result<PathBuf> {
    let mut replaced = BTreeMap::new();
    for (file, before, after) in CHANGES {
        let (original, changed) = (root.join("src").join(file), scratch.join("overlay").join(file));
        let source = String::from_utf8_lossy(&read(&original)?).into_owned();
        if source.matches(before).count() != 1 {
            return Err(Diagnostic::error(
                Code::PluginToolchain,
                format!("this Go's {file} is not one that walmask can make deterministic"),
                "build with Go 1.26, as with GOTOOLCHAIN=go1.26.8, or upgrade walmask",
            ));
        }
        scaffold::write(&changed, &source.replace(before, after))?;
        replaced.insert(original.display().to_string(), changed.display().to_string());
    }
    let overlay = scratch.join("overlay.json");
    scaffold::write(&overlay, &json!({ "Replace": replaced }).to_string())?;
    Ok(overlay)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_go_that_lacks_one_of_the_lines_is_refused() {
        let [root, scratch] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let put = |file: &str, text| scaffold::write(&root.path().join("src").join(file), text).unwrap();
        CHANGES.iter().for_each(|(file, line, _)| put(file, line));
        assert!(write(root.path(), scratch.path()).is_ok());
        put("math/rand/v2/rand.go", "package rand");
        assert!(write(root.path(), scratch.path()).is_err_and(|it| it.message.contains("v2/rand.go")));
    }
}
