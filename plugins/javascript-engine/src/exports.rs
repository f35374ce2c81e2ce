//! What the hub calls. The interface is private: the two are always built together.
//!
//! The hub writes an export's input where `reserve` says, as a list of byte strings that each begin with
//! their length. The export answers through `hub::reply`.
#![allow(unsafe_code, reason = "exporting a symbol by its name is unsafe")]

use std::hint::black_box;

use crate::{
    engine::{Call, Engine},
    globals, hub,
};

/// Free memory that an instance starts with, so that a typical call does not have to grow it.
const SPARE_BYTES: usize = 256 << 10;

thread_local!(static ENGINE: Engine = Engine::new());

/// The build's snapshot is taken when this returns.
#[unsafe(export_name = "wizer-initialize")]
extern "C" fn initialize() {
    ENGINE.with(|_| ());
    settle();
}

/// Makes the memory ready for a snapshot. Returns false if what has run so far would run otherwise another time.
#[unsafe(no_mangle)]
extern "C" fn settle() -> bool {
    ENGINE.with(|engine| engine.collect_garbage(core::arch::wasm32::memory_size(0) << 16));
    drop(black_box(Vec::<u8>::with_capacity(SPARE_BYTES)));
    globals::take_is_repeatable()
}

#[unsafe(no_mangle)]
extern "C" fn reserve(length: usize) -> *mut u8 {
    Vec::<u8>::with_capacity(length).leak().as_mut_ptr()
}

/// # Safety
/// The hub has filled these bytes, which `reserve` gave it.
unsafe fn parts(input: *const u8, length: usize) -> impl Iterator<Item = &'static [u8]> {
    let mut rest = unsafe { std::slice::from_raw_parts(input, length) };
    std::iter::from_fn(move || {
        let (length, after) = rest.split_first_chunk()?;
        let (part, after) = after.split_at(u32::from_le_bytes(*length) as usize);
        rest = after;
        Some(part)
    })
}

/// # Safety
/// The hub sends only UTF-8 for this part.
unsafe fn text(part: Option<&'static [u8]>) -> &'static str {
    unsafe { str::from_utf8_unchecked(part.unwrap_or_default()) }
}

/// Takes a module's source, and answers with its bytecode.
#[unsafe(no_mangle)]
unsafe extern "C" fn compile(input: *const u8, length: usize) {
    let source = unsafe { text(parts(input, length).next()) };
    let bytecode = ENGINE.with(|engine| engine.compile(source));
    hub::reply(bytecode.as_deref().map_err(String::as_str));
}

/// Takes bytecode and runs its top level. Answers with the names of the functions that it exports, a line each.
#[unsafe(no_mangle)]
unsafe extern "C" fn load(input: *const u8, length: usize, now: f64) {
    let bytecode = unsafe { parts(input, length) }.next().unwrap_or_default();
    globals::begin(now, "");
    let names = ENGINE.with(|engine| engine.load(bytecode)).map(|names| names.join("\n"));
    hub::reply(names.as_deref().map(str::as_bytes).map_err(String::as_str));
}

/// Takes bytecode, which is empty after `load`, a function's name, a body if it `has_body`, and the function's
/// arguments. Answers with its result.
#[unsafe(no_mangle)]
unsafe extern "C" fn call(
    input: *const u8,
    length: usize,
    now: f64,
    last_member_at: usize,
    rewrites: bool,
    has_body: bool,
) {
    let mut parts = unsafe { parts(input, length) };
    let bytecode = parts.next().unwrap_or_default();
    let name = unsafe { text(parts.next()) };
    let body = if has_body { parts.next() } else { None };
    let arguments = Vec::from_iter(parts.map(|part| unsafe { text(Some(part)) }));
    let last_member_at = Some(last_member_at).filter(|at| *at > 0);

    let call = Call { bytecode, name, arguments: &arguments, body, now, last_member_at, rewrites };
    let result = ENGINE.with(|engine| engine.call(&call));
    hub::reply(result.as_deref().map(str::as_bytes).map_err(String::as_str));
}

/// QuickJS's clock.
#[unsafe(no_mangle)]
extern "C" fn __rquickjs_host_now_us() -> f64 {
    globals::now() * 1000.0
}
