//! What a receiver's response means for the job.

use std::time::{Duration, SystemTime};

use http::{HeaderValue, StatusCode, header::RETRY_AFTER};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::time::{Instant, timeout_at};

use super::{client::Answer, connection::Connection, hidden::Secrets};
use crate::{
    plugin::{ReceiverAnswer, Ruling},
    sink::{READ_BYTES, SendResult, SendStatus, root_cause},
    time::duration::Span,
};

const KEPT_BYTES: usize = 1024;
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

/// The body is read to show its owner, and to free the connection. `timeout` is what led to `deadline`.
/// If the response `is_judged` by a plugin, it is also returned as that gets it.
pub async fn read(
    (response, mut connection): Answer,
    deadline: Instant,
    timeout: Span,
    secrets: &Secrets<'_>,
    is_judged: bool,
) -> (SendResult, Option<ReceiverAnswer>, Connection) {
    let (status, retry_after) = (response.status(), response.headers().get(RETRY_AFTER).cloned());
    let ((head, mut body), mut kept, mut read) = (response.into_parts(), Vec::new(), 0);
    // The cut comes after the secrets are hidden, or it could leave the first part of one.
    let room = if secrets.is_empty() && !is_judged { KEPT_BYTES } else { READ_BYTES };
    let unfinished = loop {
        if body.is_end_stream() {
            break None;
        }
        match timeout_at(deadline, connection.drive(body.frame())).await {
            Ok(None) => break None,
            Ok(Some(Ok(frame))) => {
                let chunk = frame.into_data().unwrap_or_default();
                kept.extend_from_slice(&chunk[..chunk.len().min(room - kept.len())]);
                read += chunk.len();
                if read > READ_BYTES {
                    break Some(format!("the response body was cut off after {READ_BYTES} bytes"));
                }
            }
            Ok(Some(Err(error))) => {
                break Some(format!("the response body broke off: {}", root_cause(&error)));
            }
            Err(_) => break Some(format!("the response body did not end within {timeout}")),
        }
    };
    let answer = is_judged.then(|| {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let headers = head.headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes())));
        ReceiverAnswer::new(status.as_u16(), headers, text(&kept))
    });
    let mut kept = secrets.hide_in(kept);
    kept.truncate(KEPT_BYTES);
    kept.shrink_to(KEPT_BYTES);
    (SendResult { response: kept, ..result_of(status, retry_after, unfinished) }, answer, connection)
}

/// The status decides. `flaw` is what was wrong with the rest of the response.
pub fn result_of(status: StatusCode, header: Option<HeaderValue>, flaw: Option<String>) -> SendResult {
    let retry_after = header.and_then(|value| retry_after(&value, SystemTime::now()));
    let (meaning, refusal) = match (status, retry_after) {
        _ if status.is_success() => (SendStatus::Accepted, None),
        (StatusCode::GONE, _) => (SendStatus::Gone, Some(", which disables the subscription")),
        // With these two the header is about the receiver as a whole, and not about this event.
        (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE, Some(wait)) => {
            (SendStatus::Throttled(wait.max(SHORTEST_WAIT)), Some(" with Retry-After"))
        }
        _ if status.is_redirection() => {
            (SendStatus::Refused { retry_after }, Some(": redirects are not followed"))
        }
        _ => (SendStatus::Refused { retry_after }, Some("")),
    };
    let refusal = refusal.map(|note| format!("the receiver answered {status}{note}"));
    let error = [refusal, flaw].into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
    SendResult { status: meaning, status_code: Some(status.as_u16()), error, ..SendResult::accepted() }
}

/// What `result` becomes when the `response` plugin of this name has ruled on it, or has failed.
pub fn overruled(result: SendResult, plugin: &str, ruling: Result<Ruling, String>) -> SendResult {
    let again = match result.status {
        status @ (SendStatus::Refused { .. } | SendStatus::Throttled(_)) => status,
        _ => SendStatus::Refused { retry_after: None },
    };
    let code = result.status_code.unwrap_or_default();
    let said = |ruling| {
        Some(format!("the receiver answered {code}, and the response plugin `{plugin}` said {ruling}"))
    };
    let (status, error) = match ruling {
        Ok(Ruling::Delivered) => (SendStatus::Accepted, None),
        Ok(Ruling::Retry) => (again, said("to retry")),
        Ok(Ruling::Failed) => (SendStatus::Unfit, said("to give up")),
        Err(error) => (again, Some(error)),
    };
    SendResult { status, error, ..result }
}

fn retry_after(value: &HeaderValue, now: SystemTime) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let wait = match text.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        _ => httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default(),
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_a_day_at_most() {
        let now = httpdate::parse_http_date("Tue, 01 Dec 2026 09:00:00 GMT").unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Tue, 01 Dec 2026 09:01:00 GMT", Some(60)),
            ("Tue, 01 Dec 2026 08:00:00 GMT", Some(0)),
            ("99999999999999999999999", Some(86_400)),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(
                retry_after(&HeaderValue::from_static(text), now),
                seconds.map(Duration::from_secs),
                "{text}"
            );
        }
    }
}
