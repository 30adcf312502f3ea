//! The settings of every session, which among other things fix how values are printed.

use walmask_io::failpoint::{self, Timer};

use crate::stall::STALL;

const SETTINGS: &[(&str, &str)] = &[
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO,YMD"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "postgres"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("lc_monetary", "C"),
    ("array_nulls", "on"),
    ("xmloption", "content"),
    ("search_path", "pg_catalog"),
    ("row_security", "off"),
    ("standard_conforming_strings", "on"),
    ("quote_all_identifiers", "off"),
    ("client_min_messages", "warning"),
    ("jit", "off"),
    // A session that the network has cut off would otherwise keep its locks and its snapshot for two hours.
    ("tcp_keepalives_idle", "30"),
    ("tcp_keepalives_interval", "10"),
    ("tcp_keepalives_count", "3"),
];

/// Where a view may be read, these are set only after the login, so that their defaults stay the role's own.
const WITH_OWN_DEFAULT: [&str; 2] = ["TimeZone", "search_path"];

/// Older servers lack the first setting, and would refuse it at login. The second would hide from
/// `target_session_attrs` that a server is read-only.
const LATER_SETTINGS: &str = "select set_config(name, '0', false) from pg_settings \
    where name = 'transaction_timeout'; set default_transaction_read_only = off";
const DESCRIPTION: &str = "select extract(epoch from pg_postmaster_start_time()), pg_is_in_recovery(), \
    current_setting('transaction_read_only')::bool";

fn settings() -> impl Iterator<Item = (&'static str, String)> {
    let timeout = failpoint::shorten(Timer::Walsender, STALL).as_millis().to_string();
    SETTINGS.iter().map(|&(name, value)| (name, value.to_owned())).chain([("wal_sender_timeout", timeout)])
}

/// The `options` to log in with, after the user's own. There they beat a timeout too short for any `SET`.
pub fn startup_options(own: &str, may_read_views: bool) -> String {
    let at_login = settings().filter(|(name, _)| !may_read_views || !WITH_OWN_DEFAULT.contains(name));
    at_login.fold(own.to_owned(), |options, (name, value)| format!("{options} -c {name}={value}"))
}

/// Repeats the settings, for a pooler that drops `options`. The last row has the server's start time, whether it is a
/// standby, and whether the session is read-only.
pub fn setup_statements() -> String {
    let statements: String = settings().map(|(name, value)| format!("set {name} = '{value}'; ")).collect();
    format!("{statements}{LATER_SETTINGS}; {DESCRIPTION}")
}
