//! Files named on the command line.

use std::{io::Read, path::Path};

use anyhow::{Context, Result};

use crate::{
    event::{Event, json},
    tenant::TenantId,
};

/// `-` is standard input.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}

/// A structured event. One that names no tenant is `default`'s.
pub fn read_event(path: &Path, max_data: usize) -> Result<Event> {
    let event = json::parse(&read_file(path)?)
        .and_then(|draft| draft.finish(Some(&TenantId::stored("default")), max_data));
    event.with_context(|| format!("{} is not a CloudEvent in JSON", path.display()))
}
