//! Why some input is not a usable event.

#[derive(Debug, thiserror::Error)]
pub enum EventError {
    #[error("{0}")]
    Malformed(String),
    #[error("`{attribute}` {problem}")]
    Invalid { attribute: String, problem: String },
    #[error("the event's {what} may be {limit} bytes at most")]
    TooLarge { what: &'static str, limit: usize },
}

impl EventError {
    pub fn invalid(attribute: &str, problem: impl Into<String>) -> Self {
        let attribute = attribute.chars().take(64).flat_map(char::escape_debug).collect();
        Self::Invalid { attribute, problem: problem.into() }
    }
}
