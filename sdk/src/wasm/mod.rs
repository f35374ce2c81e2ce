//! The side of the SDK that exists only in the sandbox.

pub mod bindings;
pub mod calls;
