//! The settings and privileges that logical replication needs.

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::quote_identifier;
use walmask_postgres::Server;

pub fn server_problems(server: &Server) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    if server.wal_level != "logical" {
        let message = format!("wal_level is {}, and reading changes needs logical", server.wal_level);
        let problem =
            Diagnostic::error(Code::WalLevel, message, "set wal_level = logical, and restart Postgres");
        problems.push(problem.with_sql("ALTER SYSTEM SET wal_level = logical;"));
    } else if let Some(refusal) = &server.wal_refusal {
        let remedy = "read from a server that allows it, such as Aurora's writer, with a role that may execute the WAL functions";
        problems.push(refusal.clone().with_remedy(remedy));
    }
    if !server.has_wal_senders {
        let problem =
            Diagnostic::error(Code::WalLevel, "max_wal_senders is 0", "raise it, and restart Postgres");
        problems.push(problem.with_sql("ALTER SYSTEM SET max_wal_senders = 10;"));
    }
    if server.standby && server.major_version < 16 {
        let message = "the server is a standby, which cannot decode changes before Postgres 16";
        problems.push(Diagnostic::error(Code::UnsupportedServer, message, "point the URL at the primary"));
    }
    if !server.may_replicate {
        let message = format!("role {} lacks the REPLICATION privilege", server.user);
        let problem = Diagnostic::error(Code::MissingPrivilege, message, "have an administrator grant it");
        let role = quote_identifier(&server.user);
        problems.push(problem.with_sql(match &server.replication_role {
            Some(group) => format!("GRANT {} TO {role};", quote_identifier(group)),
            None => format!("ALTER ROLE {role} REPLICATION;"),
        }));
    }
    problems
}

pub fn standby_warning(server: &Server) -> Option<Diagnostic> {
    (server.standby && !server.hot_standby_feedback).then(|| {
        let message = "hot_standby_feedback is off, so a vacuum on the primary can invalidate the slot";
        Diagnostic::warning(
            Code::StandbySetting,
            message,
            "turn it on, and give the standby a primary_slot_name",
        )
        .with_sql("ALTER SYSTEM SET hot_standby_feedback = on;")
    })
}
