//! What the client insists on in a login: `require_auth` and `channel_binding`.

use walmask_core::diagnostic::Result;

use super::conninfo::Parameters;

const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

#[derive(Clone)]
pub struct AuthPolicy {
    /// Those that `require_auth` allows.
    pub methods: Vec<&'static str>,
    pub binding: Binding,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    Disable,
    Prefer,
    Require,
}

impl AuthPolicy {
    pub fn read(parameters: &Parameters) -> Result<Self> {
        let listed = parameters.list("require_auth");
        let excludes = listed.iter().all(|method| method.starts_with('!'));
        let named: Vec<_> = listed.iter().map(|method| &method[usize::from(excludes)..]).collect();
        if !named.iter().all(|method| METHODS.contains(method)) {
            let remedy =
                format!("list some of {}, either all or none of them after a `!`", METHODS.join(", "));
            return Err(parameters.refuse("require_auth", "is not a list of methods", remedy));
        }
        let bindings =
            [("disable", Binding::Disable), ("prefer", Binding::Prefer), ("require", Binding::Require)];
        Ok(Self {
            methods: METHODS.into_iter().filter(|method| named.contains(method) != excludes).collect(),
            binding: parameters.choice("channel_binding", &bindings)?.unwrap_or(Binding::Prefer),
        })
    }
}
