//! Reads expressions as Postgres prints them. No I/O.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use regex_syntax::hir::{Class, Hir, HirKind};

/// Functions whose numbers are a position, a length or a number of digits.
const MEASURING: [&str; 10] =
    ["left", "right", "substr", "substring", "split_part", "lpad", "rpad", "round", "trunc", "st_setsrid"];
const LENGTHS: [&str; 5] = ["length", "char_length", "character_length", "octet_length", "cardinality"];
/// What keeps apart the results of a collision-free mask, where it kept the originals apart.
const FOLDING: [&str; 12] = [
    "lower",
    "upper",
    "md5",
    "btrim",
    "trim",
    "both",
    "from",
    "text",
    "citext",
    "character",
    "varying",
    "public",
];

#[derive(PartialEq)]
pub enum Token<'a> {
    /// A keyword in lower case, or a name.
    Word(String),
    Text(String),
    Number(&'a str),
    Symbol(&'a str),
}

/// What is in dollar quotes counts as code, unless it is plain text in one line. A function's own have longer tags.
fn lexemes(text: &str) -> impl Iterator<Item = regex::Match<'_>> {
    static LEXEME: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(
            r#"--[^\n]*|/\*(?s:.*?)\*/|"(?:[^"]|"")*"|'(?:[^']|'')*'|\$\w{0,7}\$[^$'\n]*\$\w{0,7}\$|[0-9][0-9.]*|\w[\w$]*|::|->>?|\S"#,
        )
    });
    LEXEME.iter().flat_map(move |lexeme| lexeme.find_iter(text))
}

/// Where a statement first has this text outside quotes. The text starts with a space.
pub fn find_unquoted(statement: &str, text: &str) -> Option<usize> {
    lexemes(statement).map(|it| it.end()).find(|&end| statement[end..].starts_with(text))
}

/// The keywords and names of a text, also those in its literals, which a function may run.
pub fn words(text: &str) -> BTreeSet<String> {
    let own = |token| if let Token::Word(word) = token { Some(word) } else { None };
    let all = tokens(text).into_iter().flat_map(|token| match token {
        Token::Text(inner) => tokens(&inner)
            .into_iter()
            .filter_map(|it| if let Token::Word(word) = it { Some(word) } else { None })
            .collect(),
        token => Vec::from_iter(own(token)),
    });
    all.collect()
}

/// A statement's literals and comments, each in a line.
pub fn prose(statement: &str) -> String {
    let comments = lexemes(statement).map(|it| it.as_str()).filter(|it| is_comment(it));
    comments.map(str::to_owned).chain(literals(statement)).collect::<Vec<_>>().join("\n")
}

fn is_comment(lexeme: &str) -> bool {
    lexeme.starts_with("--") || lexeme.starts_with("/*")
}

/// Without comments.
pub fn tokens(expression: &str) -> Vec<Token<'_>> {
    let found = lexemes(expression).filter(|it| !is_comment(it.as_str()));
    let tokens = found.map(|found| {
        let text = found.as_str();
        let inside =
            |quote: &str| text.get(1..text.len() - 1).unwrap_or_default().replace(&quote.repeat(2), quote);
        match text.chars().next().unwrap_or_default() {
            '"' => Token::Word(inside("\"")),
            '\'' => Token::Text(inside("'")),
            '$' if text.len() > 1 => Token::Text(text.split('$').nth(2).unwrap_or_default().to_owned()),
            '0'..='9' => Token::Number(text),
            first if first.is_alphabetic() || first == '_' => Token::Word(text.to_lowercase()),
            _ => Token::Symbol(text),
        }
    });
    tokens.collect()
}

impl Token<'_> {
    pub fn is(&self, text: &str) -> bool {
        matches!(self, Self::Word(word) if word == text) || *self == Token::Symbol(text)
    }
}

pub fn mentions(expression: &str, column: &str) -> bool {
    let (tokens, name) = (tokens(expression), Token::Word(column.to_owned()));
    let is_type_or_function =
        |at: usize| at > 0 && tokens[at - 1].is("::") || tokens.get(at + 1).is_some_and(|next| next.is("("));
    (0..tokens.len()).any(|at| tokens[at] == name && !is_type_or_function(at))
}

