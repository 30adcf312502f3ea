//! Recognises people's names.

use std::collections::HashSet;
use std::sync::LazyLock;

use crate::discover::category::Category;
use crate::discover::names::{is_known_word, is_unspaced, push_folded};

static GIVEN_NAMES: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("given_names.txt").split_whitespace().collect());

/// The commonest Chinese and Korean family names, which come first and have one character.
const FAMILY_NAMES: &str = "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗郑梁谢宋唐许韩冯邓曹彭曾肖田董袁潘蒋蔡余杜叶程苏魏吕丁任沈姚卢\
                            김이박최정강조윤장임한오서신권황안송류홍";
const PARTICLES: &[&str] =
    &["van", "von", "der", "den", "de", "del", "da", "di", "dos", "la", "le", "bin", "al", "y"];

fn is_capitalised(word: &str) -> bool {
    word.starts_with(char::is_uppercase) && word.chars().all(|c| c.is_alphabetic() || "-'’.,".contains(c))
}

fn is_given_name(word: &str) -> bool {
    let mut folded = String::new();
    word.chars().take_while(|c| c.is_alphabetic()).for_each(|letter| push_folded(letter, &mut folded));
    GIVEN_NAMES.contains(folded.as_str())
}

/// Whether a value is written the way that a full name is. So are many products.
pub fn has_shape_of_name(value: &str) -> bool {
    let words = || value.split_whitespace().filter(|word| !PARTICLES.contains(word));
    let is_short_unspaced = value.chars().all(is_unspaced) && (2..=4).contains(&value.chars().count());
    is_short_unspaced
        || value.contains(char::is_whitespace)
            && words().all(is_capitalised)
            && (2..=4).contains(&words().count())
}

/// Whether a value is written the way that a name is, or a part of one.
pub fn has_shape_of_any_name(value: &str) -> bool {
    has_shape_of_name(value) || is_capitalised(value)
}

pub fn name_in_whole(value: &str) -> Option<Category> {
    if value.starts_with(is_unspaced) {
        let is_name = has_shape_of_name(value) && value.chars().count() < 4;
        return (is_name && value.starts_with(|first| FAMILY_NAMES.contains(first)))
            .then_some(Category::FullName);
    }
    if has_shape_of_name(value) {
        return value.split_whitespace().any(is_given_name).then_some(Category::FullName);
    }
    (is_capitalised(value) && is_given_name(value)).then_some(Category::FirstName)
}

/// Whether a known given name, or a title, is followed by a capitalised word.
pub fn mentions_name(text: &str) -> bool {
    const TITLES: &[&str] = &["Mr", "Mrs", "Ms", "Dr", "Herr", "Frau", "Mme", "Sra"];
    let words = || text.split(|c: char| c.is_whitespace() || "\"()<>=:;!?".contains(c));
    let has_two_capitals = text.matches(char::is_uppercase).nth(1).is_some();
    has_two_capitals
        && words().zip(words().skip(1)).any(|(first, second)| {
            is_capitalised(first)
                && is_capitalised(second)
                && second.contains(char::is_lowercase)
                && (TITLES.contains(&first.trim_end_matches('.'))
                    || !first.ends_with(['.', ',']) && is_given_name(first))
        })
}

/// Whether an id, a slug or a path has a given name beside a word that may be a family name.
pub fn embeds_name(value: &str) -> bool {
    let words = || value.split(|c: char| !c.is_alphabetic()).filter(|word| word.len() > 2);
    words().zip(words().skip(1)).any(|(first, second)| {
        (is_given_name(first) || is_given_name(second)) && !is_known_word(first) && !is_known_word(second)
    })
}

/// Whether a JSON key may be someone's name.
pub fn is_name(key: &str) -> bool {
    is_given_name(key) || embeds_name(key) || has_shape_of_name(key)
}
