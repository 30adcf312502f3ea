//! A password that a program prints for each connection, as the short-lived tokens of cloud databases need.

use std::sync::atomic::{AtomicBool, Ordering};

use walmask_core::diagnostic::{Code, Result};
use walmask_io::secret_command::{CommandError, POLL, SecretCommand};

use super::Address;
use super::conninfo::Secret;

pub struct PasswordCommand {
    command: SecretCommand,
    has_worked: AtomicBool,
}

impl PasswordCommand {
    pub fn new(command: SecretCommand) -> Self {
        Self { command, has_worked: AtomicBool::new(false) }
    }

    /// A failure is transient once the command has worked, since the service behind it is then the likely cause.
    pub async fn password_for(&self, address: &Address, user: &str) -> Result<Secret> {
        let password = self.run(address, user).await;
        let has_worked = self.has_worked.fetch_or(password.is_ok(), Ordering::Relaxed);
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
