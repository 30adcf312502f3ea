use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use walmask_core::checksum::unique_name;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::secret_command::SecretCommand;
use zeroize::Zeroizing;

use super::address::{Address, Socket, TcpOptions};
use super::auth_policy::AuthPolicy;
use super::conninfo::{Environment, Parameters, Secret, passfile};
use super::hosts::Hosts;
use super::password_command::PasswordCommand;
use super::{STALL, tls};

/// For a name's look-up and for the socket, unless `connect_timeout` is given.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Servers and how to log in to them. It has no `Debug`, since it holds a password.
#[derive(Clone)]
pub struct Endpoint(pub(super) Arc<Settings>);

#[derive(Clone)]
pub(super) struct Settings {
    pub hosts: Hosts,
    pub user: String,
    pub database: String,
    pub options: String,
    pub application_name: String,
    /// Whether a session's defaults must stay the role's own, for a view to be read under them.
    pub may_read_views: bool,
    pub auth_policy: AuthPolicy,
    pub tls: tls::Settings,
    password: Option<Secret>,
    pub password_command: Option<Arc<PasswordCommand>>,
    passfile: Option<PathBuf>,
    tcp: TcpOptions,
    timeout: Option<Duration>,
}

impl Endpoint {
    /// Reads a URL or a `key=value` string, and fills it in from its service and the environment as libpq does.
    /// Errors quote none of it, since any part may be a misplaced password.
    pub fn parse(url: &str) -> Result<Self> {
        Self::parse_in(url, Path::new(""))
    }

    /// Like [`Self::parse`], for a string whose paths are relative to `folder`.
    pub fn parse_in(url: &str, folder: &Path) -> Result<Self> {
        Self::read(&Parameters::gather(url, folder, &Environment::of_process())?)
    }

    fn read(parameters: &Parameters) -> Result<Self> {
        refuse_unsupported(parameters)?;
        let text = |keyword| parameters.get(keyword).map(str::to_owned);
        let user = text("user").or_else(|| whoami::username().ok()).ok_or_else(|| {
            let message = "the URL names no user, and this process's user has no name";
            Diagnostic::error(Code::BadValue, message, "add the user to the URL, or set PGUSER")
        })?;
        let timeout = |seconds: u32| if seconds == 0 { STALL } else { Duration::from_secs(seconds.into()) };
        Ok(Self(Arc::new(Settings {
            hosts: Hosts::read(parameters)?,
            database: text("dbname").unwrap_or_else(|| user.clone()),
            user,
            options: text("options").unwrap_or_default(),
            application_name: (text("application_name").or_else(|| text("fallback_application_name")))
                .unwrap_or_else(|| "walmask".to_owned()),
            may_read_views: true,
            auth_policy: AuthPolicy::read(parameters)?,
            tls: tls::Settings::read(parameters)?,
            password: text("password").map(Zeroizing::new),
            password_command: None,
            passfile: parameters.path("passfile").or_else(|| parameters.in_home(".pgpass")),
            tcp: TcpOptions::read(parameters)?,
            timeout: parameters.number("connect_timeout")?.map(timeout),
        })))
    }

    /// Its hosts and database, and nothing of the login.
    pub fn place(&self) -> String {
        format!("database {} on {}", self.0.database, self.0.hosts)
    }

    /// The command takes the place of any other password.
    pub fn with_password_command(&self, command: SecretCommand) -> Self {
        let password_command = Some(Arc::new(PasswordCommand::new(command)));
        Self(Arc::new(Settings { password_command, passfile: None, ..(*self.0).clone() }))
    }

    /// For a sink, where someone's trigger may run at the login, or reset a setting.
    pub fn for_writing(&self) -> Self {
        Self(Arc::new(Settings { may_read_views: false, ..(*self.0).clone() }))
    }

    /// Without the command, if the connection string or `PGPASSWORD` has a password.
    pub fn preferring_given_password(self) -> Self {
        let password_command = self.0.password_command.clone().filter(|_| self.0.password.is_none());
        Self(Arc::new(Settings { password_command, ..(*self.0).clone() }))
    }

    /// The same, with what the password command prints now, if there is one.
    pub(super) async fn with_fresh_password(&self, address: &Address) -> Result<Self> {
        let Some(command) = &self.0.password_command else { return Ok(self.clone()) };
        let password = Some(command.password_for(address, &self.0.user).await?);
        Ok(Self(Arc::new(Settings { password, ..(*self.0).clone() })))
    }

    /// The same servers for another user, with a random password. Also gives what a server stores of that password.
    pub fn with_one_time_password(&self, user: &str) -> Result<(Self, String)> {
        let password = Zeroizing::new(unique_name()? + &unique_name()?);
        let verifier = postgres_protocol::password::scram_sha_256(password.as_bytes());
        let settings = Settings {
            user: user.to_owned(),
            password: Some(password),
            password_command: None,
            ..(*self.0).clone()
        };
        Ok((Self(Arc::new(settings)), verifier))
    }

