//! Finds a quote or a bracket that is never closed. The TOML parser notices one only on a later line.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// Where it opens, and the text that would close it. A string comes first, since it swallows the brackets after it.
pub fn find(text: &str) -> Option<(usize, &'static str)> {
    let (mut open, mut bracket) = (Vec::new(), None);
    for token in Source::new(text).lex() {
        let start = token.span().start();
        let written = &text[start..token.span().end()];
        match token.kind() {
            TokenKind::LeftSquareBracket => open.push((start, "]")),
            TokenKind::LeftCurlyBracket => open.push((start, "}")),
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                if let Some(opener) = open.iter().rposition(|(_, closer)| *closer == written) {
                    bracket = bracket.or(open.get(opener + 1).copied());
                    open.truncate(opener);
                }
            }
            kind => {
                if let Some(quote) = quote_of(kind).filter(|quote| !is_closed(written, quote)) {
                    return Some((start, quote));
                }
            }
        }
    }
    bracket.or(open.first().copied())
}

fn quote_of(kind: TokenKind) -> Option<&'static str> {
    match kind {
        TokenKind::BasicString => Some("\""),
        TokenKind::LiteralString => Some("'"),
        TokenKind::MlBasicString => Some("\"\"\""),
        TokenKind::MlLiteralString => Some("'''"),
        _ => None,
    }
}

fn is_closed(string: &str, quote: &str) -> bool {
    let Some(content) = string.strip_prefix(quote).and_then(|it| it.strip_suffix(quote)) else {
        return false;
    };
    let backslashes = content.len() - content.trim_end_matches('\\').len();
    quote.starts_with('\'') || backslashes.is_multiple_of(2)
}

#[cfg(test)]
mod tests {
    use crate::config::document::parse;

    #[test]
    fn the_line_that_opens_it_is_blamed() {
        for (text, line, closer) in [
            ("a = 1\nkeep = [\"id\", \"plan]\nomit = ['x']\n", 2, Some("`\"`")),
            ("keep = ['id]\n\nomit = []\n", 1, Some("`'`")),
            ("a = [\"x\\\"\n, 1]\n", 1, Some("`\"`")),
            ("a = \"\"\"x\nb = 1\nc = 2\n", 1, Some("`\"\"\"`")),
            ("keep = ['id'\n# ]\nomit = ['x']\n", 1, Some("`]`")),
            ("mask = [\n{ a = 1 },\n{ a = 2,\n{ a = 3 },\n]\n", 3, Some("`}`")),
            ("a = ['\\', \"\\\\\"]\nb = = 1\nc = 'x\n", 2, None),
            ("mask = [\n{ a = 1 },\na = 2 },\n]\n", 3, None),
        ] {
            let problem = parse("config.toml", text).err().unwrap();
            assert_eq!(problem.place.as_ref().unwrap().line, line, "{text}");
            assert_eq!(problem.remedy.strip_prefix("close it with "), closer, "{text}");
        }
    }
}
