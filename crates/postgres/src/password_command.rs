//! A password that a program prints for each connection, as the short-lived tokens of cloud databases need.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use walmask_core::checksum::sha256;
use walmask_core::diagnostic::{Code, Result};
use walmask_io::secret_command::{CommandError, POLL, SecretCommand};

use super::Address;
use super::conninfo::Secret;

/// The digests of the commands that have given a password in this process. A reload reads the config anew, and must not forget them.
static WORKED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub struct PasswordCommand {
    command: SecretCommand,
    digest: String,
}

impl PasswordCommand {
    pub fn new(command: SecretCommand) -> Self {
        let words = std::iter::once(&command.program).chain(&command.arguments);
        Self { digest: words.map(|word| sha256(word.as_bytes())).collect(), command }
    }

    /// A failure is transient once the command has worked, since the service behind it is then the likely cause.
    pub async fn password_for(&self, address: &Address, user: &str) -> Result<Secret> {
        let password = self.run(address, user).await;
        let mut worked = WORKED.lock().unwrap_or_else(PoisonError::into_inner);
        worked.extend(password.is_ok().then(|| self.digest.clone()));
        let has_worked = worked.contains(&self.digest);
        password.map_err(|error| {
            let may_pass = has_worked || matches!(error, CommandError::TimedOut);
            let code = if may_pass { Code::SourceUnreachable } else { Code::AuthenticationFailed };
            let problem = self.command.diagnose(code, &error);
            let message = format!("cannot log in to {address}: {}", problem.message);
            problem.with_message(message)
        })
    }

    async fn run(&self, address: &Address, user: &str) -> Result<Secret, CommandError> {
        // An RDS token is valid for one host, port and user.
        let mut running = self.command.start(&[
            ("WALMASK_DB_HOST", &address.host),
            ("WALMASK_DB_PORT", &address.port.to_string()),
            ("WALMASK_DB_USER", user),
        ])?;
        loop {
            match running.poll()? {
                Some(password) => return Ok(password),
                None => tokio::time::sleep(POLL).await,
            }
        }
    }
}
