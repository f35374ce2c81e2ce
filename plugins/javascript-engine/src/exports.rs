//! The interface between the engine and the hub. It is private: the two are always built together.
#![allow(unsafe_code, reason = "exporting a symbol by its name is unsafe")]

use std::hint::black_box;

use crate::engine::Engine;

wit_bindgen::generate!({
    inline: "
        package streaming-hub:javascript;

        world engine {
            /// Returns a module's bytecode, and the names of the functions that it exports.
            export compile: func(source: string) -> result<tuple<list<u8>, list<string>>, string>;

            /// The arguments and the result are JSON. With `rewrites`, the result is a new version of
            /// the first argument, and keeps the text of whatever has not changed.
            export call: func(bytecode: list<u8>, name: string, arguments: list<list<u8>>, rewrites: bool)
                -> result<string, string>;
        }",
});

/// Free memory that an instance starts with, so that a typical call does not have to grow it.
const SPARE_BYTES: usize = 256 << 10;

thread_local!(static ENGINE: Engine = Engine::new());

struct Exports;

impl Guest for Exports {
    fn compile(source: String) -> Result<(Vec<u8>, Vec<String>), String> {
        ENGINE.with(|engine| engine.compile(&source))
    }

    fn call(
        bytecode: Vec<u8>,
        name: String,
        arguments: Vec<Vec<u8>>,
        rewrites: bool,
    ) -> Result<String, String> {
        ENGINE.with(|engine| engine.call(&bytecode, &name, &arguments, rewrites))
    }
}

export!(Exports);

/// The snapshot is taken when this returns.
#[unsafe(export_name = "wizer-initialize")]
extern "C" fn initialize() {
    ENGINE.with(|_| ());
    drop(black_box(Vec::<u8>::with_capacity(SPARE_BYTES)));
}

/// QuickJS's clock. The sandbox has none, so it is always the start of 1970.
#[unsafe(no_mangle)]
extern "C" fn __rquickjs_host_now_us() -> f64 {
    0.0
}
