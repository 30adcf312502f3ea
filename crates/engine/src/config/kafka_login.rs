//! A Kafka sink's logins by token: OIDC under librdkafka's names in `properties`, and `msk_iam`.

use std::collections::BTreeMap;
use std::env;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_sink::settings::{AwsSettings, MskSettings, OidcSettings, TokenLogin};

use super::aws;
use super::key::{Key, key, keys};
use super::section::{Section, Setting};
use super::value_type::{TEXT, Table, Text};

type Properties = BTreeMap<String, String>;

const MECHANISMS: [&str; 2] = ["sasl.mechanism", "sasl.mechanisms"];
const OAUTHBEARER: &str = "OAUTHBEARER";
const PREFIX: &str = "sasl.oauthbearer.";
const PROTOCOL: &str = "security.protocol";

keys! { pub KEYS:
    const MSK_IAM: Key<Table> = key(
        "msk_iam",
        "Logs in to Amazon MSK with IAM. These settings override the AWS_* variables.",
        Table(&[MSK_KEYS, aws::ACCESS_KEYS, aws::KEYS]),
    );
}

keys! { MSK_KEYS:
    const REGION: Key<Text> = key("region", "The cluster's region. By default the one in the brokers' names.", TEXT);
}

/// Takes from `properties` what walmask acts on itself, and adds what the login implies.
pub fn read(sink: &mut Section<'_>, properties: &mut Result<Properties>) -> Result<Option<TokenLogin>> {
    let msk = MSK_IAM.get(sink).map(Setting::section);
    let msk = msk.map(|mut table| aws::read(MSK_IAM.name, Some(&mut table), MSK_KEYS));
    let Ok(properties) = properties else { return Ok(None) };
    choose(msk, properties).map_err(|problem| problem.at(&sink.place))
}

fn choose(msk: Option<AwsSettings>, properties: &mut Properties) -> Result<Option<TokenLogin>> {
    let has_own_settings = properties.keys().any(|name| name.starts_with(PREFIX));
    let mechanisms: Vec<_> = MECHANISMS.iter().filter_map(|name| properties.get(*name)).collect();
    let is_bearer = |mechanism: &&String| mechanism.eq_ignore_ascii_case(OAUTHBEARER);
    // librdkafka makes the unsigned tokens of development brokers by itself.
    let is_unsigned = properties.get("enable.sasl.oauthbearer.unsecure.jwt").is_some_and(|it| it == "true");
    if msk.is_none() && (is_unsigned || !has_own_settings && !mechanisms.iter().any(is_bearer)) {
        return Ok(None);
    }
    if !mechanisms.iter().all(is_bearer) {
        return Err(bad("a login by token needs sasl.mechanism OAUTHBEARER", "remove it from `properties`"));
    }
    properties.remove(MECHANISMS[1]);
    properties.insert(MECHANISMS[0].to_owned(), OAUTHBEARER.to_owned());
    let protocol = properties.entry(PROTOCOL.to_owned()).or_insert_with(|| "SASL_SSL".to_owned());
    if !protocol.to_ascii_uppercase().starts_with("SASL_") {
        return Err(bad("a login by token needs SASL", "set security.protocol to SASL_SSL in `properties`"));
    }
    match msk {
        Some(_) if has_own_settings => {
            Err(bad("`msk_iam` and sasl.oauthbearer.* are two logins", "remove one of them"))
        }
        Some(aws) => msk_settings(aws, properties).map(TokenLogin::MskIam).map(Some),
        None => take_oidc(properties).map(TokenLogin::Oidc).map(Some),
    }
}

fn take_oidc(properties: &mut Properties) -> Result<OidcSettings> {
    let ca_file = properties.remove("https.ca.location").filter(|path| path != "probe").map(Into::into);
    let mut take = |name: &str| properties.remove(&format!("{PREFIX}{name}")).filter(|it| !it.is_empty());
    for (name, supported) in [("method", "oidc"), ("grant.type", "client_credentials")] {
        if take(name).is_some_and(|value| !value.eq_ignore_ascii_case(supported)) {
            return Err(bad(
                format!("{PREFIX}{name} can only be `{supported}`"),
                "correct it in `properties`",
            ));
        }
    }
    // librdkafka has a second name for each of these.
    let [client_id, client_secret] = ["client.id", "client.secret"]
        .map(|name| (name, take(name).or(take(&format!("client.credentials.{name}")))));
    let (url, scope) = (("token.endpoint.url", take("token.endpoint.url")), take("scope"));
    let extensions = take("extensions").map_or(Ok(Vec::new()), |list| read_extensions(&list))?;
    if let Some(name) = properties.keys().find(|name| name.starts_with(PREFIX)) {
        let remedy = "remove it; walmask takes method, token.endpoint.url, client.id, client.secret, scope and extensions";
        return Err(bad(format!("{name} is not supported"), remedy));
    }
    let require = |(name, value): (&str, Option<String>)| {
        value.ok_or_else(|| {
            let remedy = "add it to `properties`; or, on Amazon MSK, set msk_iam = {}";
            Diagnostic::error(Code::MissingKey, format!("{OAUTHBEARER} needs {PREFIX}{name}"), remedy)
        })
    };
    let url = require(url)?;
    let is_web = |uri: http::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    if !url.parse().is_ok_and(is_web) || url.contains('@') {
        let remedy = "write it as https://host/path, without credentials";
        return Err(bad(format!("{PREFIX}token.endpoint.url is malformed"), remedy));
    }
    let (client_id, client_secret) = (require(client_id)?, require(client_secret)?.into());
    Ok(OidcSettings { url, client_id, client_secret, scope, extensions, ca_file })
}

