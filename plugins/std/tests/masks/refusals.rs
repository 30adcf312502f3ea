use crate::Bound;

#[test]
fn a_refusal_says_what_is_wrong() {
    for (mask, options, column, reason) in [
        ("fpe", "{}", "date", "not date"),
        ("fpe", "{}", "numeric(3,-2)", "scale is negative"),
        ("email", "{}", "integer", "writes text"),
        ("email", r#"{"keep_domian":true}"#, "text", "did you mean `keep_domain`"),
        ("ip", "{}", "bigint", "inet, cidr and text"),
        ("city", r#"{"locale":"xx"}"#, "text", "`en`, `de`"),
        ("constant", "{}", "text", "needs the option `value`"),
        ("constant", r#"{"valu":1}"#, "text", "did you mean `value`"),
        ("constant", r#"{"value":40000}"#, "smallint", "does not fit smallint"),
        ("constant", r#"{"value":1.5}"#, "integer", "does not fit integer"),
        ("constant", r#"{"value":"10.0.0.1/8"}"#, "cidr", "does not fit cidr"),
        ("constant", r#"{"value":"a\u0000"}"#, "text", "NUL"),
        ("choice", r#"{"values":[]}"#, "text", "at least one"),
        ("choice", r#"{"values":["glad"]}"#, "enum", "does not fit enum"),
        ("date_shift", r#"{"days":0}"#, "date", "from 1 to"),
        ("date_shift", "{}", "text", "not text"),
        ("date_trunc", r#"{"unit":"day"}"#, "date", "as it is"),
        ("date_trunc", r#"{"unit":"moon"}"#, "date", "`month`"),
        ("bucket", r#"{"width":0}"#, "integer", "above 0"),
        ("bucket", r#"{"width":1}"#, "integer", "as it is"),
        ("bucket", r#"{"width":2.5}"#, "integer", "finer"),
        ("noise", r#"{"percent":0}"#, "integer", "to 100"),
        ("regex", r#"{"pattern":"(a"}"#, "text", "unclosed group"),
        ("regex", r#"{"pattern":"(a)","replace":"$1st"}"#, "text", "group `1st`"),
        ("random", "{}", "point", "`values`"),
    ] {
        let refusal = Bound::with_args(mask, options, &[column], column).err().map(|error| error.to_string());
        assert!(refusal.as_ref().is_some_and(|text| text.contains(reason)), "{mask} {options}: {refusal:?}");
    }
}

#[test]
fn a_mask_that_changes_a_value_needs_one() {
    for mask in ["fpe", "date_shift", "noise", "scrub"] {
        assert!(Bound::with_args(mask, "{}", &[], "text").is_err(), "{mask}");
    }
}
