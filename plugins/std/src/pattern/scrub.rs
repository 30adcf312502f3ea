//! Finds identifiers in free text, in linear time. When in doubt it takes too much.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::alphabet::{is_digit, is_letter_or_digit};
use crate::permuted::iban;

/// The digits of the shortest phone number.
const FEWEST_DIGITS: usize = 7;
const CARD_DIGITS: usize = 13;
/// What may stand between the groups of one number, such as `) ` or ` - `.
const SEPARATORS: &str = " -./()\u{a0}\u{202f}\u{2010}\u{2011}\u{2012}\u{2013}\u{ff0d}";
const LONGEST_SEPARATOR: usize = 3;
const LONGEST_IP: usize = 45;

/// Writes the text with `replace`, or else a marker of the kind, in place of each identifier.
pub fn write(text: &str, replace: Option<&str>, out: &mut String) {
    let mut done = 0;
    for (at, _) in text.match_indices('@') {
        let Some(before) = text.get(done..at) else { continue };
        let kept =
            before.trim_end_matches(|next| is_letter_or_digit(next) || "._%+-'=&#$!~*^".contains(next));
        let domain = prefix(&text[at + 1..], |next| is_letter_or_digit(next) || ".-_".contains(next));
        let domain = domain.trim_end_matches(['.', '-']);
        if kept.len() < before.len() && !domain.is_empty() {
            write_without_numbers(kept, replace, out);
            out.push_str(replace.unwrap_or("[EMAIL]"));
            done = at + 1 + domain.len();
        }
    }
    write_without_numbers(&text[done..], replace, out);
}

fn write_without_numbers(mut rest: &str, replace: Option<&str>, out: &mut String) {
    let mut in_word = false;
    while let Some(first) = rest.chars().next() {
        let may_start_number = is_digit(first) || matches!(first, '+' | '(');
        let may_start_word = !in_word && (first.is_ascii_alphanumeric() || first == ':');
        let word = || ip(rest).map(|length| (length, "[IP]")).or_else(|| Some((iban(rest)?, "[IBAN]")));
        let found = may_start_word.then(word).flatten().or_else(|| may_start_number.then(|| number(rest))?);
        let length = match found {
            Some((length, marker)) => {
                out.push_str(replace.unwrap_or(marker));
                length
            }
            None if !is_digit(first) => {
                out.push(first);
                first.len_utf8()
            }
            None => {
                let length = date(rest).unwrap_or_else(|| prefix(rest, is_digit).len());
                out.push_str(&rest[..length]);
                length
            }
        };
        in_word = first.is_ascii_alphanumeric();
        rest = &rest[length..];
    }
}

fn prefix(text: &str, belongs: impl Fn(char) -> bool) -> &str {
    &text[..text.find(|next| !belongs(next)).unwrap_or(text.len())]
}

/// The length of the IP address that the text starts with.
fn ip(text: &str) -> Option<usize> {
    let run =
        |belongs: fn(&u8) -> bool| &text[..text.bytes().take(LONGEST_IP + 1).take_while(belongs).count()];
    let v6 = run(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte)).trim_end_matches('.');
    // Without a digit it is more likely a name in source code.
    if v6.contains(':') && v6.bytes().any(|byte| byte.is_ascii_digit()) {
        // A colon after it may be punctuation, or come before a port.
        let shorter = v6.rsplit_once(':').map_or(v6, |(address, _)| address);
        if let Some(address) = [v6, shorter].iter().find(|address| address.parse::<Ipv6Addr>().is_ok()) {
            return Some(address.len());
        }
    }
    let v4 = run(|byte| byte.is_ascii_digit() || *byte == b'.').trim_end_matches('.');
    (v4.len() >= "0.0.0.0".len() && v4.parse::<Ipv4Addr>().is_ok()).then_some(v4.len())
}

/// The length of the valid IBAN that the text starts with.
fn iban(text: &str) -> Option<usize> {
    let (country, check, account) = iban::split(text)?;
    let bytes = account.as_bytes();
    let (mut count, mut found) = (4, None);
    for (at, byte) in bytes.iter().enumerate().take(2 * iban::LENGTHS.end()) {
        match byte {
            b' ' => continue,
            _ if byte.is_ascii_alphanumeric() => count += 1,
            _ => break,
        }
        let ends_word = !bytes.get(at + 1).is_some_and(u8::is_ascii_alphanumeric);
        if ends_word
            && iban::LENGTHS.contains(&count)
            && iban::check_digits(country, &account[..=at]) == check
        {
            found = Some(4 + at + 1);
        }
    }
    found
}

/// The length of the date, such as `2024-01-31` or `31.01.2024`, that the text starts with.
fn date(text: &str) -> Option<usize> {
    let date =
        text.bytes().take(12).take_while(|byte| byte.is_ascii_digit() || b"-./".contains(byte)).count();
    let date = text[..date].trim_end_matches(['-', '.', '/']);
    let mut fields = date.split(['-', '.', '/']).map(|field| field.parse::<u16>().ok());
    let (first, second, third) = (fields.next()??, fields.next()??, fields.next()??);
    let is_date =
        matches!((first, second, third), (1900..2100, 1..=12, 1..=31) | (1..=31, 1..=31, 1900..2100));
    (is_date && date.len() <= "2024-01-31".len() && fields.next().is_none()).then_some(date.len())
}

/// The length and the marker of the long number that the text starts with.
fn number(text: &str) -> Option<(usize, &'static str)> {
    let mut start = text.bytes().take(2).take_while(|byte| b"+(".contains(byte)).count();
    let (mut end, mut digits, mut groups, mut widths) = (0, 0, 0, [0; 3]);
    loop {
        let rest = &text[start..];
        let group = prefix(rest, is_digit);
        // After a space, the digits may begin something else.
        let spaced = text[end..start].contains(' ');
        if group.is_empty() || (spaced || groups == 0) && date(rest).is_some() || spaced && ip(rest).is_some()
        {
            break;
        }
        let width = group.chars().count();
        if let Some(slot) = widths.get_mut(groups) {
            *slot = width;
        }
        (end, digits, groups) = (start + group.len(), digits + width, groups + 1);
        let separator =
            text[end..].chars().take(LONGEST_SEPARATOR).take_while(|&next| SEPARATORS.contains(next));
        start = end + separator.map(char::len_utf8).sum::<usize>();
    }
    let is_amount = groups == 2 && widths[0] < FEWEST_DIGITS && widths[1] <= 2 && text[..end].contains('.');
    if digits < FEWEST_DIGITS || is_amount {
        return None;
    }
    let marker = match (groups, widths) {
        (3, [3, 2, 4]) => "[SSN]",
        _ if digits >= CARD_DIGITS && !text[..end].contains('+') => "[CARD]",
        _ => "[PHONE]",
    };
    Some((end, marker))
}
