//! Manifests, validators, converters and plugins.

pub mod converters;
pub mod manifests;
pub mod plugins;
pub mod polls;
pub mod producers;
pub mod validators;
