//! What the hub does for the engine. Its side is `plugin/javascript/imports.rs`.
#![allow(unsafe_code, reason = "calling an import is unsafe")]

#[cfg(target_arch = "wasm32")]
#[link(wasm_import_module = "streaming-hub:javascript")]
unsafe extern "C" {
    #[link_name = "reply"]
    fn import_reply(is_ok: bool, bytes: *const u8, length: usize);
    #[link_name = "log"]
    fn import_log(line: *const u8, length: usize);
    #[link_name = "digest"]
    fn import_digest(
        data: *const u8,
        data_length: usize,
        key: *const u8,
        key_length: usize,
        output: *mut u8,
        output_length: usize,
    );
    #[link_name = "zone-offset"]
    fn import_zone_offset(zone: *const u8, length: usize, milliseconds: f64) -> f64;
}

#[cfg(target_arch = "wasm32")]
pub use imported::*;

// SAFETY: the hub reads and writes only the ranges that it is given.
#[cfg(target_arch = "wasm32")]
mod imported {
    use super::*;

    /// Hands over an export's result.
    pub fn reply(result: Result<&[u8], &str>) {
        let bytes = result.unwrap_or_else(str::as_bytes);
        unsafe { import_reply(result.is_ok(), bytes.as_ptr(), bytes.len()) }
    }

    pub fn log(line: &str) {
        unsafe { import_log(line.as_ptr(), line.len()) }
    }

    /// Fills `output` with the SHA-2 of its length, or with the HMAC if there is a key.
    pub fn digest(data: &[u8], key: Option<&[u8]>, output: &mut [u8]) {
        let (key, key_length) = key.map_or((std::ptr::null(), 0), |key| (key.as_ptr(), key.len()));
        unsafe {
            import_digest(data.as_ptr(), data.len(), key, key_length, output.as_mut_ptr(), output.len())
        }
    }

    /// In seconds, or NaN if there is no such zone.
    pub fn zone_offset(zone: &str, milliseconds: f64) -> f64 {
        unsafe { import_zone_offset(zone.as_ptr(), zone.len(), milliseconds) }
    }
}

#[cfg(not(target_arch = "wasm32"))]
pub use absent::*;

/// The unit tests run with no hub. The end-to-end tests cover these.
#[cfg(not(target_arch = "wasm32"))]
mod absent {
    pub fn log(line: &str) {
        println!("{line}");
    }

    pub fn digest(_: &[u8], _: Option<&[u8]>, _: &mut [u8]) {
        panic!("only the hub has hashes")
    }

    pub fn zone_offset(_: &str, _: f64) -> f64 {
        panic!("only the hub has time zones")
    }
}