pub fn literals(expression: &str) -> Vec<String> {
    let literal = |token| match token {
        Token::Text(text) => Some(text),
        Token::Number(number) => Some(number.to_owned()),
        _ => None,
    };
    tokens(expression).into_iter().filter_map(literal).collect()
}

/// A text that a regular expression matches, if it has a short one.
pub fn matching_text(pattern: &str) -> Option<String> {
    const LONGEST: usize = 1000;
    fn text_of(hir: &Hir) -> Option<String> {
        let text = match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => String::new(),
            HirKind::Literal(literal) => String::from_utf8(literal.0.to_vec()).ok()?,
            HirKind::Class(Class::Unicode(class)) => {
                let has = |it: &char| class.iter().any(|range| (range.start()..=range.end()).contains(it));
                ['a', 'A', '7'].into_iter().chain(' '..='~').find(has)?.into()
            }
            HirKind::Class(Class::Bytes(_)) => return None,
            HirKind::Repetition(it) => text_of(&it.sub)?.repeat((it.min as usize).clamp(1, LONGEST + 1)),
            HirKind::Capture(it) => text_of(&it.sub)?,
            HirKind::Concat(parts) => parts.iter().map(text_of).collect::<Option<_>>()?,
            HirKind::Alternation(choices) => choices.iter().find_map(text_of)?,
        };
        (text.len() <= LONGEST).then_some(text)
    }
    text_of(&regex_syntax::parse(pattern).ok()?)
}

/// Whether it is the column, at most trimmed or in one letter case. With `may_coalesce`, NULL may become a literal.
pub fn only_folds(expression: &str, column: &str, may_coalesce: bool) -> bool {
    let tokens = tokens(expression);
    let coalesces = may_coalesce && tokens.iter().any(|token| token.is("coalesce"));
    tokens.iter().all(|token| match token {
        Token::Word(word) => word == column || FOLDING.contains(&&**word) || coalesces && word == "coalesce",
        Token::Symbol(symbol) => ["(", ")", "::", ".", ","].contains(symbol),
        Token::Text(_) | Token::Number(_) => coalesces,
    })
}

/// Whether a literal could be a value of a column that the expression reads. All could, except separators, JSON keys,
/// search configurations, names of relations, settings and algorithms, intervals, patterns of character classes, zero, lengths, and small factors.
pub fn may_quote_value(expression: &str) -> bool {
    quoting_literals(&tokens(expression)).contains(&true)
}

/// Whether a regular expression spells out no word or number.
fn has_only_classes(pattern: &str) -> bool {
    static CLASS: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"\[+[^\]]*\]+|\\.|\{[0-9,]{1,7}\}"));
    CLASS.as_ref().is_ok_and(|class| !class.replace_all(pattern, "").contains(char::is_alphanumeric))
}

