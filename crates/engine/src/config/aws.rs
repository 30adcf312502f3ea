//! The settings for AWS credentials, which S3 and MSK share.

use walmask_sink::settings::AwsSettings;

use super::key::{Defaulted, Key, key, keys};
use super::schema::Keys;
use super::section::Section;
use super::value_type::{Flag, TEXT, Text};

// These are passed to the client under their own names.
keys! { pub ACCESS_KEYS:
    const ACCESS_KEY_ID: Key<Text> = key("access_key_id", "The access key's id.", TEXT);
    const SECRET_ACCESS_KEY: Key<Text> =
        key("secret_access_key", "The access key's secret.", TEXT).example("\"${file:aws-secret}\"");
    const SESSION_TOKEN: Key<Text> = key("session_token", "For temporary credentials.", TEXT);
}

keys! { pub KEYS:
    const INSTANCE_ROLE: Defaulted<Flag> =
        key("instance_role", "Whether credentials may come from the machine's metadata service.", Flag).or(false);
}

/// `key` is the table's own, and `more` are further keys of it that the client takes.
pub fn read(key: &'static str, table: Option<&mut Section<'_>>, more: Keys) -> AwsSettings {
    let Some(table) = table else {
        return AwsSettings { key, options: Ok(Vec::new()), instance_role: INSTANCE_ROLE.default };
    };
    let names = more.iter().chain(ACCESS_KEYS).map(|key| key.name());
    let given: Vec<_> = names.filter_map(|name| Some((name, table.get(name)?))).collect();
    let options = given.iter().map(|(name, setting)| Ok((*name, setting.try_text()?.into()))).collect();
    AwsSettings { key, options, instance_role: INSTANCE_ROLE.read(table) }
}
