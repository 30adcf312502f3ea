//! Whether the text of a definition may give away a secret or a hidden value. No I/O.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::postgres::expression::{Token, quoting_literals, tokens};

type Pattern = LazyLock<Result<Regex, regex::Error>>;

/// The words that end one condition or assignment and begin the next.
const BOUNDARIES: [&str; 25] = [
    "and", "or", "select", "where", "on", "join", "having", "group", "order", "limit", "then", "else", "end",
    "if", "elsif", "return", "set", "values", "union", "loop", "begin", "raise", "using", "execute", ";",
];
const COMPARISONS: [&str; 10] = ["=", "<", ">", "~", "@", "like", "ilike", "similar", "in", "between"];
/// Their second argument is a key.
const KEYED: [&str; 8] =
    ["pgp_sym_encrypt", "pgp_sym_decrypt", "encrypt", "decrypt", "encrypt_iv", "decrypt_iv", "hmac", "sign"];
/// They take a name, and then its value.
const PAIRED: [&str; 3] = ["set_config", "json_build_object", "jsonb_build_object"];

fn finds(pattern: &Pattern, text: &str) -> bool {
    pattern.as_ref().map_or(true, |pattern| pattern.is_match(text))
}

pub fn holds_secret(text: &str) -> bool {
    static ANYWHERE: Pattern = LazyLock::new(|| {
        Regex::new(
            r"(?-u)PRIVATE KEY-----|://[\w.%-]*:[\w.%!*+=-]+@|\b([sr]k_(live|test)_|gh[pos]_|xox[abp]-|AKIA|eyJ)[\w-]{8}|\$(2[aby]|argon2\w*)\$\w+",
        )
    });
    static IN_LITERAL: Pattern = LazyLock::new(|| {
        Regex::new(
            r#"(?i-u)(password|passwd|pwd|secret|token|api[_-]?key)(=|" *: *")[\w!#*+./@-]{3}|\bbearer [\w.~+/-]{8}|\b(host|dbname) *=[ -~]* password *=[ ']*\w|\bpassword *=[ ']*\w[ -~]* (host|dbname) *="#,
        )
    });
    static SECRET_NAME: Pattern = LazyLock::new(|| {
        Regex::new(
            r"(?-u)(^|[_.])(secret|password|passwd|passphrase|pwd|token|pepper|apikey|(api|secret|private|signing|encryption|access)_key)$",
        )
    });
    let tokens = tokens(text);
    let is_literal = |token: &Token<'_>| matches!(token, Token::Text(text) if text.len() >= 4);
    let gives_literal = |at: usize| {
        // As in `secret constant text := '…'`.
        let mut rest = tokens[at + 1..].iter().take(6).skip_while(|it| !it.is("=") && !it.is("default"));
        let is_direct = rest.clone().nth(1).is_some_and(is_literal)
            && tokens[at + 1..]
                .iter()
                .take_while(|it| !it.is("=") && !it.is("default"))
                .all(|it| it.is(":") || matches!(it, Token::Word(word) if !BOUNDARIES.contains(&&**word)));
        // As in a function `jwt_secret()` that only returns it.
        let is_returned = at < 8
            && tokens.len() < 40
            && tokens.iter().any(is_literal)
            && tokens[at + 1..].iter().take(2).all(|it| it.is("(") || it.is(")"));
        rest.next().is_some() && is_direct || is_returned
    };
    let is_secret = |(at, token): (usize, &Token<'_>)| match token {
        Token::Text(text) => finds(&IN_LITERAL, text) || has_random_run(text),
        Token::Word(word) if PAIRED.contains(&&**word) => {
            arguments(&tokens[at + 1..]).chunks_exact(2).any(|pair| {
                matches!(pair[0], Token::Text(name) if finds(&SECRET_NAME, name)) && is_literal(pair[1])
            })
        }
        Token::Word(word) if word == "password" && tokens.get(at + 1).is_some_and(is_literal) => true,
        Token::Word(word) if KEYED.contains(&&**word) => {
            arguments(&tokens[at + 1..]).get(1).is_some_and(|it| is_literal(it))
        }
        Token::Word(word) => finds(&SECRET_NAME, word) && gives_literal(at),
        _ => false,
    };
    finds(&ANYWHERE, text) || tokens.iter().enumerate().any(is_secret)
}

/// The first token of each, for tokens that start with a call's bracket.
fn arguments<'a>(call: &'a [Token<'a>]) -> Vec<&'a Token<'a>> {
    let (mut depth, mut firsts) = (0, Vec::new());
    for (token, next) in call.iter().zip(call.iter().skip(1)) {
        let opens = token.is("(") || token.is("[");
        depth += i32::from(opens) - i32::from(token.is(")") || token.is("]"));
        if depth <= 0 {
            break;
        }
        firsts.extend((depth == 1 && (opens || token.is(","))).then_some(next));
    }
    firsts
}

