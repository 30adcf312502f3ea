//! Whether what a copy stored is of the database at hand.

/// Each is `SYSTEM/OID`. A server may refuse its system identifier at one time and not at another, as Aurora does when
/// its `wal_level` changes, so an empty one matches any.
pub fn is_same_database(one: &str, other: &str) -> bool {
    match (one.split_once('/'), other.split_once('/')) {
        (Some(("", one)), Some((_, other))) | (Some((_, one)), Some(("", other))) => one == other,
        _ => one == other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_system_matches_any_but_only_with_the_same_database() {
        for (one, other, is_same) in [
            ("7/1", "7/1", true),
            ("7/1", "/1", true),
            ("/1", "7/1", true),
            ("7/1", "8/1", false),
            ("7/1", "/2", false),
            ("/1", "/2", false),
        ] {
            assert_eq!(is_same_database(one, other), is_same, "{one} and {other}");
        }
    }
}
