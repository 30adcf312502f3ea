//! Masks made of `fake`, `chrono` and `uuid`. See docs/plugin-libraries.md.

use chrono::{Days, NaiveDate};
use fake::Fake;
use fake::faker::name::en::Name;
use rand::SeedableRng;
use rand::rngs::StdRng;
use walmask_sdk::Row;

fn name(_: &str, row: &Row) -> String {
    Name().fake_with_rng(&mut StdRng::from_seed(row.digest(0)))
}

fn week_later(day: &str) -> Option<String> {
    let day: NaiveDate = day.parse().ok()?;
    Some(day.checked_add_days(Days::new(7))?.to_string())
}

fn fresh_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

walmask_sdk::masks! {
    /// An English name, the same for equal inputs
    name.version("1");
    /// The same day of the next week
    week_later.version("1");
    /// A random UUID
    fresh_id.version("1").not_deterministic();
}
