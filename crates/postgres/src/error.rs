use walmask_core::diagnostic::{Code, Diagnostic};

/// An error or a notice from the server, without the detail and context fields, which quote rows.
pub struct ServerError {
    pub sqlstate: String,
    /// It may quote a value too, so it is shown only for the kinds of error that cannot. It may be translated.
    pub(crate) message: String,
    /// The function in Postgres that raised it, which tells apart errors that share a SQLSTATE.
    pub(crate) routine: String,
    /// The source file of that function.
    file: String,
    pub(crate) has_context: bool,
}

impl ServerError {
    /// Reads the body of an error or a notice.
    pub(crate) fn parse(body: &[u8]) -> Self {
        let field = |tag: u8| {
            let value = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[tag]));
            String::from_utf8_lossy(value.unwrap_or_default()).into_owned()
        };
        Self {
            sqlstate: field(b'C'),
            message: field(b'M'),
            routine: field(b'R'),
            file: field(b'F'),
            has_context: !field(b'W').is_empty(),
        }
    }

    /// Whether the server needed more than 1 GB in one piece, as it does for a row that is so large as text.
    pub(crate) fn exceeds_allocation_limit(&self) -> bool {
        self.sqlstate == "54000" || self.sqlstate == "XX000" && self.file == "mcxt.c"
    }

    /// Whether postgres_fdw has passed it on from a foreign server.
    pub(crate) fn is_forwarded(&self) -> bool {
        self.routine.starts_with("pgfdw_report")
    }

    /// `doing` completes "cannot …".
    pub(crate) fn diagnose(&self, doing: &str) -> Diagnostic {
        let Self { sqlstate, message, .. } = self;
        let told = |code, remedy| {
            Diagnostic::error(code, format!("cannot {doing}: {message} (SQLSTATE {sqlstate})"), remedy)
                .with_sqlstate(sqlstate)
        };
        let withheld = |code, why: &str, remedy| {
            Diagnostic::error(code, format!("cannot {doing}: {why} (SQLSTATE {sqlstate})"), remedy)
                .with_sqlstate(sqlstate)
        };
        match sqlstate.as_str() {
            // A wrapper gives these for a refused login too. Its text may have the foreign server's credentials.
            "08001" | "HV00N" => withheld(
                Code::SourceUnreachable,
                "a foreign server cannot be reached, or has refused the login",
                "the server's log says which; check that foreign server, its options and the user mapping",
            ),
            // mysql_fdw has only this one for a query that fails, whatever the cause.
            "HV00L" => withheld(
                Code::SourceUnreachable,
                "a foreign server was lost, or has refused the query",
                "the server's log says which; check that foreign server, and the foreign table's options and columns",
            ),
            "42704" if self.routine == "GetUserMapping" => told(
                Code::MissingPrivilege,
                "have an administrator run CREATE USER MAPPING for that role and the foreign server",
            ),
            "2F003" if self.file == "connection.c" => told(
                Code::AuthenticationFailed,
                "give the user mapping a password that the foreign server asks for",
            ),
            state if self.is_forwarded() && state.starts_with("42") => withheld(
                Code::SourceFailed,
                "a foreign server lacks a table or a column, or does not let its user read it",
                "the server's log says which; correct the foreign table, or grant SELECT on the foreign server",
            ),
            "28P01" => told(Code::AuthenticationFailed, "correct the user or the password in the URL"),
            "28000" => told(Code::AuthenticationFailed, "correct the user, or allow it in pg_hba.conf"),
            "25006" => told(
                Code::MissingPrivilege,
                "a standby is read-only, so do it on the primary; a publication that an administrator made is never altered",
            ),
            "3D000" => told(Code::SourceFailed, "correct the database in the URL"),
            "42501" => {
                told(Code::MissingPrivilege, "`walmask check --sql` prints what an administrator must run")
            }
            "53300" => told(Code::SourceUnreachable, "free a connection, or raise the server's limit"),
            "53400" if self.file == "fd.c" => {
                told(Code::SourceFailed, "raise temp_file_limit for walmask's role")
            }
            "53400" => told(Code::NoFreeSlot, "drop an unused slot, or raise max_replication_slots"),
            "55006" => told(Code::SlotInUse, "stop the other reader, or set another `slot`"),
            "55P03" => told(Code::Stalled, "let the transaction that holds the lock finish"),
            "57P01" | "57P02" | "57P03" | "57P04" | "57P05" | "57014" | "40001" | "40P01" | "25P03" => {
                told(Code::SourceUnreachable, "wait for the server")
            }
            "22021" | "22P05" => withheld(
                Code::InvalidEncoding,
                "a value is not valid in the database's encoding, or has no UTF-8 form",
                "repair the value, which the server's log shows; if it is in the slot too, \
                 then run `walmask teardown --slot-only` and `walmask resync --all`",
            ),
            state if state.starts_with("08") || state.starts_with("53") => withheld(
                Code::SourceUnreachable,
                "the server lost the connection or lacks resources",
                "see its log",
            ),
            _ => withheld(Code::SourceFailed, "the server gave an error", "its text is in the server's log"),
        }
    }

    pub fn of(error: &tokio_postgres::Error) -> Option<Self> {
        let error = error.as_db_error()?;
        Some(Self {
            sqlstate: error.code().code().to_owned(),
            message: error.message().to_owned(),
            routine: error.routine().unwrap_or_default().to_owned(),
            file: error.file().unwrap_or_default().to_owned(),
            has_context: error.where_().is_some(),
        })
    }
}

pub fn connection_lost(doing: &str) -> Diagnostic {
    let message = format!("cannot {doing}: the connection to Postgres was lost");
    Diagnostic::error(Code::SourceUnreachable, message, "check the server and the network")
}
