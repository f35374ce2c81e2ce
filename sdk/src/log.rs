//! The call's log.

/// Adds a line to this call's log, with the arguments of [`format!`].
///
/// The hub keeps the first 4 KiB of a call's log. Natively, the line goes to standard error.
#[macro_export]
macro_rules! log {
    ($($argument:tt)+) => {
        $crate::__private::write_line(&::std::format!($($argument)+))
    };
}

/// Writes one line to the host's log.
pub fn write_line(line: &str) {
    #[cfg(target_arch = "wasm32")]
    crate::wasm::bindings::matcher::streaming_hub::plugin::log::write(line);
    #[cfg(not(target_arch = "wasm32"))]
    eprintln!("{line}");
}
