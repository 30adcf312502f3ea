//! What the errors of HDFS mean.

use std::error::Error;
use std::io;

use hdfs_native::HdfsError;
use walmask_core::diagnostic::{Code, Diagnostic, Printable};

const UNREACHABLE: &str = "check the address, the NameNode, the DataNodes and the network";
const LOG_IN: &str =
    "for Kerberos, set HADOOP_CONF_DIR to the cluster's settings, install libgssapi_krb5, and run kinit";
const HUNG_UP: &str = "check that the NameNode runs and that this is its RPC port, not its web port; \
     a cluster with Kerberos also hangs up, unless HADOOP_CONF_DIR has its settings and kinit was run";

/// For a client that cannot be made.
pub fn unusable(url: &str, error: &HdfsError) -> Diagnostic {
    let remedy = "write the NameNode's port, as in hdfs://namenode:8020/folder; \
                  for a name service, set HADOOP_CONF_DIR to the folder of a valid hdfs-site.xml that defines it";
    Diagnostic::error(Code::BadValue, format!("cannot use {url}: {error}"), remedy)
}

/// Gives `None` for an error of this machine.
pub fn diagnose(url: &str, error: &io::Error) -> Option<Diagnostic> {
    error.get_ref()?.downcast_ref::<object_store::Error>()?;
    let (code, remedy, why) = match causes(error).find_map(|cause| cause.downcast_ref()) {
        Some(HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text)) => {
            let class = class.rsplit(['.', '$']).next().unwrap_or_default();
            let (code, remedy) = meaning(class, text);
            // The rest is a stack trace.
            (code, remedy, format!("{class}: {}", text.lines().next().unwrap_or_default()))
        }
        Some(error @ (HdfsError::SASLError(_) | HdfsError::GSSAPIError(..) | HdfsError::NoSASLMechanism)) => {
            (Code::AuthenticationFailed, LOG_IN, error.to_string())
        }
        Some(HdfsError::IOError(cause)) if cause.kind() == io::ErrorKind::ConnectionAborted => {
            (Code::TargetUnreachable, HUNG_UP, "the NameNode has closed the connection".to_owned())
        }
        Some(HdfsError::OperationFailed(text)) if text.contains("libgssapi") => {
            (Code::AuthenticationFailed, LOG_IN, text.clone())
        }
        Some(
            error @ (HdfsError::InvalidPath(_)
            | HdfsError::InvalidArgument(_)
            | HdfsError::AlreadyExists(_)
            | HdfsError::IsADirectoryError(_)
            | HdfsError::UnsupportedFeature(_)
            | HdfsError::UnsupportedErasureCodingPolicy(_)),
        ) => (Code::SinkFailed, "correct that, or set `path` to another folder", error.to_string()),
        _ => (Code::TargetUnreachable, UNREACHABLE, causes(error).last().unwrap_or(error).to_string()),
    };
    let why = Printable(why.lines().next().unwrap_or_default());
    Some(Diagnostic::error(code, format!("cannot write files in {url}: {why}"), remedy))
}

/// Whether a request has run into its time limit, as the next one would.
pub fn is_silence(error: &io::Error) -> bool {
    causes(error)
        .any(|cause| cause.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::TimedOut))
}

/// Whether an upload failed on its way, and neither by silence nor because the NameNode refused it.
pub fn is_broken_transfer(error: &io::Error) -> bool {
    let is_refusal = |cause: &(dyn Error + 'static)| {
        matches!(cause.downcast_ref(), Some(HdfsError::RPCError(..) | HdfsError::FatalRPCError(..)))
    };
    diagnose("", error).is_some_and(|it| it.code == Code::TargetUnreachable)
        && !is_silence(error)
        && !causes(error).any(is_refusal)
}

fn causes(error: &io::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

/// Of the NameNode's Java exception.
fn meaning(class: &str, text: &str) -> (Code, &'static str) {
    match class {
        // One class stands for a file in a folder's place, and for a missing permission.
        "AccessControlException" if text.contains("is not a directory") => {
            (Code::SinkFailed, "set `path` to a folder")
        }
        "AccessControlException" => (
            Code::MissingPrivilege,
            "let that user read and write there, as with `hdfs dfs -chown`; or set HADOOP_USER_NAME to one who may",
        ),
        "AuthorizationException" | "InvalidToken" | "SaslException" => (Code::AuthenticationFailed, LOG_IN),
        "SafeModeException" => (Code::TargetUnreachable, "wait for the NameNode to leave safe mode"),
        "StandbyException" => (
            Code::TargetUnreachable,
            "wait for the failover, or write the name service in place of one NameNode",
        ),
        "DSQuotaExceededException" | "NSQuotaExceededException" | "QuotaByStorageTypeExceededException" => {
            (Code::DiskFull, "raise the folder's quota, or delete files there")
        }
        "InvalidPathException" | "ParentNotDirectoryException" | "PathComponentTooLongException" => {
            (Code::SinkFailed, "correct `path`, or leave that table out")
        }
        "MaxDirectoryItemsExceededException" => (Code::DiskFull, "move files out of that folder"),
        // A plain IOException is what the NameNode says when no DataNode can take a block.
        _ => (Code::TargetUnreachable, UNREACHABLE),
    }
}

#[cfg(test)]
mod tests {
    use super::super::failure;
    use super::*;

    fn of_network(kind: io::ErrorKind) -> io::Error {
        failure(HdfsError::IOError(kind.into())).into()
    }

    #[test]
    fn only_a_broken_transfer_is_worth_repeating() {
        assert!(is_broken_transfer(&of_network(io::ErrorKind::ConnectionRefused)));
        assert!(is_broken_transfer(&failure(HdfsError::DataTransferError("bad link".into())).into()));
        let refusal = failure(HdfsError::RPCError("SafeModeException".into(), String::new())).into();
        for error in [refusal, of_network(io::ErrorKind::TimedOut), io::ErrorKind::NotFound.into()] {
            assert!(!is_broken_transfer(&error), "{error}");
        }
    }

    #[test]
    fn a_name_node_that_hangs_up_may_want_a_login_or_be_on_another_port() {
        let problem = diagnose("", &of_network(io::ErrorKind::ConnectionAborted)).unwrap();
        assert!(problem.remedy.contains("RPC port") && problem.remedy.contains("HADOOP_CONF_DIR"));
    }
}
