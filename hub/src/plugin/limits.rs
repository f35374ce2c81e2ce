//! What one call may use, and how running out is explained.

use chrono::{DateTime, Utc};
use wasmtime::{ResourceLimiter, Trap, bail};

use super::wit;
use crate::{config::Plugins, manifest::one_line, memory::Step, subscription::Masks, time::duration::Span};

const LOG_BYTES: usize = 4096;

/// A call that has written this much to its log is stopped.
const LOG_FLOOD_BYTES: usize = 1 << 20;

/// The host's side of one call.
pub struct CallState {
    /// What a script's clock shows.
    pub now: DateTime<Utc>,
    /// The most that one result or one line of the log may take.
    pub output_bytes: usize,
    /// The JavaScript engine's latest answer.
    pub reply: Option<Result<Vec<u8>, String>>,
    pub log: String,
    /// For the secrets in the call's config.
    pub masks: Masks,
    logged: usize,
    memory: usize,
    memory_limit: usize,
    step: Step,
    /// It has waited for memory, and has not yet been given that time back.
    pub has_waited: bool,
}

impl CallState {
    pub fn new(settings: &Plugins, now: DateTime<Utc>, output_bytes: usize) -> Self {
        Self {
            now,
            output_bytes,
            reply: None,
            log: String::new(),
            masks: Masks::default(),
            logged: 0,
            memory: 0,
            memory_limit: settings.memory_bytes,
            step: Step::default(),
            has_waited: false,
        }
    }
}

impl wit::types::Host for CallState {}

impl wit::log::Host for CallState {
    fn write(&mut self, line: String) -> wasmtime::Result<()> {
        self.logged += line.len() + 1;
        if let Some(room) = LOG_BYTES.checked_sub(self.log.len() + 1) {
            let line = self.masks.hide_in(line);
            self.log.push_str(&line[..line.floor_char_boundary(room)]);
            self.log.push('\n');
        }
        if self.logged > LOG_FLOOD_BYTES {
            bail!("it flooded its log with over {LOG_FLOOD_BYTES} bytes; the first {LOG_BYTES} are kept");
        }
        Ok(())
    }
}

impl ResourceLimiter for CallState {
    /// All of a call's memories count together. A trap explains more than a failed allocation would.
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.memory = self.memory.saturating_add(desired - current);
        if self.memory > self.memory_limit {
            bail!("it needed more than its {} bytes of memory", self.memory_limit);
        }
        // Its output is copied out of that memory, and once more when it is parsed.
        self.has_waited |= self.step.grow(3 * (desired - current));
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        Ok(maximum.is_none_or(|maximum| desired <= maximum))
    }
}

/// Adds a call's log to its attempt's, as far as it fits. The log of a call that has failed is the one that matters.
pub fn append_log(all: &mut String, log: &str, has_failed: bool) {
    if has_failed && all.len() + log.len() > LOG_BYTES {
        all.clear();
    }
    all.push_str(&log[..log.floor_char_boundary(LOG_BYTES.saturating_sub(all.len()))]);
}

/// Why a call failed, in one line for the plugin's owner.
pub fn explain(error: &wasmtime::Error, settings: &Plugins, state: &CallState) -> String {
    let CallState { log, masks, output_bytes, .. } = state;
    let cause = masks.hide_in(error.root_cause().to_string());
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => format!("it used up its {} units of fuel", settings.fuel),
        Some(Trap::Interrupt) => format!("it ran past its time limit of {}", Span(settings.time)),
        Some(Trap::StackOverflow) => "it overflowed its stack".into(),
        // The SDK logs a panic's message just before the trap.
        Some(Trap::UnreachableCodeReached) => match log.rfind("panicked") {
            Some(at) => one_line(&format!("it {}", log[at..].trim_end())),
            None => "it panicked or aborted".into(),
        },
        None if cause.contains("fuel allocated for hostcalls") => {
            format!("its output or a line of its log is over the limit of {output_bytes} bytes")
        }
        _ => one_line(cause.trim()),
    }
}
