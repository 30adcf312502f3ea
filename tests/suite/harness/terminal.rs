//! The binary on a pseudo-terminal, and what a person then sees.

use std::process::{Command, Stdio};

use regex::Regex;

use super::{Lab, Running, environment_of};

const COLUMNS: usize = 100;

impl Lab {
    /// `arguments` are read by a shell. All that reaches the terminal is the result's standard output.
    pub fn on_a_terminal(&self, arguments: &str) -> Running {
        let (binary, mut script) = (self.command(&[]), Command::new("script"));
        let line = format!(r#"stty cols {COLUMNS} rows 40 && exec "$WALMASK" {arguments}"#);
        script.args(["--quiet", "--return", "--flush", "--command", &line, "/dev/null"]);
        script.current_dir(self.path("")).stdin(Stdio::null()).env_clear().env("TERM", "xterm");
        self.launch(script.envs(environment_of(&binary)).env("WALMASK", binary.get_program()))
    }
}

/// The lines that this output leaves on a terminal.
pub fn screen(output: &str) -> Vec<String> {
    let mut lines = vec![Vec::new()];
    let (mut row, mut column) = (0, 0);
    for token in Regex::new(r"(?s)\x1b\[(\d*)([a-zA-Z])|.").unwrap().captures_iter(output) {
        let count = || token[1].parse().unwrap_or(1);
        match (&token[0], token.get(2).map(|command| command.as_str())) {
            (_, Some("A")) => row -= count(),
            (_, Some("B")) => row += count(),
            (_, Some("K")) => lines[row].clear(),
            (_, Some("m")) => {}
            (sequence, Some(_)) => panic!("an unknown sequence: {sequence:?}"),
            ("\r", _) => column = 0,
            ("\n", _) => row += 1,
            (character, _) => {
                if column == COLUMNS {
                    (row, column) = (row + 1, 0);
                    lines.resize(lines.len().max(row + 1), Vec::new());
                }
                let line = &mut lines[row];
                line.resize(line.len().max(column + 1), ' ');
                line[column] = character.chars().next().unwrap();
                column += 1;
            }
        }
        lines.resize(lines.len().max(row + 1), Vec::new());
    }
    let lines = lines.into_iter().map(|line| String::from_iter(line).trim_end().to_owned());
    let mut lines: Vec<_> = lines.collect();
    while lines.pop_if(|line| line.is_empty()).is_some() {}
    lines
}
