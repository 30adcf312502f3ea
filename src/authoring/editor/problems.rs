//! Finds the problems, and their lines, in what compilers and walmask's own commands print.

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::{Diagnostic, Severity};

const MOST_PROBLEMS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub severity: Severity,
    pub message: String,
    pub remedy: Option<String>,
    pub file: Option<String>,
    pub line: Option<usize>,
}

/// A line of `--log-format json`.
#[derive(Deserialize)]
struct Logged {
    message: String,
    diagnostic: Option<Diagnostic>,
}

impl Problem {
    pub fn at(file: &str, line: usize, message: &str) -> Self {
        let (file, line) = (Some(file.to_owned()), Some(line));
        Self { severity: Severity::Error, message: message.to_owned(), remedy: None, file, line }
    }
}

impl From<Diagnostic> for Problem {
    fn from(diagnostic: Diagnostic) -> Self {
        let place = diagnostic.place.as_ref();
        Self {
            severity: diagnostic.severity,
            message: diagnostic.message.clone(),
            remedy: Some(diagnostic.remedy.clone()),
            file: place.map(|place| place.file.trim_start_matches("./").to_owned()),
            line: place.map(|place| place.line),
        }
    }
}

/// The output as a terminal would have shown it.
pub fn readable(output: &str) -> String {
    let plain =
        |line: &str| serde_json::from_str(line).map_or_else(|_| line.to_owned(), |it: Logged| it.message);
    output.lines().map(|line| plain(line) + "\n").collect()
}

/// Errors come first. `own` gives the author's file that a tool's path means, if it means one.
pub fn find(output: &str, own: impl Fn(&str) -> Option<String>) -> Vec<Problem> {
    let mut problems = [of_rust(output, &own), of_python(output, &own), of_one_line(output, &own)].concat();
    let is_explained = problems.iter().any(|problem| problem.severity == Severity::Error);
    // After a compiler's errors, walmask only says that the compiler failed.
    if !is_explained {
        let logged = output.lines().filter_map(|line| serde_json::from_str::<Logged>(line).ok()?.diagnostic);
        problems.extend(logged.map(Problem::from));
    }
    problems.dedup();
    problems.sort_by_key(|problem| problem.severity != Severity::Error);
    problems.truncate(MOST_PROBLEMS);
    problems
}

/// rustc and Cargo print a heading, then `--> file:line:column`, then the source with labels under it.
fn of_rust(output: &str, own: &impl Fn(&str) -> Option<String>) -> Vec<Problem> {
    let lines: Vec<_> = output.lines().collect();
    let problem = |index: usize| {
        let (level, message) = lines[index].split_once(": ")?;
        let severity = match level.split('[').next()? {
            "error" => Severity::Error,
            "warning" => Severity::Warning,
            _ => return None,
        };
        let mut place = lines.get(index + 1)?.trim_start().strip_prefix("--> ")?.rsplitn(3, ':').skip(1);
        let (line, file) = (place.next()?.parse().ok()?, own(place.next()?)?);
        let label = lines[index + 2..].iter().take_while(|line| !line.is_empty()).find_map(|line| {
            let marks = line.trim_start().strip_prefix('|')?.trim_start_matches([' ', '-', '|', '_']);
            Some(marks.strip_prefix('^')?.trim_start_matches(['^', '-']).trim())
        });
        let message = match label.filter(|label| !label.is_empty() && !message.contains(label)) {
            Some(label) => format!("{message}: {label}"),
            None => message.to_owned(),
        };
        Some(Problem { severity, ..Problem::at(&file, line, &message) })
    };
    (0..lines.len()).filter_map(problem).collect()
}

/// A traceback's exception is put at the last of the author's own frames.
fn of_python(output: &str, own: &impl Fn(&str) -> Option<String>) -> Vec<Problem> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (mut problems, mut place, mut depth) = (Vec::new(), None, 0);
    for line in output.lines().filter(|line| !line.trim().is_empty()) {
        if let Some((path, rest)) =
            line.trim_start().strip_prefix("File \"").and_then(|it| it.split_once("\", line "))
        {
            let number = rest.split(',').next().and_then(|number| number.parse().ok());
            (place, depth) = (own(path).zip(number).or(place), indent(line));
        } else if indent(line) < depth
            && let Some((file, number)) = place.take()
        {
            problems.push(Problem::at(&file, number, line.trim()));
        }
    }
    problems
}

