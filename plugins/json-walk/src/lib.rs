//! Reads JSON in place, for the bundled plugins.
//!
//! A value is a slice of the original text, so nothing is re-encoded and memory does not grow with
//! the document. Walks recurse along pointers, whose length is limited, and never along the data.

mod json;
mod media_type;
mod place;
mod pointer;
mod scan;
#[cfg(test)]
mod tests;
mod tree;

pub use json::{Json, Key, Kind, ParseError};
pub use media_type::MediaType;
pub use place::Place;
pub use pointer::Pointer;
pub use tree::Tree;
