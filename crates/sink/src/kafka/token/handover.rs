//! Gives a token to one of librdkafka's clients.
//!
//! The `rdkafka` crate's callback cannot do this. It sends no SASL extensions, which Confluent Cloud requires. And it
//! is never called for an admin client, whose every request then times out.

use std::ffi::{CStr, c_char};
use std::time::UNIX_EPOCH;

use rdkafka::ClientContext;
use rdkafka::bindings::rd_kafka_oauthbearer_set_token;
use rdkafka::client::Client;
use rdkafka::types::RDKafkaRespErr;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use zeroize::Zeroizing;

use super::Token;

/// The broker takes the principal from the token. This one is only for librdkafka's messages.
const PRINCIPAL: &CStr = c"walmask";

#[expect(unsafe_code)]
pub fn set_token<C: ClientContext>(client: &Client<C>, token: &Token) -> Result<()> {
    let terminated = |text: &str| Zeroizing::new([text.as_bytes(), &[0]].concat());
    let value = terminated(&token.value);
    let extensions = token.extensions.iter().flat_map(|(name, value)| [terminated(name), terminated(value)]);
    let extensions: Vec<_> = extensions.collect();
    let mut pointers: Vec<*const c_char> = extensions.iter().map(|text| text.as_ptr().cast()).collect();
    let expiry = token.expiry.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    let mut reason = [0u8; 512];
    // SAFETY: the client is borrowed, each string ends in NUL, and the lengths are those of the buffers.
    // librdkafka copies the strings under a lock of its own.
    let outcome = unsafe {
        rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr().cast(),
            expiry,
            PRINCIPAL.as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            reason.as_mut_ptr().cast(),
            reason.len(),
        )
    };
    if outcome == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
        return Ok(());
    }
    let (code, message, remedy) = match token.remaining().is_zero() {
        true => (Code::TargetUnreachable, "the token for Kafka has expired", "check what issues the tokens"),
        false => (
            Code::BadValue,
            "librdkafka refuses the token or its extensions",
            "give each of sasl.oauthbearer.extensions a name of letters, and a value in ASCII",
        ),
    };
    Err(Diagnostic::error(code, message, remedy))
}
