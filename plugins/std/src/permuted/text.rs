//! Permutes text character by character, each within its alphabet.

use super::Digits;
use crate::alphabet::{Class, is_letter_or_digit, locate};

/// Swaps a letter or digit, and keeps anything else.
#[inline]
pub fn swap(character: char, digits: &mut Digits) -> char {
    match character {
        '0'..='9' => digits.swap_ascii(character as u8, b'0', b'9'),
        'a'..='z' => digits.swap_ascii(character as u8, b'a', b'z'),
        'A'..='Z' => digits.swap_ascii(character as u8, b'A', b'Z'),
        '\0'..='\x7f' => character,
        _ => swap_if(|class| class != Class::Symbol, character, digits),
    }
}

fn swap_if(wanted: fn(Class) -> bool, character: char, digits: &mut Digits) -> char {
    let place = locate(character).filter(|(alphabet, _)| wanted(alphabet.class));
    place.map_or(character, |(alphabet, index)| {
        alphabet.at(digits.swap(index.into(), alphabet.size.into()) as u32)
    })
}

pub fn write(value: &str, digits: &mut Digits, out: &mut String) {
    value.chars().for_each(|character| out.push(swap(character, digits)));
}

/// Like [`write`], but where that would change nothing it swaps the symbols.
pub fn hide(value: &str, digits: &mut Digits, out: &mut String) {
    if value.chars().any(is_letter_or_digit) {
        write(value, digits, out);
    } else {
        out.extend(value.chars().map(|character| swap_if(|_| true, character, digits)));
    }
}

/// The digits of a value that has at most `N` of them, and otherwise only separators.
pub fn separated_digits<const N: usize>(value: &str) -> Option<([u8; N], usize)> {
    let (mut digits, mut count) = ([0; N], 0);
    for character in value.chars() {
        if character.is_ascii_digit() {
            *digits.get_mut(count)? = character as u8 - b'0';
            count += 1;
        } else if is_letter_or_digit(character) {
            return None;
        }
    }
    Some((digits, count))
}

/// Writes `layout` with other digits in place of its own.
pub fn write_in_layout(layout: &str, digits: &[u8], out: &mut String) {
    let mut digits = digits.iter().map(|digit| char::from(b'0' + digit));
    for character in layout.chars() {
        out.push(if character.is_ascii_digit() { digits.next().unwrap_or('0') } else { character });
    }
}