fn read_extensions(list: &str) -> Result<Vec<(String, String)>> {
    let pairs = list.split(',').map(str::trim).filter(|pair| !pair.is_empty());
    let pairs =
        pairs.map(|pair| pair.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into())));
    pairs.collect::<Option<_>>().ok_or_else(|| {
        bad(
            format!("{PREFIX}extensions is malformed"),
            "write it as \"logicalCluster=lkc-a,identityPoolId=pool-b\"",
        )
    })
}

fn msk_settings(mut aws: AwsSettings, properties: &Properties) -> Result<MskSettings> {
    let mut options = aws.options?;
    let given = options.iter().find(|(name, _)| *name == REGION.name).map(|(_, region)| region.to_string());
    let region = given
        .or_else(|| region_of(properties.get("bootstrap.servers")?).map(str::to_owned))
        .or_else(|| ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|name| env::var(name).ok()));
    let is_region = |text: &String| {
        !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    let region = region.filter(is_region).ok_or_else(|| {
        bad("`msk_iam` has no valid region", "give the cluster's, as in msk_iam = { region = \"eu-west-1\" }")
    })?;
    // It also chooses where a web identity is exchanged.
    options.push((REGION.name, region.clone().into()));
    aws.options = Ok(options);
    Ok(MskSettings { region, aws })
}

/// MSK's brokers are named as in `b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com`.
fn region_of(brokers: &str) -> Option<&str> {
    brokers.split_once(".amazonaws.com")?.0.rsplit('.').next()
}

fn bad(message: impl Into<String>, remedy: &str) -> Diagnostic {
    Diagnostic::error(Code::BadValue, message, remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OIDC: &str = "~token.endpoint.url=https://idp/token ~client.id=ada ~client.secret=canary";

    /// `~` stands for the prefix.
    fn properties(text: &str) -> Properties {
        let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(name, value)| (name.replace('~', PREFIX), value.to_owned())).collect()
    }

    fn msk(options: &[(&'static str, &str)]) -> Option<AwsSettings> {
        let options = options.iter().map(|(name, value)| (*name, value.to_string().into())).collect();
        Some(AwsSettings { key: MSK_IAM.name, options: Ok(options), instance_role: false })
    }

    #[test]
    fn librdkafka_gets_only_the_mechanism_and_tls_by_default() {
        let mut given =
            properties(&format!("{OIDC} ~method=OIDC sasl.mechanisms=oauthbearer https.ca.location=ca"));
        assert!(matches!(choose(None, &mut given), Ok(Some(TokenLogin::Oidc(_)))));
        assert_eq!(given, properties("sasl.mechanism=OAUTHBEARER security.protocol=SASL_SSL"));
    }

    #[test]
    fn other_logins_are_left_to_librdkafka() {
        for text in
            ["sasl.mechanism=PLAIN", "enable.sasl.oauthbearer.unsecure.jwt=true ~config=principal=ada"]
        {
            let mut given = properties(text);
            assert!(matches!(choose(None, &mut given), Ok(None)));
            assert_eq!(given, properties(text));
        }
    }

    #[test]
    fn the_region_is_the_given_one_or_else_that_of_the_brokers() {
        let brokers = "bootstrap.servers=boot-a.c1.kafka-serverless.eu-west-1.amazonaws.com:9098,b:1";
        for (options, region) in [(&[][..], "eu-west-1"), (&[("region", "us-east-2")], "us-east-2")] {
            let login = choose(msk(options), &mut properties(brokers));
            assert!(matches!(login, Ok(Some(TokenLogin::MskIam(it))) if it.region == region));
        }
    }

    #[test]
    fn a_bad_setting_is_named_and_its_value_is_not() {
        for (aws, text, named) in [
            (None, "sasl.mechanism=OAUTHBEARER".to_owned(), "token.endpoint.url"),
            (None, format!("{OIDC} ~client.secret="), "client.secret"),
            (None, format!("{OIDC} ~token.endpoint.url=https://ada:canary@idp"), "malformed"),
            (None, format!("{OIDC} ~token.endpoint.url=canary"), "malformed"),
            (None, format!("{OIDC} ~method=default"), "`oidc`"),
            (None, format!("{OIDC} ~grant.type=canary"), "`client_credentials`"),
            (None, format!("{OIDC} ~extensions=canary"), "extensions is malformed"),
            (None, format!("{OIDC} ~assertion.file=canary"), "assertion.file is not supported"),
            (None, format!("{OIDC} sasl.mechanism=PLAIN"), "sasl.mechanism"),
            (None, format!("{OIDC} security.protocol=SSL"), "SASL_SSL"),
            (msk(&[]), OIDC.to_owned(), "two logins"),
            (msk(&[("region", "canary/")]), String::new(), "region"),
        ] {
            let problem = choose(aws, &mut properties(&text)).err().expect(&text).to_string();
            assert!(problem.contains(named) && !problem.contains("canary"), "{text}: {problem}");
        }
    }
}
