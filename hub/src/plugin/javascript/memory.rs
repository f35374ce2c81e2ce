//! Parts the engine's memory from its code, so that one compiled engine can start from many memories.

use wasm_encoder::{
    ConstExpr, DataSection, EntityType, ExportKind, ExportSection, ImportSection, MemorySection, MemoryType,
    RawSection,
};
use wasmparser::{DataKind, Operator, Parser, Payload, TypeRef};
use wasmtime::{Engine, Instance, Memory, Module, Result, Store, bail, format_err};

use crate::plugin::limits::CallState;

/// All that the engine imports is from this module.
pub const MODULE: &str = "streaming-hub:javascript";

/// Under this name the memory is imported and exported.
pub const NAME: &str = "memory";

const PAGE_BYTES: usize = 64 << 10;

/// A module that has nothing but a memory. Wasmtime copies a page of it only when an instance writes there.
#[derive(Clone)]
pub struct Image {
    module: Module,
    /// What it takes of the hub's memory.
    pub bytes: usize,
}

impl Image {
    pub fn new(engine: &Engine, memory: &[u8]) -> Result<Self> {
        let start = memory.iter().position(|byte| *byte != 0).unwrap_or_default();
        let end = memory.iter().rposition(|byte| *byte != 0).map_or(start, |last| last + 1);
        let mut module = wasm_encoder::Module::new();
        module.section(MemorySection::new().memory(memory_type(memory.len() / PAGE_BYTES)));
        module.section(ExportSection::new().export(NAME, ExportKind::Memory, 0));
        let offset = ConstExpr::i32_const(start as i32);
        module.section(DataSection::new().active(0, &offset, memory[start..end].iter().copied()));
        // Wasmtime keeps the bytes in the module, and once more in the file that it maps.
        Ok(Self { module: Module::new(engine, module.finish())?, bytes: 2 * (end - start) })
    }

    pub fn copy(&self, store: &mut Store<CallState>) -> Result<Memory> {
        let instance = Instance::new(&mut *store, &self.module, &[])?;
        instance.get_memory(store, NAME).ok_or_else(|| format_err!("an image has a memory"))
    }
}

fn memory_type(pages: usize) -> MemoryType {
    MemoryType { minimum: pages as u64, maximum: None, memory64: false, shared: false, page_size_log2: None }
}

pub fn is_engine(wasm: &[u8]) -> bool {
    let imports = Parser::new(0).parse_all(wasm).flatten().find_map(|payload| match payload {
        Payload::ImportSection(imports) => Some(imports),
        _ => None,
    });
    Parser::is_core_wasm(wasm)
        && imports
            .is_some_and(|imports| imports.into_imports().flatten().any(|import| import.module == MODULE))
}

/// Returns the engine as a module that imports its memory, and the contents of that memory.
pub fn split(engine: &[u8]) -> Result<(Vec<u8>, Vec<u8>)> {
    let (mut code, mut memory) = (wasm_encoder::Module::new(), Vec::new());
    for payload in Parser::new(0).parse_all(engine) {
        match payload? {
            Payload::ImportSection(section) => {
                let mut imports = ImportSection::new();
                for import in section.into_imports() {
                    let import = import?;
                    let TypeRef::Func(kind) = import.ty else { bail!("it imports more than functions") };
                    imports.import(import.module, import.name, EntityType::Function(kind));
                }
                code.section(imports.import(MODULE, NAME, memory_type(0)));
            }
            Payload::MemorySection(section) => {
                for kind in section {
                    memory = vec![0; kind?.initial as usize * PAGE_BYTES];
                }
            }
            Payload::DataSection(section) => {
                for segment in section {
                    let segment = segment?;
                    let DataKind::Active { offset_expr, .. } = segment.kind else { continue };
                    let Operator::I32Const { value } = offset_expr.get_operators_reader().read()? else {
                        bail!("its data has no fixed place");
                    };
                    let room =
                        memory.get_mut(value as usize..).and_then(|rest| rest.get_mut(..segment.data.len()));
                    room.ok_or_else(|| format_err!("its data is outside its memory"))?
                        .copy_from_slice(segment.data);
                }
            }
            Payload::DataCountSection { .. } => {}
            other => {
                if let Some((id, range)) = other.as_section() {
                    code.section(&RawSection { id, data: &engine[range] });
                }
            }
        }
    }
    Ok((code.finish(), memory))
}
