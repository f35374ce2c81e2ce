//! What a validator reports.

/// How much a [`Finding`] matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Refuses the manifest.
    Error,
    /// Is shown, and the manifest is accepted.
    Warning,
}

/// One thing that a validator has to say about a manifest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Finding {
    /// Whether it refuses the manifest.
    pub severity: Severity,
    /// A JSON pointer into the new manifest. Empty for the whole document.
    pub pointer: String,
    /// What is wrong, for the producer to read.
    pub message: String,
}

impl Finding {
    /// A finding that refuses the manifest.
    pub fn error(pointer: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, pointer: pointer.into(), message: message.into() }
    }

    /// A finding that is only shown.
    pub fn warning(pointer: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(pointer, message) }
    }
}
