use walmask_sdk::{Mask, Result, Setup};

use crate::alphabet::is_letter_or_digit;
use crate::columns::text_output;
use crate::dice::{COLLISION_FREE_TOKEN, Seed};

const RESERVED_DOMAIN: &str = "example.com";
const BEFORE_DOMAIN: u32 = COLLISION_FREE_TOKEN + 1;
const USUAL_LENGTH: u32 = BEFORE_DOMAIN + RESERVED_DOMAIN.len() as u32;
/// The limit of SMTP.
const LONGEST_ADDRESS: u32 = 254;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let keep_domain = setup.option("keep_domain")?.unwrap_or(false);
    let room = text_output(setup)?.length.unwrap_or(LONGEST_ADDRESS);
    // Cutting an address would make it collide, so a column that is too short is left to preflight.
    let longest = if keep_domain { room.clamp(USUAL_LENGTH, LONGEST_ADDRESS) } else { USUAL_LENGTH };

    let mask = Seed::inputs("email", setup).mask(move |value, dice, out| {
        let fits = |domain: &&str| domain.chars().count() <= (longest - BEFORE_DOMAIN) as usize;
        let kept = if keep_domain { domain(value).filter(fits) } else { None };
        dice.write_token(COLLISION_FREE_TOKEN, out);
        out.push('@');
        out.push_str(kept.unwrap_or(RESERVED_DOMAIN));
        Ok(())
    });
    Ok(mask.longest(longest).collision_free(true))
}

/// What follows the `@`, if it is a domain name and nothing more.
fn domain(address: &str) -> Option<&str> {
    let is_label = |label: &str| {
        (1..=63).contains(&label.chars().count())
            && label.trim_matches('-') == label
            && label.chars().all(|character| character == '-' || is_letter_or_digit(character))
    };
    let (_, domain) = address.rsplit_once('@')?;
    let (_, top_level) = domain.rsplit_once('.')?;
    let is_numeric = top_level.bytes().all(|byte| byte.is_ascii_digit());
    (!is_numeric && domain.split('.').all(is_label)).then_some(domain)
}
