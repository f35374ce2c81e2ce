//! Why AWS did not take a request or an entry, and what follows from that.

use std::{error::Error, fmt};

use aws_smithy_runtime_api::client::{orchestrator::HttpResponse, result::SdkError};
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use crate::sink::{Sent, one_line, root_cause};

#[derive(Clone, Debug)]
pub struct Failure {
    /// AWS's name for it, or empty.
    code: String,
    text: String,
    pub status: Option<u16>,
}

impl Failure {
    pub fn other(text: impl Into<String>) -> Self {
        Self { code: String::new(), text: text.into(), status: None }
    }

    pub fn answered(service: &str, code: &str, message: Option<&str>) -> Self {
        // After the first line, a signature error quotes the request's headers, session token and all.
        let message = message.and_then(|message| message.lines().next()).unwrap_or("no reason was given");
        let code = one_line(code.trim_start_matches("AWS.SimpleQueueService."));
        Self { text: format!("{service} answered {code}: {}", one_line(message)), code, status: None }
    }

    pub fn of_call<E: ProvideErrorMetadata + Error + 'static>(
        service: &str,
        error: &SdkError<E, HttpResponse>,
    ) -> Self {
        let status = error.raw_response().map(|response| response.status().as_u16());
        let failure = match (error.code(), status) {
            (Some(code), _) => Self::answered(service, code, error.message()),
            (None, Some(status)) => {
                Self::other(format!("{service} answered {status}, in no form that it has"))
            }
            (None, None) => Self::other(format!("could not reach {service}: {}", root_cause(error))),
        };
        Self { status, ..failure }
    }

    pub fn code(&self) -> &str {
        &self.code
    }

    /// Whether an event's own size or content is at fault. Whatever an owner can mend, such as a
    /// permission, is retried even where AWS advises against it: a backlog must not fail on a typo.
    pub fn blames_event(&self) -> bool {
        match self.code() {
            "BatchRequestTooLong" | "InvalidMessageContents" | "MalformedDetail" => true,
            "InvalidParameterValue" | "ValidationException" => {
                ["must be shorter than", "size"].iter().any(|words| self.text.contains(words))
            }
            _ => self.status == Some(413),
        }
    }

    /// Whether assuming the role again may help, as after its sessions were revoked.
    pub fn blames_session(&self) -> bool {
        ["Token", "AccessDenied", "UnrecognizedClient"].iter().any(|part| self.code.contains(part))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<Failure> for Sent {
    fn from(failure: Failure) -> Self {
        let sent = if failure.blames_event() { Self::unfit(&failure) } else { Self::failed(failure.text) };
        Self { status_code: failure.status, ..sent }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_events_own_fault_fails_it_at_once() {
        for (code, message, expected) in [
            ("AWS.SimpleQueueService.BatchRequestTooLong", "", true),
            ("InvalidParameterValue", "Reason: Message must be shorter than 1024 bytes.", true),
            ("ValidationException", "Total size of the entries in the request is over the limit.", true),
            ("MalformedDetail", "Detail is malformed.", true),
            ("InvalidParameterValue", "The queue should have ContentBasedDeduplication enabled", false),
            ("AccessDeniedException", "not authorized on the bus size", false),
            ("ThrottlingException", "Rate exceeded", false),
        ] {
            assert_eq!(Failure::answered("AWS", code, Some(message)).blames_event(), expected, "{code}");
        }
    }

    #[test]
    fn a_quoted_request_is_left_out() {
        let message = "The signature does not match.\n\nThe Canonical String:\nx-amz-security-token:hunter2";
        let failure = Failure::answered("SQS", "SignatureDoesNotMatch", Some(message));
        assert_eq!(failure.to_string(), "SQS answered SignatureDoesNotMatch: The signature does not match.");
    }
}
