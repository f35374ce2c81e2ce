//! What a sink keeps out of its stored document.

/// The parts of a sink that are stored sealed and never returned, by name.
pub type Credentials = std::collections::BTreeMap<String, String>;
