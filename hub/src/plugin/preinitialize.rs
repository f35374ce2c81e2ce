//! Starts a core module once when it is built, so that no call has to.

use futures_util::FutureExt;
use wasmparser::{Parser, Payload};
use wasmtime::{Config, Engine, Instance, Linker, Module, OptLevel, Result, Store, Val};
use wasmtime_wizer::{InstanceState, SnapshotVal, ValType, Wizer};

const START: &str = "wizer-initialize";

/// If the module exports [`START`], returns one that begins where that function ends.
pub fn preinitialize(module: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let has_start = Parser::new(0).parse_all(&module).flatten().any(|payload| match payload {
        Payload::ExportSection(exports) => exports.into_iter().flatten().any(|export| export.name == START),
        _ => false,
    });
    if !has_start {
        return Ok(module);
    }
    run_start(&module).map_err(|error| anyhow::anyhow!("its `{START}` failed: {error:#}"))
}

fn run_start(module: &[u8]) -> Result<Vec<u8>> {
    let (wizer, engine) = (Wizer::new(), Engine::new(Config::new().cranelift_opt_level(OptLevel::None))?);
    let (context, instrumented) = wizer.instrument(module)?;
    let (module, mut linker) = (Module::new(&engine, instrumented)?, Linker::new(&engine));
    linker.define_unknown_imports_as_traps(&module)?;
    let mut store = Store::new(&engine, ());
    let instance = linker.instantiate(&mut store, &module)?;
    instance.get_typed_func::<(), ()>(&mut store, START)?.call(&mut store, ())?;
    wizer.snapshot(&context, &mut Started { store, instance }).now_or_never().expect("nothing here waits")
}

/// Wizer has a reader of its own, which needs parts of wasmtime that the hub leaves out.
struct Started {
    store: Store<()>,
    instance: Instance,
}

impl InstanceState for Started {
    async fn global_get(&mut self, name: &str, _: ValType) -> SnapshotVal {
        let global = self.instance.get_global(&mut self.store, name).expect("Wizer exported it");
        match global.get(&mut self.store) {
            Val::I32(value) => SnapshotVal::I32(value),
            Val::I64(value) => SnapshotVal::I64(value),
            Val::F32(bits) => SnapshotVal::F32(bits),
            Val::F64(bits) => SnapshotVal::F64(bits),
            Val::V128(value) => SnapshotVal::V128(value.as_u128()),
            _ => unreachable!("Wizer refuses a mutable reference"),
        }
    }

    async fn memory_contents(&mut self, name: &str, read: impl FnOnce(&[u8]) + Send) {
        read(self.instance.get_memory(&mut self.store, name).expect("Wizer exported it").data(&self.store));
    }
}