/// For each token, whether it is a literal that [`may_quote_value`] minds.
pub fn quoting_literals(tokens: &[Token<'_>]) -> Vec<bool> {
    let is = |at: Option<usize>, text: &str| at.and_then(|at| tokens.get(at)).is_some_and(|it| it.is(text));
    // For each open bracket, whether the numbers directly in it are measures.
    let mut measures = Vec::new();
    let (mut is_in_cast, mut quoting) = (false, Vec::new());
    // For each open bracket, whether it is a call that gives a length. And whether only comparisons have followed one.
    let (mut lengths, mut follows_length) = (Vec::new(), false);
    for (at, token) in tokens.iter().enumerate() {
        let (before, after) = (at.checked_sub(1), Some(at + 1));
        let is_harmless = match token {
            Token::Symbol("(" | "[") => {
                let is_measuring = MEASURING.iter().any(|name| is(before, name));
                let is_subscript = token.is("[") && !is(before, "array");
                let is_modifier =
                    is_in_cast && ["numeric", "varying", "character"].iter().any(|it| is(before, it));
                measures.push(is_measuring || is_subscript || is_modifier);
                lengths.push(LENGTHS.iter().any(|name| is(before, name)));
                true
            }
            Token::Symbol(")" | "]") => {
                measures.pop();
                true
            }
            Token::Text(text) => {
                let is_key = (is(before, "->") || is(before, "->>"))
                    && text.starts_with(char::is_alphabetic)
                    && text.chars().all(|it| it.is_alphanumeric() || it == '_');
                let is_separator =
                    text.len() <= 4 && text.chars().all(|it| it == ' ' || it.is_ascii_punctuation());
                let is_pattern = (is(before, "~") || is(before, "*") && is(at.checked_sub(2), "~"))
                    && has_only_classes(text);
                let is_no_value = is(after, "::")
                    && ["regconfig", "regclass", "interval"].iter().any(|it| is(Some(at + 2), it));
                let is_name = is(before, "(")
                    && ["current_setting", "gen_salt"].iter().any(|it| is(at.checked_sub(2), it));
                is_key || is_name || is_separator || is_pattern || is_no_value
            }
            Token::Number(number) => {
                // A number of another type is printed as `(12)::numeric`.
                let is_cast = is(before, "(") && is(after, ")") && is(Some(at + 2), "::");
                let operator = if is_cast { at.checked_sub(2) } else { before };
                let rest = tokens.iter().skip(at + if is_cast { 3 } else { 1 });
                let next = rest.take(3).find(|it| !matches!(it, Token::Word(_)));
                let is_factor = is(operator, "*") || is(operator, "/") || next.is_some_and(|it| it.is("*"));
                let digits = number.bytes().filter(u8::is_ascii_digit).count();
                let is_small =
                    digits <= 3 && number.parse().is_ok_and(|it: f64| it <= 100.0) || *number == "1000";
                let is_measure =
                    measures.last() == Some(&true) && digits <= 4 || follows_length && digits <= 6;
                let is_step = *number == "1" && (is(operator, "+") || is(operator, "-"));
                *number == "0" || is_measure || is_step || is_factor && is_small
            }
            _ => true,
        };
        quoting.push(!is_harmless);
        follows_length = match token {
            Token::Symbol(")" | "]") => lengths.pop() == Some(true),
            token => follows_length && ["=", "<", ">"].iter().any(|it| token.is(it)),
        };
        is_in_cast = token.is("::") || is_in_cast && matches!(token, Token::Word(_));
    }
    quoting
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_literals_that_cannot_be_a_row_s_value_pass() {
        for harmless in [
            "((first || ' '::text) || last)",
            "\"left\"(last, 3)",
            "SUBSTRING(last FROM 1 FOR 3)",
            "(profile ->> 'city'::text)",
            "to_tsvector('english'::regconfig, COALESCE(first, ''::text))",
            "((price * (12)::numeric))::numeric(8,2)",
            "round((1.19 * price), 2)",
            "(tags[1])::character varying(20)",
            "(COALESCE(n, 0) + 1)",
            "(email = ((current_setting('request.jwt.claims'::text, true))::json ->> 'email'::text))",
            "crypt(new.password, gen_salt('bf'))",
            "(char_length((name)::text) <= 255)",
            r"(email ~* '^[a-z0-9]+@[^@]+\.[a-z]{2,}$'::text)",
        ] {
            assert!(!may_quote_value(harmless), "{harmless}");
        }
        for leak in [
            "((ssn >= 123) AND (ssn <= 123))",
            "(ssn - 123)",
            "(email !~ '^ada@[a-z]+'::text)",
            "((length(name) > 0) AND (abs(ssn) = 123))",
            "(ssn / 78051120)",
            "NULLIF(age, 37)",
            "(ssn = ANY (ARRAY[1, 2]))",
            "\"left\"((ssn # 123)::text, 3)",
            "(salary > (52000)::numeric)",
            "(n = '-5'::integer)",
            "(contacts ->> 'ada@example.test'::text)",
            "(mood = '🙂'::text)",
        ] {
            assert!(may_quote_value(leak), "{leak}");
        }
    }
}
