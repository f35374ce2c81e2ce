//! Why AWS did not take a request or an entry, and what follows from that.

use std::error::Error;

use aws_smithy_runtime_api::client::{orchestrator::HttpResponse, result::SdkError};
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use crate::sink::{SendResult, one_line, root_cause};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    /// AWS's name for it, or empty.
    pub code: String,
    text: String,
    is_events_fault: bool,
    is_unverified: bool,
    pub status: Option<u16>,
}

impl Failure {
    pub fn other(text: impl Into<String>) -> Self {
        Self {
            code: String::new(),
            text: text.into(),
            is_events_fault: false,
            is_unverified: false,
            status: None,
        }
    }

    pub fn answered(service: &str, code: &str, message: Option<&str>) -> Self {
        // After the first line, a signature error quotes the request's headers, session token and all.
        let message = message.and_then(|message| message.lines().next()).unwrap_or("no reason was given");
        let code = one_line(code.trim_start_matches("AWS.SimpleQueueService."));
        let text = format!("{service} answered {code}: {}", one_line(message));
        Self { is_events_fault: is_events_fault(&code, message), code, ..Self::other(text) }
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

    /// This failure kept the hub from making sure of the destination, so `what` says why the jobs wait.
    pub fn unverified(self, what: &str) -> Self {
        Self { text: format!("{what}: {}", self.text), is_events_fault: false, is_unverified: true, ..self }
    }

    /// Whether sending the same event to the same sink again can never succeed.
    pub fn blames_event(&self) -> bool {
        self.is_events_fault || self.status == Some(413)
    }

    /// Whether assuming the role again may help, as after its sessions were revoked.
    pub fn blames_session(&self) -> bool {
        ["Token", "AccessDenied", "UnrecognizedClient"].iter().any(|part| self.code.contains(part))
    }
}

/// Whatever an owner can mend at AWS, such as a permission, a KMS key or a missing queue, is retried: a
/// backlog must not fail on a typo. So is `AccessDeniedException`, though EventBridge advises against it.
fn is_events_fault(code: &str, message: &str) -> bool {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.to_lowercase().contains(phrase));
    match code {
        // The rest of the errors that EventBridge's `PutEventsResultEntry` lists as not retryable.
        "InvalidAccountIdException"
        | "InvalidArgument"
        | "MalformedDetail"
        | "NotAuthorizedForDetailTypeException"
        | "NotAuthorizedForSourceException"
        | "RedactionFailure" => true,
        // SQS.
        "BatchRequestTooLong" | "InvalidMessageContents" => true,
        // These two are also the answer to a bad bus name or queue setting, so the message decides.
        "ValidationException" => says(&["total size", ".member.source'", ".member.detail"]),
        "InvalidParameterValue" => {
            says(&["must be shorter than", "invalid binary character", "(user) attribute"])
        }
        _ => false,
    }
}

impl From<Failure> for SendResult {
    fn from(failure: Failure) -> Self {
        let sent = if failure.blames_event() { Self::unfit(&failure) } else { Self::failed(failure.text) };
        Self { status_code: failure.status, is_postponed: failure.is_unverified, ..sent }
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
            ("ValidationException", "Value at 'entries.2.member.detailType' failed to satisfy", true),
            (
                "ValidationException",
                "Value 'size' at 'entries.1.member.eventBusName' failed to satisfy",
                false,
            ),
            ("KmsDisabled", "", false),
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
