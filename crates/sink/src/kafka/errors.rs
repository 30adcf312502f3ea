//! librdkafka's errors as diagnostics. A topic's name may hold a row's value, so texts that could name one are left out.

use rdkafka::types::RDKafkaErrorCode as Error;
use walmask_core::diagnostic::{Code, Diagnostic};

const CHECK_CERTIFICATES: &str = "check ssl.ca.location, and any client certificate, in `properties`";
/// OpenSSL's names for the alerts that refuse a certificate. librdkafka passes an alert on only as text.
const CERTIFICATE_ALERTS: [&str; 4] =
    ["alert bad certificate", "alert unsupported certificate", "alert certificate", "alert unknown ca"];

pub fn unreachable(why: &str) -> Diagnostic {
    Diagnostic::error(
        Code::TargetUnreachable,
        format!("the brokers do not answer: {why}"),
        "check `brokers`, the addresses that they advertise, and security.protocol in `properties`",
    )
}

/// What an error of a connection means, if it is a refusal of the login.
///
/// This has to read `reason`. librdkafka reports every failed SASL handshake as `Authentication` and every failed TLS
/// handshake as `SSL`, and gives the underlying cause only in that text.
pub fn of_connection(error: Error, reason: &str) -> Option<Diagnostic> {
    let mentions = |signs: &[&str]| signs.iter().any(|sign| reason.to_lowercase().contains(sign));
    // A broker that goes down in the middle of a handshake gives the same errors as one that refuses it.
    let remedy = match error {
        _ if mentions(&["disconnected", "timed out", "transport failure", "reset by peer"]) => return None,
        Error::Authentication => "check sasl.mechanism, sasl.username and sasl.password in `properties`",
        Error::SSL if mentions(&["certificate"]) => CHECK_CERTIFICATES,
        // In TLS 1.3 a broker refuses a client's certificate after the handshake, so it is a read that fails.
        Error::BrokerTransportFailure if mentions(&CERTIFICATE_ALERTS) => CHECK_CERTIFICATES,
        _ => return None,
    };
    Some(Diagnostic::error(Code::AuthenticationFailed, format!("cannot log in to Kafka: {reason}"), remedy))
}

/// `doing` completes "cannot …".
pub fn of_request(doing: &str, error: Error) -> Diagnostic {
    let (code, remedy) = match error {
        Error::MessageSizeTooLarge | Error::MessageBatchTooLarge => (
            Code::MessageTooLarge,
            "raise message.max.bytes in `properties` and max.message.bytes on the topic, or omit the long column; \
             for a topic that takes under 1 MB, lower batch.size too",
        ),
        Error::TopicAuthorizationFailed | Error::ClusterAuthorizationFailed => (
            Code::MissingPrivilege,
            "allow this user to describe and write to the topic, and to write idempotently; \
             if the topic is missing, create it or allow this user to",
        ),
        Error::InvalidRecord | Error::InvalidMessage => (
            Code::TargetRefused,
            "a compacted topic needs keys: give the table one and turn `truncates` off, or do not compact the topic",
        ),
        Error::InvalidTopic
        | Error::InvalidPartitions
        | Error::InvalidReplicationFactor
        | Error::InvalidConfig
        | Error::PolicyViolation => (
            Code::TargetRefused,
            "check `topic`, `partitions`, `replication` and `cleanup_policy` against the cluster",
        ),
        Error::UnsupportedFeature
        | Error::UnsupportedVersion
        | Error::UnsupportedForMessageFormat
        | Error::UnsupportedCompressionType
        | Error::InvalidRequiredAcks
        | Error::InvalidTimestamp => (
            Code::TargetRefused,
            "use brokers of Kafka 1.0 or later, and check `properties` against their settings",
        ),
        _ => (Code::TargetUnreachable, "check the brokers"),
    };
    Diagnostic::error(code, format!("cannot {doing}: {error}"), remedy)
}
