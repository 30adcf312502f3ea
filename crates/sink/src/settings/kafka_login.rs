//! The logins to Kafka for which walmask gets a token, and presents it by SASL OAUTHBEARER.

use std::path::PathBuf;

use zeroize::Zeroizing;

use super::AwsSettings;

#[derive(Clone)]
pub enum TokenLogin {
    Oidc(OidcSettings),
    MskIam(MskSettings),
}

/// OAuth's client credentials grant.
#[derive(Clone)]
pub struct OidcSettings {
    pub url: String,
    pub client_id: String,
    pub client_secret: Zeroizing<String>,
    pub scope: Option<String>,
    /// SASL extensions, as name and value.
    pub extensions: Vec<(String, String)>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone)]
pub struct MskSettings {
    pub region: String,
    pub aws: AwsSettings,
}
