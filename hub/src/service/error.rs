//! Why a call was refused or failed, in words for its caller.

use http::StatusCode;

use crate::{
    catalog::Violation,
    event::EventError,
    ingest::IngestError,
    plugin::{LoadError, PinError},
    store,
    subscription::InputError,
};

/// A detail can quote the request, so it is cut to this many characters.
const LONGEST_TEXT: usize = 2000;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Error {
    /// The API and the console both answer with this.
    pub status: StatusCode,
    pub detail: String,
    /// The part of the input that is at fault.
    pub field: Option<String>,
    /// In seconds. Only a 429 or a 503 says it.
    pub retry_after: u32,
}

impl Error {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self {
            status,
            detail: detail.to_string().chars().take(LONGEST_TEXT).collect(),
            field: None,
            retry_after: 1,
        }
    }

    pub fn at(self, field: &str) -> Self {
        Self { field: (!field.is_empty()).then(|| field.chars().take(LONGEST_TEXT).collect()), ..self }
    }

    /// Says that `field` breaks a rule. An empty `field` is the input as a whole.
    pub fn invalid(field: &str, problem: impl ToString) -> Self {
        InputError::invalid(field, problem.to_string()).into()
    }

    fn unprocessable(detail: impl ToString) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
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

    pub fn too_large(detail: impl ToString) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    }

    pub fn over_limit(detail: impl ToString, wait: std::time::Duration) -> Self {
        Self {
            retry_after: wait.as_secs_f64().ceil().max(1.0) as u32,
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, detail)
        }
    }

    pub fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// Says that the fault is inside this member of the body.
    pub fn within(self, member: &str) -> Self {
        self.prefixed(member, member)
    }

    /// Says which event of a batch is at fault.
    pub fn in_event(self, index: usize) -> Self {
        self.prefixed(&format!("event {index}"), &format!("[{index}]"))
    }

    fn prefixed(self, name: &str, path: &str) -> Self {
        let field = self.field.as_ref().map_or(path.into(), |field| format!("{path}.{field}"));
        Self { detail: format!("{name}: {}", self.detail), ..self }.at(&field)
    }
}

impl From<InputError> for Error {
    fn from(error: InputError) -> Self {
        match &error {
            InputError::Malformed(_) => Self::new(StatusCode::BAD_REQUEST, &error),
            InputError::Invalid { field, .. } => Self::unprocessable(&error).at(field),
        }
    }
}

impl From<EventError> for Error {
    fn from(error: EventError) -> Self {
        match &error {
            EventError::Malformed(_) => Self::new(StatusCode::BAD_REQUEST, &error),
            EventError::Invalid { attribute, .. } => Self::unprocessable(&error).at(attribute),
            EventError::TooLarge { what, .. } => Self::too_large(&error).at(what),
        }
    }
}

impl From<IngestError> for Error {
    fn from(error: IngestError) -> Self {
        match error {
            IngestError::Refused(_) => Self::unprocessable(error),
            IngestError::TooManyJobs => Self::too_large(error),
            IngestError::Unmatchable(_) | IngestError::Costly(_) | IngestError::ShortOfMemory => {
                Self::unavailable(error)
            }
            IngestError::Unavailable => {
                Self::unavailable("the database is unavailable; it is safe to send again")
            }
        }
    }
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Invalid(why) => Self::invalid("", format!("the plugin was refused: {why}")),
            LoadError::Internal(why) => Self::unavailable(format!("the plugin could not be loaded: {why}")),
            LoadError::Store(error) => Self::from(&*error),
        }
    }
}

impl From<PinError> for Error {
    fn from(error: PinError) -> Self {
        match error {
            PinError::Input(error) => error.into(),
            PinError::Load(error) => error.into(),
        }
    }
}

impl From<Violation> for Error {
    fn from(violation: Violation) -> Self {
        Self::unprocessable(&violation).at(&format!("data{}", violation.fault.pointer))
    }
}

/// The cause goes to the log, not to the caller.
impl From<&store::Error> for Error {
    fn from(error: &store::Error) -> Self {
        if matches!(error, store::Error::TenantDeleted) {
            return Self::forbidden(error.to_string());
        }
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

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Self::from(&error)
    }
}
