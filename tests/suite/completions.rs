use std::process::Command;

use crate::harness::{Running, walmask};

#[test]
fn bash_completes_commands_flags_and_their_values() {
    let script = Running::start(&mut walmask(&["completions", "bash"])).wait().succeeded().stdout;
    let complete = |words: &str| {
        let ask = format!(
            r#"COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _walmask walmask "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo -n "${{COMPREPLY[@]}}""#
        );
        Running::with_input(&mut Command::new("bash"), format!("{script}\n{ask}")).wait().succeeded().stdout
    };
    assert_eq!(complete("walmask tear"), "teardown");
    assert_eq!(complete("walmask run --until"), "--until-caught-up");
    assert_eq!(complete("walmask plugin new --lang py"), "python");
}
