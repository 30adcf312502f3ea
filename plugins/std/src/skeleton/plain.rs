//! Replaces text that has no structure but its form: a date stays a date, a link a link, and a path a path.

use super::Rewriter;
use crate::dice::{COLLISION_FREE_TOKEN, Dice};

const PURPOSE: &str = "skeleton";
const RESERVED_DOMAIN: &str = "example.com";
/// Filler stops growing with its original at this many characters.
const LONGEST_FILLER: usize = 2000;
const FILLER: &str = "lorem ipsum dolor sit amet elit sed do tempor ut labore et magna aliqua enim ad minim veniam \
                      quis nisi ex ea commodo duis aute irure in velit esse eu fugiat nulla";
const EXTENSIONS: &str = "avif csv doc docx gif gz heic htm html ico jpeg jpg json md mov mp3 mp4 odt pdf png ppt \
                          pptx svg tif tiff txt wav webm webp xls xlsx xml zip";
/// Each way to write a truth value, with the false one that goes with it.
const TRUTHS: &[[&str; 2]] =
    &[["true", "false"], ["True", "False"], ["t", "f"], ["yes", "no"], ["on", "off"]];

/// In `layout`, `9` stands for a digit and `f` for a hex digit.
fn starts_like(text: &str, layout: &str) -> bool {
    text.len() >= layout.len()
        && text.bytes().zip(layout.bytes()).all(|(byte, wanted)| match wanted {
            b'9' => byte.is_ascii_digit(),
            b'f' => byte.is_ascii_hexdigit(),
            _ => byte == wanted,
        })
}

fn is_like(text: &str, layout: &str) -> bool {
    text.len() == layout.len() && starts_like(text, layout)
}

fn is_time(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit() || b"TZ :.+-".contains(&byte))
}

fn write_zeroed(time: &str, out: &mut String) {
    out.extend(time.chars().map(|character| if character.is_ascii_digit() { '0' } else { character }));
}

impl Rewriter<'_> {
    fn dice(&self, text: &str) -> Dice {
        Dice::for_part(PURPOSE, text, self.key)
    }

    /// The space around the text stays.
    pub(super) fn plain(&self, spaced: &str, out: &mut String) {
        let (before, rest) = spaced.split_at(spaced.len() - spaced.trim_ascii_start().len());
        let (text, after) = rest.split_at(rest.trim_ascii_end().len());
        out.push_str(before);
        let has_space = text.bytes().any(|byte| byte.is_ascii_whitespace());
        let link =
            ["https://", "http://"].iter().find_map(|scheme| Some((*scheme, text.strip_prefix(scheme)?)));
        if let Some([_, falsehood]) = TRUTHS.iter().find(|pair| pair.contains(&text)) {
            out.push_str(falsehood);
        } else if starts_like(text, "9999-99-99") && is_time(text) {
            out.push_str("1970-01-01");
            write_zeroed(&text["1970-01-01".len()..], out);
        } else if starts_like(text, "99:99") && is_time(text) {
            write_zeroed(text, out);
        } else if is_like(text, "ffffffff-ffff-ffff-ffff-ffffffffffff") {
            self.hex(text, "ffffffff-ffff-4fff-8fff-ffffffffffff", out);
        } else if is_like(text, "#ffffff") {
            self.hex(text, "#ffffff", out);
        } else if has_space
            && extension(text).is_none()
            && text.bytes().any(|it| it.is_ascii_alphabetic() || it > 127)
        {
            self.filler(text, out);
        } else if let Some((scheme, rest)) = link {
            out.extend([scheme, RESERVED_DOMAIN]);
            self.path(rest.find('/').map_or("", |slash| &rest[slash..]), out);
        } else if text.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
            && extension(text).is_none()
        {
            out.push_str(if text.starts_with("mailto:") { "mailto:" } else { "" });
            self.dice(text).write_token(COLLISION_FREE_TOKEN, out);
            out.extend(["@", RESERVED_DOMAIN]);
        } else {
            self.path(text, out);
        }
        out.push_str(after);
    }

    fn hex(&self, text: &str, layout: &str, out: &mut String) {
        let mut dice = self.dice(text);
        out.extend(
            layout.chars().map(|it| if it == 'f' { char::from(*dice.pick(b"0123456789abcdef")) } else { it }),
        );
    }

    fn filler(&self, text: &str, out: &mut String) {
        let (mut dice, words) = (self.dice(text), FILLER.split(' ').collect::<Vec<_>>());
        let (start, wanted) = (out.len(), text.chars().take(LONGEST_FILLER).count());
        while out.len() - start < wanted {
            out.extend([*dice.pick(&words), " "]);
        }
        out.truncate(start + out[start..start + wanted].trim_ascii_end().len());
        out[start..=start].make_ascii_uppercase();
    }

    /// Each segment has dice of its own, so that a slug agrees with the paths that it is part of.
    fn path(&self, text: &str, out: &mut String) {
        let (stem, extension) = text.split_at(text.len() - extension(text).map_or(0, |it| it.len() + 1));
        for segment in stem.split_inclusive('/') {
            let (mut dice, mut in_number) = (self.dice(segment.trim_end_matches('/')), false);
            for character in segment.chars() {
                out.push(match character {
                    '0'..='9' => dice.digit(u8::from(!in_number)),
                    'A'..='Z' => char::from(b'A' + dice.below(26) as u8),
                    _ if character.is_ascii() && !character.is_ascii_lowercase() => character,
                    _ => char::from(b'a' + dice.below(26) as u8),
                });
                in_number = character.is_ascii_digit();
            }
        }
        out.push_str(extension);
    }
}

fn extension(text: &str) -> Option<&str> {
    let (_, extension) = text.rsplit_once('.')?;
    EXTENSIONS.split(' ').any(|known| known.eq_ignore_ascii_case(extension)).then_some(extension)
}
