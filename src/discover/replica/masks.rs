//! The masks whose results an application can still read, best first.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::json;
use walmask_sdk::Kind;

use crate::discover::category::Category;
use crate::discover::choice::{Demands, MaskChoice};

/// The first value that a check lists, or the least that it allows.
static ALLOWED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"= ANY \(+ARRAY\[\(?(?:'([^']*)'|(-?[0-9]+))|(>=?) \(?(-?[0-9]+)\b")
        .expect("the pattern is valid")
});

fn constant(value: &str) -> MaskChoice {
    MaskChoice::new("constant", &json!({ "value": value }).to_string())
}

/// A value that is likely to pass the check.
fn allowed_by(check: &str) -> Option<String> {
    let found = ALLOWED.captures(check)?;
    if let Some(listed) = found.get(1).or(found.get(2)) {
        return Some(listed.as_str().to_owned());
    }
    found[4].parse::<i64>().ok()?.checked_add(i64::from(&found[3] == ">")).map(|least| least.to_string())
}

/// The value that says nothing, for types that `redact` would turn into text.
fn empty(type_name: &str) -> Option<&'static str> {
    Some(match type_name {
        "tsvector" | "hstore" | "ltree" => "",
        "point" => "(0,0)",
        "macaddr" | "macaddr8" => "00:00:00:00:00:00",
        _ => return None,
    })
}

/// The caller takes the first that fits the columns.
pub fn candidates(category: Category, demands: &Demands<'_>) -> Vec<MaskChoice> {
    use Category::{
        Coordinates, Demographic, File, FileName, FreeText, Opaque, Pay, Picture, Pin, Secret, Sensitive,
    };
    let plain = |name| MaskChoice::new(name, "{}");
    let Some(column) = demands.types.first() else { return Vec::new() };
    let (kind, check) = (column.kind(), demands.checks.as_str());
    let mut masks = Vec::new();

    let lists_values = check.contains("= ANY (");
    let is_bounded = kind.is_number() && category != Coordinates && (category != Pay || check.contains('<'));
    if lists_values || is_bounded && matches!(category, Pay | Sensitive | Demographic | Pin) {
        masks.extend(allowed_by(check).map(|value| constant(&value)));
    }
    // An application takes a missing token or picture for none, where it would try to use a masked one.
    let null = check.is_empty().then(|| plain("null"));
    match category {
        Secret | Pin => {
            masks.extend(null.clone());
            let digits = column.length.unwrap_or(u32::MAX);
            let hash = MaskChoice::new("hash", &json!({ "length": digits }).to_string());
            let hash = if digits < 64 { hash } else { plain("hash") };
            masks.extend((category == Secret && check.is_empty()).then_some(hash));
            masks.push(plain("fpe"));
        }
        Picture | File => masks.extend(null.clone().into_iter().chain([plain("skeleton")])),
        Sensitive | Demographic => masks.extend(null.clone()),
        FreeText | FileName | Opaque => masks.extend([plain("skeleton"), plain("fpe")]),
        _ => {
            // A check on text is most often one on its layout.
            masks.extend(
                (kind == Kind::Text && !check.is_empty() && category != Category::Email)
                    .then(|| plain("fpe")),
            );
            masks.extend(category.masks().iter().map(|(name, options)| MaskChoice::new(name, options)));
        }
    }
    if demands.unique && demands.joined.is_empty() {
        masks.push(MaskChoice::new("hash", r#"{"length":20}"#));
    }
    masks.extend((kind == Kind::Json || category == Coordinates).then(|| plain("skeleton")));
    masks.extend((kind == Kind::Bytea && demands.unique).then(|| plain("random")));
    masks.extend(empty(&column.name).map(constant));
    masks.extend(null.filter(|_| kind == Kind::Other));
    masks
}
