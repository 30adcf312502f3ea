use std::fmt::Write;
use std::net::Ipv4Addr;

use walmask_sdk::{ColumnType, Error, Kind, Mask, Result, Setup};

use crate::choice;
use crate::date::calendar::Date;
use crate::dice::{COLLISION_FREE_TOKEN, Dice, Seed};

/// From 1970 to the end of 2037, which programs with 32-bit clocks can still read.
const DAYS: u64 = 24_837;
/// The whole digits of a `numeric` that sets no limit.
const USUAL_DIGITS: u32 = 9;

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let column = setup.output()?;
    if let Some(values) = choice::values(setup, &column)? {
        return choice::one_of(&values, &column, Seed::fresh());
    }
    let kind = column.kind();
    if kind == Kind::Text {
        let length = column.length.map_or(COLLISION_FREE_TOKEN, |length| length.min(COLLISION_FREE_TOKEN));
        let mask = Seed::fresh().mask(move |_, dice, out| {
            dice.write_token(length, out);
            Ok(())
        });
        return Ok(mask.longest(length).collision_free(length == COLLISION_FREE_TOKEN));
    }
    if kind == Kind::Other {
        return Err(Error::new(format!(
            "it cannot make up a value of {column}; give it `values` to pick from"
        )));
    }
    let mask = Seed::fresh().mask(move |_, dice, out| Ok(write_value(&column, kind, dice, out)?));
    Ok(mask.keeps_type().collision_free(matches!(kind, Kind::Uuid | Kind::Bytea)))
}

fn write_value(column: &ColumnType, kind: Kind, dice: &mut Dice, out: &mut String) -> std::fmt::Result {
    match kind {
        Kind::Boolean => out.write_char(*dice.pick(&['t', 'f'])),
        Kind::SmallInt => write!(out, "{}", dice.below(1 << 15)),
        Kind::Integer => write!(out, "{}", dice.below(1 << 31)),
        Kind::BigInt => write!(out, "{}", dice.below(1 << 63)),
        Kind::Real | Kind::Double => write!(out, "{}.{}{}", dice.below(10_000), dice.digit(0), dice.digit(1)),
        Kind::Numeric => write_numeric(column, dice, out),
        Kind::Money => write!(out, "${}.{:02}", dice.below(1000), dice.below(100)),
        Kind::Bytea => write!(out, "\\x{:016x}{:016x}", dice.roll(), dice.roll()),
        Kind::Date => Date::from_days(dice.below(DAYS) as i64).write("", out),
        Kind::Timestamp | Kind::TimestampTz => {
            Date::from_days(dice.below(DAYS) as i64).write(" ", out)?;
            write_time(kind == Kind::TimestampTz, dice, out)
        }
        Kind::Time | Kind::TimeTz | Kind::Interval => write_time(kind == Kind::TimeTz, dice, out),
        Kind::Uuid => {
            let [first, second, third, fourth, last] = [32, 16, 12, 14, 48].map(|bits| dice.below(1 << bits));
            write!(out, "{first:08x}-{second:04x}-4{third:03x}-{:04x}-{last:012x}", 0x8000 | fourth)
        }
        Kind::Json => write!(out, "{{\"value\": {}}}", dice.below(1 << 31)),
        Kind::Inet => write!(out, "{}", Ipv4Addr::from_bits(dice.roll() as u32)),
        Kind::Cidr => write!(out, "{}/24", Ipv4Addr::from_bits(dice.roll() as u32 & !0xff)),
        _ => Err(std::fmt::Error),
    }
}

fn write_time(zoned: bool, dice: &mut Dice, out: &mut String) -> std::fmt::Result {
    let zone = if zoned { "+00" } else { "" };
    write!(out, "{:02}:{:02}:{:02}{zone}", dice.below(24), dice.below(60), dice.below(60))
}

fn write_numeric(column: &ColumnType, dice: &mut Dice, out: &mut String) -> std::fmt::Result {
    let precision = i64::from(column.precision.unwrap_or(USUAL_DIGITS));
    let scale = i64::from(column.scale.unwrap_or(0));
    // The type has digits at these powers of ten, which may all be on one side of the point.
    let places = -scale..precision - scale;
    let mut leading = true;
    for place in (places.start.min(0)..places.end.max(1)).rev() {
        let digit = if places.contains(&place) { dice.digit(0) } else { '0' };
        leading &= digit == '0' && place > 0;
        if place == -1 {
            out.write_char('.')?;
        }
        if !leading {
            out.write_char(digit)?;
        }
    }
    Ok(())
}
