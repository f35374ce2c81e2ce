//! Errors as RFC 9457 problem documents.

use axum::response::{IntoResponse, Response};
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    event::EventError,
    ingest::IngestError,
    platform::auth::Denial,
    plugin::{LoadError, PinError},
    store,
    subscription::InputError,
};

/// A detail can quote the request, so it is cut to this many characters.
const LONGEST_TEXT: usize = 2000;

pub type Result<T> = std::result::Result<T, Problem>;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    kind: &'static str,
    pub title: &'static str,
    status: u16,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        let detail = detail.to_string().chars().take(LONGEST_TEXT).collect();
        Self { kind: "about:blank", title, status: status.as_u16(), detail, field: None }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    pub fn at(mut self, field: &str) -> Self {
        self.field =
            Some(field.chars().take(LONGEST_TEXT).collect::<String>()).filter(|field| !field.is_empty());
        self
    }

    pub fn invalid(field: &str, problem: impl ToString) -> Self {
        InputError::invalid(field, problem.to_string()).into()
    }

    pub fn forbidden(detail: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    /// Also for what another tenant owns.
    pub fn not_found(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no such {what}"))
    }

    pub fn conflict(detail: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub fn too_many(detail: impl ToString) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, detail)
    }

    pub fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// Adds what to do, if the problem is of this kind.
    pub fn advising(mut self, status: StatusCode, advice: &str) -> Self {
        if self.status == status.as_u16() {
            self.detail = format!("{}: {advice}", self.detail);
        }
        self
    }

    /// Says that the fault is inside this member of the body.
    pub fn within(mut self, member: &str) -> Self {
        self.detail = format!("{member}: {}", self.detail);
        let field = self.field.take().map(|field| format!(".{field}")).unwrap_or_default();
        self.at(&format!("{member}{field}"))
    }

    /// Says which event of a batch is at fault.
    pub fn in_event(mut self, index: usize) -> Self {
        self.detail = format!("event {index}: {}", self.detail);
        let field = self.field.take().map(|field| format!(".{field}")).unwrap_or_default();
        self.at(&format!("[{index}]{field}"))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status();
        // The console draws a page from the extension.
        let mut response = (status, axum::Extension(self.clone()), axum::Json(self)).into_response();
        let mut set = |name, value| _ = response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(CONTENT_TYPE, "application/problem+json");
        match status {
            StatusCode::UNAUTHORIZED => set(WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => set(RETRY_AFTER, "1"),
            _ => {}
        }
        response
    }
}

impl From<InputError> for Problem {
    fn from(error: InputError) -> Self {
        match &error {
            InputError::Malformed(_) => Self::new(StatusCode::BAD_REQUEST, &error),
            InputError::Invalid { field, .. } => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, &error).at(field)
            }
        }
    }
}

impl From<EventError> for Problem {
    fn from(error: EventError) -> Self {
        match &error {
            EventError::Malformed(_) => Self::new(StatusCode::BAD_REQUEST, &error),
            EventError::Invalid { attribute, .. } => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, &error).at(attribute)
            }
            EventError::TooLarge { what, .. } => Self::new(StatusCode::PAYLOAD_TOO_LARGE, &error).at(what),
        }
    }
}

impl From<IngestError> for Problem {
    fn from(error: IngestError) -> Self {
        match error {
            IngestError::Refused(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, error),
            IngestError::TooManyJobs => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            IngestError::Unmatchable(_) => Self::unavailable(error),
            IngestError::Unavailable => {
                Self::unavailable("the database is unavailable; it is safe to send again")
            }
        }
    }
}

impl From<LoadError> for Problem {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Invalid(why) => Self::invalid("", format!("the plugin was refused: {why}")),
            LoadError::Internal(why) => Self::unavailable(format!("the plugin could not be loaded: {why}")),
            LoadError::Store(error) => Self::from(&*error),
        }
    }
}

impl From<PinError> for Problem {
    fn from(error: PinError) -> Self {
        match error {
            PinError::Input(error) => error.into(),
            PinError::Load(error) => error.into(),
        }
    }
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Invalid => Self::new(StatusCode::UNAUTHORIZED, denial),
            Denial::Forbidden | Denial::UnlistedClient => Self::forbidden(denial),
            Denial::Refused(status) => Self::new(status, denial),
            Denial::Unavailable => Self::unavailable(denial),
        }
    }
}

/// The cause goes to the log, not to the caller.
impl From<&store::Error> for Problem {
    fn from(error: &store::Error) -> Self {
        tracing::warn!(%error, "a request failed");
        match error {
            store::Error::Corrupt(_) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "stored data cannot be read")
            }
            _ if error.is_refusal() => Self::invalid("", "the request holds a value that cannot be stored"),
            _ => Self::unavailable("the database is unavailable"),
        }
    }
}

impl From<store::Error> for Problem {
    fn from(error: store::Error) -> Self {
        Self::from(&error)
    }
}
