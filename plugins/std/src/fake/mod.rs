//! Plausible fakes, made from the word lists and templates in `data/locales`.

mod locale;

use locale::Locale;
use walmask_sdk::{Mask, Result, Setup};

use crate::columns::{cut, text_output};
use crate::dice::{Dice, Seed};

/// Shared by all fakes, so that under one label and `args` a full name agrees with its parts.
const PURPOSE: &str = "fake";
/// How often a fake that equals the original is drawn again.
const ATTEMPTS: usize = 16;
/// Filler text stops growing with its original at this many characters.
const LONGEST_LOREM: usize = 2000;

/// Binds the fake whose templates are the locale's list of this name.
pub fn of(name: &'static str) -> impl Fn(&mut Setup) -> Result<Mask> {
    move |setup| {
        let locale = Locale::from_option(setup)?;
        let templates = locale.templates(name)?;
        fake(setup, move |_, dice, out| {
            let start = out.len();
            dice.pick(&templates).write(dice, out);
            if name == "username" {
                to_login(out, start);
            }
        })
    }
}

pub fn bind_lorem(setup: &mut Setup) -> Result<Mask> {
    let locale = Locale::from_option(setup)?;
    let (openers, words) = (locale.list("lorem_first")?, locale.list("lorem")?);
    let (space, stop) = if locale.name == "zh" { ("", "。") } else { (" ", ".") };
    fake(setup, move |value, dice, out| {
        let wanted = value.chars().take(LONGEST_LOREM).count();
        let (mut written, mut left_in_sentence) = (0, 0);
        loop {
            let word = dice.pick(if left_in_sentence == 0 { &openers } else { &words });
            left_in_sentence = if left_in_sentence == 0 { 4 + dice.below(8) } else { left_in_sentence - 1 };
            out.push_str(word);
            written += word.chars().count() + space.len();
            if left_in_sentence == 0 || written >= wanted {
                out.push_str(stop);
                written += 1;
            }
            if written >= wanted {
                return;
            }
            out.push_str(space);
        }
    })
}

fn fake(setup: &Setup, write: impl Fn(&str, &mut Dice, &mut String) + Send + Sync + 'static) -> Result<Mask> {
    let length = text_output(setup)?.length;
    let mask = Seed::inputs(PURPOSE, setup).mask(move |value, dice, out| {
        let start = out.len();
        for _ in 0..ATTEMPTS {
            out.truncate(start);
            write(value, dice, out);
            cut(out, start, length);
            out.truncate(start + out[start..].trim_end_matches(' ').len());
            if !out[start..].eq_ignore_ascii_case(value) {
                break;
            }
            *dice = dice.named("again");
        }
        Ok(())
    });
    Ok(mask.longest(length))
}

/// Brings what was written from `start` on to lower-case ASCII.
fn to_login(out: &mut String, start: usize) {
    const ACCENTED: &str = "àáâäÁçèéêëÉíîïÍñóôöÓúüß";
    const PLAIN: &str = "aaaaaceeeeeiiiinoooouus";
    out[start..].make_ascii_lowercase();
    while let Some((at, accented)) = out[start..].char_indices().find(|(_, character)| !character.is_ascii())
    {
        let plain = ACCENTED.chars().position(|known| known == accented).map_or("", |at| &PLAIN[at..=at]);
        out.replace_range(start + at..start + at + accented.len_utf8(), plain);
    }
}