    /// The one that was given outright, and not in a password file.
    pub fn password(&self) -> Option<&[u8]> {
        self.0.password.as_ref().map(|password| password.as_bytes())
    }

    /// The file is read at each login, so that a password can be changed under a running process.
    pub(super) fn password_for(&self, address: &Address) -> Result<Option<Secret>> {
        let Settings { password, passfile, database, user, .. } = &*self.0;
        let (None, Some(file)) = (password, passfile) else { return Ok(password.clone()) };
        passfile::find(file, [address.name_in_passfile(), &address.port.to_string(), database, user])
    }

    /// The file that a password would come from.
    pub(super) fn passfile(&self) -> Option<&Path> {
        self.0.passfile.as_deref().filter(|_| self.password().is_none())
    }

    pub(super) fn socket_timeout(&self) -> Duration {
        self.0.timeout.unwrap_or(CONNECT_TIMEOUT)
    }

    pub(super) fn login_timeout(&self) -> Duration {
        self.0.timeout.unwrap_or_else(super::stall)
    }

    /// A socket on which nothing has been said yet.
    pub(super) async fn open(&self, address: &Address) -> Result<Box<dyn Socket>> {
        address.open(&self.0.tcp, self.socket_timeout()).await
    }
}

/// An option that asks for a protection is never ignored.
fn refuse_unsupported(parameters: &Parameters) -> Result<()> {
    parameters.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
    parameters.choice("min_protocol_version", &[("3.0", ())])?;
    if parameters.get("requirepeer").is_some() {
        let remedy = "remove it, and use a socket folder that only the server can write to";
        return Err(parameters.refuse("requirepeer", "is not supported", remedy));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing here connects, and nothing comes from this process's environment.
    fn read(url: &str, variables: &[(&str, &str)]) -> Result<Endpoint> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let environment = Environment { variable: &variable, home: Some("/nowhere".into()) };
        Endpoint::read(&Parameters::gather(url, Path::new("folder"), &environment)?)
    }

    fn hosts(url: &str, variables: &[(&str, &str)]) -> String {
        read(url, variables).map(|endpoint| endpoint.0.hosts.to_string()).unwrap()
    }

    #[test]
    fn what_is_left_out_has_libpq_s_default() {
        assert_eq!(hosts("user=ada", &[]), "/var/run/postgresql/.s.PGSQL.5432, /tmp/.s.PGSQL.5432");
        assert_eq!(hosts("user=ada host=a,::1 port=,7", &[]), "a:5432, [::1]:7");
        assert_eq!(hosts("user=ada host=a,b", &[("PGPORT", "7"), ("PGHOST", "c")]), "a:7, b:7");
        let endpoint = read("user=ada", &[]).unwrap();
        assert_eq!(
            (&*endpoint.0.database, endpoint.passfile()),
            ("ada", Some(Path::new("/nowhere/.pgpass")))
        );
    }

    #[test]
    fn only_the_string_s_own_paths_are_relative_to_the_config() {
        let passfile = |url, variables| read(url, variables).unwrap().passfile().unwrap().to_owned();
        assert_eq!(passfile("user=ada passfile=p", &[]), Path::new("folder/p"));
        assert_eq!(passfile("user=ada passfile=~/p", &[]), Path::new("/nowhere/p"));
        assert_eq!(passfile("user=ada", &[("PGPASSFILE", "p")]), Path::new("p"));
    }

    #[test]
    fn a_bad_option_is_named_and_its_value_is_not() {
        for (options, named) in [
            ("sslmode=canary", "`sslmode` in the URL"),
            ("port=canary", "`port`"),
            ("port=70000", "`port`"),
            ("host=a,b,c port=1,2", "`port`"),
            ("host=a,b hostaddr=127.0.0.1", "`hostaddr`"),
            ("hostaddr=canary", "`hostaddr`"),
            ("host=canary@h", "`host`"),
            ("connect_timeout=5canary", "`connect_timeout`"),
            ("require_auth=canary", "`require_auth`"),
            ("require_auth=md5,!password", "`require_auth`"),
            ("sslrootcert=system sslmode=require", "`sslmode`"),
            ("sslnegotiation=direct", "`sslnegotiation`"),
            (
                "ssl_min_protocol_version=TLSv1.3 ssl_max_protocol_version=TLSv1.2",
                "`ssl_max_protocol_version`",
            ),
            ("gssencmode=require", "`gssencmode`"),
            ("requirepeer=canary", "`requirepeer`"),
            ("password=a canary=b", "an option that walmask does not know"),
            ("ssl_mode=require", "did you mean `sslmode`?"),
        ] {
            let problem = read(&format!("user=ada {options}"), &[]).err().expect(options).to_string();
            assert!(problem.contains(named) && !problem.contains("canary"), "{options}: {problem}");
        }
    }
}
