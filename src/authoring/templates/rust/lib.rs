// For `walmask plugin test` to show what a mask prints, add `use walmask_sdk::console::println;`.
use walmask_sdk::Row;

#[derive(serde::Deserialize)]
struct Options {
    prefix: Option<String>,
}

fn example(value: &str, row: &Row, options: &Options) -> String {
    let prefix = options.prefix.as_deref().unwrap_or("user-");
    // A digest needs the key, so nobody without it can test guesses against the result.
    let digest = row.key().digest(value.as_bytes());
    let hex: String = digest[..10]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("{prefix}{hex}")
}

walmask_sdk::masks! {
    /// A stable pseudonym
    example.version("1").collision_free(true);
}

#[cfg(test)]
mod tests {
    use walmask_sdk::Trial;

    use super::*;

    #[test]
    fn a_value_keeps_its_pseudonym() {
        let mask = Trial::new(MASKS, "example");
        assert_eq!(
            mask.value("Ada Lovelace").unwrap(),
            "user-17be24c88a2781f1a3fa"
        );
        assert_ne!(mask.value("Ada"), mask.value("Grace"));
    }

    #[test]
    fn the_prefix_is_an_option() {
        let mask = Trial::new(MASKS, "example").option("prefix", "guest-");
        assert!(mask.value("Ada").unwrap().starts_with("guest-"));
    }
}
