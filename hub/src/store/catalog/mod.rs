//! Manifests, validators and plugins.

pub mod manifests;
pub mod plugins;
pub mod polls;
pub mod producers;
pub mod validators;
