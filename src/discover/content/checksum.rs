//! Check digits, which tell a card or an account from any other long number.

/// Whether the digits have an issuer's prefix and length. They need not pass [`passes_luhn`].
pub fn has_card_layout(digits: &[u8]) -> bool {
    matches!(
        (digits, digits.len()),
        ([4, ..], 16 | 19)
            | ([5, 1..=5, ..] | [2, 2..=7, ..] | [3, 5, ..], 16)
            | ([3, 4 | 7, ..], 15)
            | ([3, 0 | 6 | 8, ..], 14)
            | ([6, 0 | 2 | 4 | 5, ..], 16..=19)
    )
}

pub fn passes_luhn(digits: &[u8]) -> bool {
    const DOUBLED: [u8; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let weighted =
        |(place, &digit): (usize, &u8)| if place % 2 == 1 { DOUBLED[usize::from(digit)] } else { digit };
    digits.iter().rev().enumerate().map(weighted).map(u32::from).sum::<u32>().is_multiple_of(10)
}

pub fn digits(text: &str) -> Vec<u8> {
    text.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0').collect()
}

/// ISO 13616: with its first four characters moved to the end, an IBAN leaves 1 modulo 97.
pub fn is_iban(text: &str) -> bool {
    let symbols: Vec<u32> = text.chars().filter_map(|c| c.to_digit(36)).collect();
    let append = |rest: u32, &symbol: &u32| (rest * if symbol < 10 { 10 } else { 100 } + symbol) % 97;
    (15..=34).contains(&symbols.len()) && symbols[4..].iter().chain(&symbols[..4]).fold(0, append) == 1
}
