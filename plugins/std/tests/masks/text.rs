use crate::Bound;

#[test]
fn scrub_replaces_identifiers() {
    let scrub = Bound::new("scrub", "{}", "text");
    for (text, scrubbed) in [
        ("Write to ada.o'neil+x@mail.example.test.", "Write to [EMAIL]."),
        ("<иван@пример.рф>, b@c.test", "<[EMAIL]>, [EMAIL]"),
        ("call +1 (555) 010-4477 or (030) 123 4567.", "call [PHONE] or [PHONE]."),
        ("tel5550104477, 06.12.34.56.78, 555-0104", "tel[PHONE], [PHONE], [PHONE]"),
        ("电话１３８００１３８０００。", "电话[PHONE]。"),
        ("SSN 123-45-6789, card 4111 1111 1111 1111", "SSN [SSN], card [CARD]"),
        ("from 192.0.2.1:8080 and [2001:db8::1]:443", "from [IP]:8080 and [[IP]]:443"),
        ("try 123 2001:db8::7: down; ::ffff:192.0.2.1.", "try 123 [IP]: down; [IP]."),
        ("to GB82 WEST 1234 5698 7654 32 today", "to [IBAN] today"),
        ("on 2024-01-15 555-010-4477", "on 2024-01-15 [PHONE]"),
    ] {
        assert_eq!(scrub.one(text), scrubbed);
    }
}

#[test]
fn scrub_leaves_ordinary_text() {
    let text =
        "Order 12345 of 2024-01-15 10:30:00 (15.01.2024), @home, cost 12345.67 in v1.2.3; see std::fmt.";
    assert_eq!(Bound::new("scrub", "{}", "text").one(text), text);
}

#[test]
fn scrub_takes_a_pattern_and_a_replacement_of_its_own() {
    let scrub = Bound::new("scrub", r#"{"pattern":"MRN-\\d+","replace":"?"}"#, "text");
    assert_eq!(scrub.one("MRN-77 a@b.test"), "? ?");
}

#[test]
fn regex_knows_every_script_expands_groups_and_fits_the_column() {
    assert_eq!(Bound::new("regex", r#"{"pattern":"\\w+"}"#, "text").one("Иван, 王"), "***, ***");
    let initials = r#"{"pattern":"(\\w)\\w+","replace":"${1}...$$"}"#;
    assert_eq!(Bound::new("regex", initials, "text").one("Ada Éva"), "A...$ É...$");
    assert_eq!(Bound::new("regex", initials, "varchar(7)").one("Ada Éva"), "A...$ É");
}
