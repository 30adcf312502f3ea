//! Each octet or group keeps its number of digits, so a result fits wherever the original did.

use std::net::IpAddr;
use std::ops::Range;

use walmask_sdk::{Error, Kind, Mask, Result, Setup};

use super::uuid::Case;
use super::{Digits, Format};

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let input = setup.value()?;
    if !matches!(input.kind(), Kind::Text | Kind::Inet | Kind::Cidr) {
        return Err(Error::new(format!("it takes inet, cidr and text, not {input}")));
    }
    super::mask(Ip, setup)
}

/// Whether this is an address with a prefix length and no bits set beyond it, as `cidr` demands.
pub fn is_network(value: &str) -> bool {
    value.contains('/') && Ip.read(value).is_some_and(|form| form.zero_bits.is_some())
}

struct Ip;

#[derive(Clone, Copy, PartialEq)]
struct Form {
    case: Case,
    /// For a network, how many bits at the end must stay zero.
    zero_bits: Option<u32>,
    /// An IPv4 address within IPv6, which is masked as it would be alone.
    mapped: bool,
    /// Which IPv6 groups are zero. That decides how Postgres prints the address.
    zero_groups: [bool; 8],
}

impl Format for Ip {
    type Form = Form;

    fn read(&self, value: &str) -> Option<Form> {
        let (address, prefix) =
            value.split_once('/').map_or((value, None), |(left, right)| (left, Some(right)));
        let (bits, width, mapped, groups) = match address.parse().ok()? {
            IpAddr::V4(v4) => (u128::from(v4.to_bits()), 32_u32, false, [0; 8]),
            IpAddr::V6(v6) if v6.to_ipv4_mapped().is_some() => (v6.to_bits(), 128, true, [0; 8]),
            IpAddr::V6(v6) => (v6.to_bits(), 128, false, v6.segments()),
        };
        let host_bits = width.checked_sub(prefix.map_or(Ok(width), str::parse).ok()?)?;
        Some(Form {
            case: Case::of(address)?,
            zero_bits: (bits.trailing_zeros() >= host_bits).then_some(host_bits),
            mapped,
            zero_groups: groups.map(|group| group == 0),
        })
    }

    fn write(&self, form: Form, value: &str, digits: &mut Digits, out: &mut String) {
        let (address, prefix) = value.split_at(value.find('/').unwrap_or(value.len()));
        let width = if address.contains(':') { 128 } else { 32 };
        match address.split_once("::") {
            None => write_groups(form, address, width, digits, out),
            Some((front, back)) => {
                write_groups(form, front, width, digits, out);
                out.push_str("::");
                let bits = back.split(':').map(|group| if group.contains('.') { 32 } else { 16 }).sum();
                write_groups(form, back, bits, digits, out);
            }
        }
        out.push_str(prefix);
    }
}

/// Writes groups that begin `bits_left` bits before the end of the address.
fn write_groups(form: Form, groups: &str, mut bits_left: u32, digits: &mut Digits, out: &mut String) {
    let mut in_octets = false;
    for piece in groups.split_inclusive([':', '.']) {
        let group = piece.trim_end_matches([':', '.']);
        in_octets |= piece.ends_with('.');
        let (radix, bits) = if in_octets { (10, 8) } else { (16, 16) };
        bits_left = bits_left.saturating_sub(bits);
        let number = u64::from_str_radix(group, radix).unwrap_or(0);
        let alike = match number {
            _ if form.mapped && bits_left >= 32 => number..number + 1,
            0..10 if in_octets => 0..10,
            0 => 0..1,
            _ => as_many_digits(number, radix.into(), 1 << bits),
        };
        let step = 1 << form.zero_bits.unwrap_or(0).saturating_sub(bits_left).min(bits);
        let image =
            step * digits.swap_within(number / step, alike.start.div_ceil(step)..alike.end.div_ceil(step));
        if in_octets {
            out.push_str(itoa::Buffer::new().format(image));
        } else {
            out.extend((0..group.len()).rev().map(|place| form.case.hex_digit(image >> (4 * place))));
        }
        out.push_str(&piece[group.len()..]);
    }
}

fn as_many_digits(number: u64, radix: u64, limit: u64) -> Range<u64> {
    let least = radix.pow(number.ilog(radix));
    least..limit.min(least * radix)
}
