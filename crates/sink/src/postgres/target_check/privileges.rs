//! Checks what the sink's role may do in the target.

use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::checker::TargetChecker;
use crate::postgres::plan::DeliveredTable;
use crate::postgres::session::query;
use crate::postgres::target::TargetTable;

impl TargetChecker<'_> {
    pub async fn check_privileges(&mut self, creates_schemas: bool, has_triggers: bool) -> Result<()> {
        let rights = "select quote_ident(session_user), has_database_privilege(current_database(), 'create'),
                             exists (select from pg_namespace where nspname = 'walmask'), pg_is_in_recovery()";
        let Some(row) = query(self.as_sink_role(), rights, &[]).await?.pop() else { return Ok(()) };
        let (sink, role) = (self.sink, row.get::<_, &str>(0));
        let creates = !row.get::<_, bool>(2) || creates_schemas;
        if row.get(3) {
            self.problems.push(Diagnostic::error(
                Code::TargetUnreachable,
                format!("the target of sink {sink} is a standby"),
                "point `url` at its primary",
            ));
        } else if creates && !row.get::<_, bool>(1) {
            let message = format!("role {role} may not create schemas in the target of sink {sink}");
            let remedy = format!(
                "grant it CREATE on that database, or create its schemas and one named walmask with AUTHORIZATION {role}"
            );
            self.problems.push(Diagnostic::error(Code::MissingPrivilege, message, remedy));
        }
        if has_triggers && !self.replica_role {
            let message = format!(
                "role {role} may not set session_replication_role in the target of sink {sink}, so triggers and foreign keys \
                 fire, and changes go one by one in the source's order"
            );
            let remedy = format!(
                "in the target, GRANT SET ON PARAMETER session_replication_role TO {role}; before Postgres 15, use a superuser"
            );
            self.problems.push(Diagnostic::warning(Code::TargetRole, message, remedy));
        }
        Ok(())
    }

    /// A schema that does not exist yet will be the role's own.
    pub async fn check_schema_privileges(&mut self, schemas: Vec<String>) -> Result<()> {
        let denied = "select quote_ident(nspname), quote_ident(current_user) from pg_namespace
                      where nspname = any($1) and not has_schema_privilege(oid, 'create') order by 1";
        for row in query(self.as_sink_role(), denied, &[&schemas]).await? {
            let (schema, role): (&str, &str) = (row.get(0), row.get(1));
            let message =
                format!("role {role} may not create tables in schema {schema} of sink {}", self.sink);
            let remedy = format!("in the target, GRANT USAGE, CREATE ON SCHEMA {schema} TO {role}");
            self.problems.push(Diagnostic::error(Code::MissingPrivilege, message, remedy));
        }
        Ok(())
    }

    /// Without this check, a missing privilege would show only at the commit, after the whole copy.
    pub async fn check_sequence_privileges(
        &mut self,
        delivered: &DeliveredTable<'_>,
        existing: &TargetTable,
    ) -> Result<()> {
        let fields = delivered.masker.output.fields.iter();
        let sequences: Vec<_> = fields.filter_map(|field| existing.column(&field.name)?.sequence).collect();
        let denied = "select id::regclass::text, quote_ident(session_user) from unnest($1::oid[]) id
                      where not (has_sequence_privilege(id, 'update') and has_sequence_privilege(id, 'select, usage'))";
        let mut denied = query(&self.target, denied, &[&sequences]).await?;
        // An owner role gets them from the sink's role, as the sink opens.
        if let Some(sink_role) = self.sink_role.as_ref().filter(|_| !denied.is_empty()) {
            let unsharable = "select id::regclass::text, quote_ident(session_user) from unnest($1::oid[]) id
                              where not has_sequence_privilege(id, 'update with grant option')";
            denied = query(sink_role, unsharable, &[&sequences]).await?;
        }
        let option = if self.sink_role.is_some() { " WITH GRANT OPTION" } else { "" };
        for row in denied {
            let (sequence, role): (&str, &str) = (row.get(0), row.get(1));
            let message = format!("the role of sink {} may not advance sequence {sequence}", self.sink);
            let remedy =
                format!("on the target, run GRANT SELECT, UPDATE ON SEQUENCE {sequence} TO {role}{option}");
            self.refuse(Code::MissingPrivilege, &delivered.table.name, message, &remedy);
        }
        Ok(())
    }
}