/// Go's tools and the JavaScript SDK's print `file:line:column: message`. For go.mod there is no column, nor
/// for Python's warnings, whose messages start with their class.
fn of_one_line(output: &str, own: &impl Fn(&str) -> Option<String>) -> Vec<Problem> {
    let problem = |line: &str| {
        let (place, message) = line.split_once(": ")?;
        let mut parts = place.trim_start_matches("./").split(':');
        let (file, line) = (own(parts.next()?)?, parts.next()?.parse().ok()?);
        // A place with more after it, such as `plugin.py:3 in mask`, is no compiler's.
        if !parts.all(|column| column.parse::<usize>().is_ok()) {
            return None;
        }
        let has_class =
            message.split_once(": ").is_some_and(|(it, _)| it.ends_with("Warning") && !it.contains(' '));
        Some(match message.strip_prefix("warning: ").or(has_class.then_some(message)) {
            Some(message) => Problem { severity: Severity::Warning, ..Problem::at(&file, line, message) },
            None => Problem::at(&file, line, message),
        })
    };
    output.lines().filter_map(problem).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(output: &str) -> Vec<Problem> {
        find(output, |path| path.strip_prefix("own/").map(str::to_owned))
    }

    #[test]
    fn rustc_s_errors_come_before_its_warnings_and_have_their_labels() {
        let output = "warning: unused variable: `a`\n --> own/a:b.rs:2:9\n  |\n\n\
            error[E0308]: mismatched types\n  --> own/lib.rs:12:5\n   |\n12 |     1 ^ 2\n   |     ^^^^^ expected `String`\n\n\
            warning: unused import\n --> vendor/sdk.rs:1:1\n\n\
            error: could not compile `acme`\n";
        let warning =
            Problem { severity: Severity::Warning, ..Problem::at("a:b.rs", 2, "unused variable: `a`") };
        assert_eq!(
            found(output),
            [Problem::at("lib.rs", 12, "mismatched types: expected `String`"), warning]
        );
    }

    #[test]
    fn go_s_and_the_bundler_s_problems_are_read_from_one_line_each() {
        let output = "# masks\nown/a.js:2:1: warning: Duplicate key\n./own/plugin.go:7:9: undefined: nmae\n\
            own/go.mod:3: unknown directive: og\nsdk/key.go:1:1: no\n";
        assert_eq!(
            found(output),
            [
                Problem::at("plugin.go", 7, "undefined: nmae"),
                Problem::at("go.mod", 3, "unknown directive: og"),
                Problem { severity: Severity::Warning, ..Problem::at("a.js", 2, "Duplicate key") },
            ]
        );
    }

    #[test]
    fn python_s_warnings_are_no_errors() {
        for (message, severity) in [
            ("SyntaxWarning: \"is\" with a literal", Severity::Warning),
            ("DeprecationWarning: invalid escape sequence", Severity::Warning),
            ("SyntaxError: Unexpected token", Severity::Error),
            ("cannot use lastWarning: no value", Severity::Error),
        ] {
            let expected = Problem { severity, ..Problem::at("plugin.py", 2, message) };
            assert_eq!(found(&format!("own/plugin.py:2: {message}\n  x is 1\n")), [expected]);
        }
    }

    #[test]
    fn an_exception_is_at_the_author_s_last_frame() {
        let output = "Traceback (most recent call last):\n  File \"own/plugin.py\", line 2, in <module>\n    import names\n  \
            File \"own/names.py\", line 7, in <module>\n    re.compile('(')\n  File \"/python/re.py\", line 9, in compile\n\
            re.error: missing )\n";
        assert_eq!(found(output), [Problem::at("names.py", 7, "re.error: missing )")]);
    }
}
