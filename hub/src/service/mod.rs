//! What a caller can do, one file for each subject.

mod parts;

pub use parts::Parts;
