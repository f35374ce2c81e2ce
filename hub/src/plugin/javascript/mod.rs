//! The JavaScript engine, as the hub drives it. Its other side is `plugins/javascript-engine/src/exports.rs`.
//!
//! The engine is a core module, split into its code and its memory. The code is compiled once. A call joins it
//! to a fresh copy of a memory: the engine's own, or one in which a script's top level has already run.

mod imports;
mod memory;

use wasmtime::{
    Engine, Error, Extern, Instance, Linker, Memory, Module, ModuleExport, Result, Store, TypedFunc,
    WasmParams, WasmResults, format_err,
};

pub use self::memory::{Image, is_engine, split};
use super::limits::CallState;

/// The compiled engine.
pub struct JavaScript {
    code: Module,
    linker: Linker<CallState>,
    /// Its memory before any script is loaded.
    pub blank: Image,
    /// Finding these by name would be a noticeable part of a call.
    reserve: ModuleExport,
    call: ModuleExport,
}

/// A call to one of a script's functions.
#[derive(Default)]
pub struct Request<'a> {
    /// Empty if the script is in the instance's memory already.
    pub bytecode: &'a [u8],
    pub name: &'a str,
    /// The engine trusts each to be JSON.
    pub arguments: &'a [&'a [u8]],
    /// Becomes the member `body` of the last argument.
    pub body: Option<&'a [u8]>,
    /// Where the comma before the first argument's last member is, so that the engine need not scan that member.
    pub last_member_at: Option<usize>,
    /// The result is a new version of the first argument, and keeps the text of whatever has not changed.
    pub rewrites: bool,
}

/// An instance of the engine.
#[derive(Clone, Copy)]
pub struct Started<'a> {
    engine: &'a JavaScript,
    instance: Instance,
    memory: Memory,
}

impl JavaScript {
    /// Takes the two halves that [`split`] gave, the first of them compiled.
    pub fn new(engine: &Engine, code: Module, memory: &[u8]) -> Result<Self> {
        let export = |name| code.get_export_index(name).ok_or_else(|| format_err!("it has no `{name}`"));
        Ok(Self {
            linker: imports::linker(engine)?,
            blank: Image::new(engine, memory)?,
            reserve: export("reserve")?,
            call: export("call")?,
            code,
        })
    }

    pub fn start(&self, store: &mut Store<CallState>, image: &Image) -> Result<Started<'_>> {
        let memory = image.copy(store)?;
        let mut imports = Vec::new();
        for import in self.code.imports() {
            imports.push(match import.name() {
                memory::NAME => Extern::Memory(memory),
                name => self.linker.get(&mut *store, memory::MODULE, name)?,
            });
        }
        let instance = Instance::new(store, &self.code, &imports)?;
        Ok(Started { engine: self, instance, memory })
    }
}

impl Started<'_> {
    /// Returns the script's bytecode.
    pub fn compile(&self, store: &mut Store<CallState>, source: &str) -> Result<Vec<u8>> {
        let input = self.write(store, &[source.as_bytes()])?;
        self.instance.get_typed_func::<_, ()>(&mut *store, "compile")?.call(&mut *store, input)?;
        reply(store)
    }

    /// Runs the script's top level, and returns the names of the functions that it exports.
    pub fn load(&self, store: &mut Store<CallState>, bytecode: &[u8]) -> Result<Vec<String>> {
        let (at, length) = self.write(store, &[bytecode])?;
        let input = (at, length, now(store));
        self.instance.get_typed_func::<_, ()>(&mut *store, "load")?.call(&mut *store, input)?;
        Ok(String::from_utf8(reply(store)?)?.lines().map(Into::into).collect())
    }

    /// The memory as it is, unless the script has read the clock, drawn a random number or logged.
    pub fn snapshot<'s>(&self, store: &'s mut Store<CallState>) -> Result<Option<&'s [u8]>> {
        let settle = self.instance.get_typed_func::<(), u32>(&mut *store, "settle")?;
        let is_repeatable = settle.call(&mut *store, ())? != 0;
        Ok(is_repeatable.then(|| self.memory.data(store)))
    }

    /// Returns the function's result, as JSON.
    pub fn call(&self, store: &mut Store<CallState>, request: &Request) -> Result<Vec<u8>> {
        let (at, length) = self.write(
            store,
            &[&[request.bytecode, request.name.as_bytes()], request.body.as_slice(), request.arguments]
                .concat(),
        )?;
        let last_member_at = request.last_member_at.unwrap_or_default() as u32;
        let input = (
            at,
            length,
            now(store),
            last_member_at,
            u32::from(request.rewrites),
            u32::from(request.body.is_some()),
        );
        self.function::<_, ()>(store, &self.engine.call)?.call(&mut *store, input)?;
        reply(store)
    }

    /// Puts each part into the engine's memory after its length. Returns where they all begin, and their length.
    fn write(&self, store: &mut Store<CallState>, parts: &[&[u8]]) -> Result<(u32, u32)> {
        let length = u32::try_from(parts.iter().map(|part| size_of::<u32>() + part.len()).sum::<usize>())?;
        let start: u32 = self.function(store, &self.engine.reserve)?.call(&mut *store, length)?;
        let mut at = start as usize;
        for part in parts {
            for bytes in [&(part.len() as u32).to_le_bytes()[..], part] {
                self.memory.write(&mut *store, at, bytes)?;
                at += bytes.len();
            }
        }
        Ok((start, length))
    }

    fn function<P: WasmParams, R: WasmResults>(
        &self,
        store: &mut Store<CallState>,
        export: &ModuleExport,
    ) -> Result<TypedFunc<P, R>> {
        let function = self.instance.get_module_export(&mut *store, export).and_then(Extern::into_func);
        function.ok_or_else(|| format_err!("the engine's export is no function"))?.typed(store)
    }
}

fn now(store: &Store<CallState>) -> f64 {
    store.data().now.timestamp_millis() as f64
}

fn reply(store: &mut Store<CallState>) -> Result<Vec<u8>> {
    store
        .data_mut()
        .reply
        .take()
        .unwrap_or_else(|| Err("the engine gave no answer".into()))
        .map_err(Error::msg)
}