/// A generated key changes between digits, small letters and capitals far more often than a word or an alphabet does.
fn has_random_run(text: &str) -> bool {
    const SHORTEST: usize = 20;
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()).any(|run| {
        let changes = run.windows(2).filter(|pair| class(&pair[0]) != class(&pair[1])).count();
        run.len() >= SHORTEST && changes * 4 >= run.len() && run.iter().any(u8::is_ascii_digit)
    })
}

/// Whether it has an e-mail address, or a social security, card, account or phone number, comments included.
pub fn holds_personal_data(text: &str) -> bool {
    static PERSONAL: Pattern = LazyLock::new(|| {
        Regex::new(
            r"(?-u)\w@[A-Za-z0-9-]+\.[A-Za-z]{2}|\b\d{3}-\d{2}-\d{4}\b|(^|[' ])\d{4}([ -]\d{4}){3}\b|\b[A-Z]{2}\d{2}[A-Z0-9]{12,30}\b|[' ]\+\d([ -]?\d){8}",
        )
    });
    finds(&PERSONAL, text)
}

/// Splits a statement into its conditions, assignments and list items, as ranges of its tokens.
fn clauses(tokens: &[Token<'_>]) -> Vec<std::ops::Range<usize>> {
    let (mut ranges, mut start, mut depth) = (Vec::new(), 0, 0);
    // For each open `CASE`, whether it has an operand. All of such a one is a single comparison.
    let mut cases = Vec::new();
    let mut is_between = false;
    for (at, token) in tokens.iter().enumerate() {
        depth += i32::from(token.is("(") || token.is("[")) - i32::from(token.is(")") || token.is("]"));
        if token.is("case") && !(at > 0 && tokens[at - 1].is("end")) {
            cases.push(!tokens.get(at + 1).is_some_and(|next| next.is("when")));
        }
        let is_boundary = match token {
            _ if token.is("end") => cases.pop().is_none() || !cases.contains(&true),
            _ if cases.contains(&true) => false,
            _ if token.is("and") => !std::mem::take(&mut is_between),
            _ if token.is(",") => depth <= 0,
            _ if token.is("from") => depth <= 0 && !(at > 0 && tokens[at - 1].is("distinct")),
            _ => token.is("when") || BOUNDARIES.iter().any(|word| token.is(word)),
        };
        is_between |= token.is("between");
        if is_boundary {
            ranges.push(start..at);
            (start, depth) = (at + 1, 0);
        }
    }
    ranges.push(start..tokens.len());
    ranges
}

fn is_one_of(token: &Token<'_>, names: &BTreeSet<String>) -> bool {
    matches!(token, Token::Word(word) if names.contains(word))
}

/// The names that a statement gives to what it computes from these columns.
pub fn aliases(text: &str, hidden: &BTreeSet<String>) -> BTreeSet<String> {
    let (tokens, mut names) = (tokens(text), hidden.clone());
    // An inner query comes after the outer one that reads it, and a `WITH` before.
    let clauses = clauses(&tokens);
    for clause in clauses.iter().rev().chain(&clauses).map(|range| &tokens[range.clone()]) {
        if let [computed @ .., keyword, Token::Word(alias)] = clause
            && keyword.is("as")
            && computed.iter().any(|it| is_one_of(it, &names))
        {
            names.insert(alias.clone());
        }
    }
    names
}

/// Whether it compares one of these columns with a literal that could be its value, or gives it one.
pub fn quotes_hidden_value(text: &str, hidden: &BTreeSet<String>) -> bool {
    if hidden.is_empty() {
        return false;
    }
    let (hidden, tokens) = (aliases(text, hidden), tokens(text));
    let quoting = quoting_literals(&tokens);
    let has_hidden =
        |side: &std::ops::Range<usize>| tokens[side.clone()].iter().any(|it| is_one_of(it, &hidden));
    let has_literal = |side: &std::ops::Range<usize>| quoting[side.clone()].contains(&true);
    let compares = |clause: std::ops::Range<usize>| {
        clause.clone().any(|at| {
            let (left, right) = (clause.start..at, at..clause.end);
            let is_operator = COMPARISONS.iter().chain(&["distinct", "when"]).any(|it| tokens[at].is(it));
            is_operator
                && (has_hidden(&left) && has_literal(&right) || has_literal(&left) && has_hidden(&right))
                || tokens[at].is("nullif") && has_hidden(&right) && has_literal(&right)
        })
    };
    // A body may run a statement that it has as a text.
    let is_nested = |token: &Token<'_>| matches!(token, Token::Text(inner) if inner.contains('\'') && quotes_hidden_value(inner, &hidden));
    clauses(&tokens).into_iter().any(compares) || tokens.iter().any(is_nested)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn quotes(text: &str) -> bool {
        quotes_hidden_value(text, &BTreeSet::from(["ssn".to_owned(), "name".to_owned()]))
    }

    #[test]
    fn a_literal_counts_only_where_it_meets_a_hidden_column() {
        for leak in [
            "SELECT u.id FROM u WHERE ((u.status = 'a'::text) AND (u.ssn = '078'::text))",
            "SELECT 1 FROM u WHERE (lower(u.name) = ANY (ARRAY[''::text, 'ada'::text]))",
            "SELECT CASE u.name WHEN ''::text THEN 0 WHEN 'Ada'::text THEN 0 END AS n FROM u",
            "SELECT s.id FROM ( SELECT u.id, u.ssn AS n FROM u) s WHERE (s.n = 78051120)",
            "begin -- it's a trap\n if 'Ada' is distinct from new.name then return null; end if; end",
            "begin new.name := 'Ada'; return new; end",
            "select from u where ssn between 0 and 78051120",
            "select from u where name = $$Ada$$",
            "select nullif(name, 'Ada') from u",
            "begin execute 'select from u where name = ''Ada'''; end",
        ] {
            assert!(quotes(leak), "{leak}");
        }
        for harmless in [
            "SELECT u.name, 'x'::text AS kind FROM u WHERE ((u.status = 'active'::text) AND (u.name <> ''::text))",
            "SELECT COALESCE(u.name, 'unknown'::text) AS who, jsonb_build_object('name', u.name) AS doc FROM u LIMIT 25",
            "SELECT CASE WHEN (u.name IS NULL) THEN 'none'::text ELSE u.name END AS who FROM u",
            "begin new.search = setweight(to_tsvector(new.name), 'A'); if length(new.name) > 80 then raise 'long'; end if; end",
        ] {
            assert!(!quotes(harmless), "{harmless}");
        }
    }

    #[test]
    fn a_secret_is_told_by_its_form_or_by_what_takes_it() {
        for secret in [
            "select dblink('host=db user=app password=hunter2', 'select 1')",
            "select fetch('https://app:hunter2@example.test/')",
            "declare api_key constant text := 'hunter2'; begin end",
            "select pgp_sym_encrypt(concat(a, b), 'hunter2')",
            "select post('{\"Authorization\": \"Bearer hunter2hunter2\"}')",
            "select dblink('host = db password = hunter2', 'select 1')",
            "select set_config('app.jwt_secret', 'hunter2', false)",
            "SELECT jsonb_build_object('api_key'::text, 'hunter2'::text)",
            "begin create role app password 'hunter2'; end",
            "begin api_key := $q$hunter2$q$; end",
            "select 'q7Zk2Lw9Xc4Vb8Nm1As6Df3G'",
            "CREATE OR REPLACE FUNCTION public.jwt_secret() RETURNS text LANGUAGE sql AS $function$ select 'hunter2' $function$",
        ] {
            assert!(holds_secret(secret), "{secret}");
        }
        for harmless in [
            "update users set password = crypt(new_password, gen_salt('bf')) where token is null and state = 'open'",
            "select substr('abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789', n, 1)",
            "select hmac(body, current_setting('app.key'), 'sha256'), sign(n), 'https://example.test/a'",
            "select jsonb_build_object('token', token, 'kind', 'reset'), to_jsonb(u) - 'password' - 'salt'",
            "select jsonb_build_object('row', to_jsonb(new) - array['token', 'salt']) where kind in ('token', 'session')",
            "select '123e4567-e89b-12d3-a456-426614174000'::uuid where key = 'total_downloads'",
        ] {
            assert!(!holds_secret(harmless), "{harmless}");
        }
    }

    proptest! {
        #![proptest_config(walmask_core::seeded())]

        #[test]
        fn any_text_is_read_without_a_panic(words in prop::collection::vec("case|end|when|name|token|hmac|as|between|and|--|/\\*|[()',=é\"1]", 0..24)) {
            let text = words.join(" ");
            // A comment is no part of any comparison.
            prop_assert_eq!(quotes(&format!("-- name = 'Ada'\n{text}")), quotes(&text));
            prop_assert_eq!(holds_secret(&format!("-- note\n{text}")), holds_secret(&text));
        }
    }
}
