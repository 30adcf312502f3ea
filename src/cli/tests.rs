//! What `--help` shows.

use clap::error::ErrorKind;
use clap::{Command, CommandFactory, Parser};
use regex::Regex;

use super::Arguments;

/// The command and all below it, each with the words that call it.
fn family(words: String, command: &Command) -> Vec<(String, &Command)> {
    let below = command.get_subcommands().flat_map(|it| family(format!("{words} {}", it.get_name()), it));
    let mut all: Vec<_> = below.collect();
    all.push((words, command));
    all
}

/// What a shell would pass to walmask. An example's description follows two spaces.
fn arguments_of(example: &str) -> Vec<&str> {
    let line = example.trim().split("  ").next().unwrap();
    let word = Regex::new(r#"'[^']*'|"[^"]*"|\S+"#).unwrap();
    let words = word.find_iter(line).map(|it| it.as_str()).skip_while(|word| *word != "walmask");
    words.take_while(|word| !["<", ">", "|"].contains(word)).map(|it| it.trim_matches(['"', '\''])).collect()
}

#[test]
fn every_command_s_help_has_examples_of_it_that_parse() {
    for (words, command) in family("walmask".to_owned(), &Arguments::command()) {
        let help = command.clone().render_help().to_string();
        let (_, rest) = help.split_once("\nExamples:\n").unwrap_or_else(|| panic!("{words} has no example"));
        let examples: Vec<_> = rest.lines().take_while(|line| !line.is_empty()).map(arguments_of).collect();
        assert!(examples.iter().any(|it| it.join(" ").starts_with(&words)), "{words}: {examples:?}");
        for example in examples {
            let problem = Arguments::try_parse_from(&example).err();
            let problem = problem.filter(|problem| problem.kind() != ErrorKind::DisplayHelp);
            assert_eq!(problem.map(|it| it.to_string()), None, "{words}: {example:?}");
        }
    }
}

#[test]
fn every_command_and_argument_is_described() {
    for (words, command) in family("walmask".to_owned(), &Arguments::command()) {
        assert!(command.get_about().is_some(), "{words}");
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "{words}: {}", argument.get_id());
        }
    }
}
