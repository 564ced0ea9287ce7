//! Finds what keeps a module from being a function, in one pass that compiles nothing.

use dandelion_abi::layout::{MAX_MEMORY, MAX_SETS};
use dandelion_data::wording::quoted;
use dandelion_memory_domains::ImageError;
use wasmtime::wasmparser::{
    BinaryReaderError, ElementKind, ExternalKind, Parser, Payload, TypeRef,
};

use super::runtime::{MAX_TABLE_ELEMENTS, MAX_TABLES};
use super::system::is_provided;
use crate::{Facts, Interface, InvalidFunction, Machine};

const PAGE: u64 = 64 << 10;
const BUILD: &str = "build it with `dandelion cc --target wasm`, or for `wasm32-wasip1`";
const THREADS: &str = "it uses threads or shared memory, which a function cannot have; build it for `wasm32-wasip1`, without `-pthread`";

/// Why a module is refused.
struct Objection(String);

impl From<BinaryReaderError> for Objection {
    fn from(error: BinaryReaderError) -> Self {
        Self(format!("the Wasm module is damaged ({error}); build or upload it again"))
    }
}

pub fn inspect(module: &[u8], interface: &Interface) -> Result<Facts, InvalidFunction> {
    let image = read(module).map_err(|Objection(reason)| InvalidFunction::Module(reason))?;
    let (image, memory) = (usize::try_from(image).unwrap_or(usize::MAX / 2), interface.memory);
    if memory > MAX_MEMORY {
        Err(ImageError::TooMuchMemory.into())
    } else if image >= memory {
        let needed = (image + 1).next_multiple_of(1 << 20);
        Err(ImageError::TooLittleMemory { image, memory, needed }.into())
    } else if interface.inputs.len().max(interface.outputs.len()) > MAX_SETS {
        Err(ImageError::TooManySets.into())
    } else {
        Ok(Facts {
            machine: Machine::Wasm,
            unshareable: None,
            is_program: true,
            is_dynamic: false,
            needs_base_offsets: false,
        })
    }
}

/// Returns the bytes that its memory and tables start with.
fn read(module: &[u8]) -> Result<u64, Objection> {
    let refuse = |reason: String| Err(Objection(reason));
    if Parser::is_component(module) {
        return refuse(format!("it is a Wasm component, not a WASI preview 1 command; {BUILD}"));
    }
    let (mut bytes, mut has_start, mut lacks_memory) = (0u64, false, false);
    for setup in Parser::new(0).parse_all(module) {
        match setup? {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let import = import?;
                    let is_shared = matches!(import.ty, TypeRef::Memory(memory) if memory.shared);
                    let is_function = matches!(import.ty, TypeRef::Func(_));
                    if is_shared || import.name == "thread-spawn" {
                        return refuse(THREADS.into());
                    } else if !is_function || !is_provided(import.module, import.name) {
                        let (name, from) = (quoted(import.name), quoted(import.module));
                        return refuse(format!(
                            "it imports {name} from {from}, which is not part of WASI preview 1; define that in the module, and {BUILD}"
                        ));
                    }
                    lacks_memory |= import.name != "proc_exit";
                }
            }
            Payload::MemorySection(memories) if memories.count() > 1 => {
                return refuse(format!("it has several memories, and may have one; {BUILD}"));
            }
            Payload::MemorySection(memories) => {
                for memory in memories {
                    let memory = memory?;
                    if memory.shared {
                        return refuse(THREADS.into());
                    } else if memory.memory64 {
                        return refuse(format!("its memory has 64-bit addresses; {BUILD}"));
                    }
                    bytes = bytes.saturating_add(memory.initial.min(u32::MAX.into()) * PAGE);
                }
            }
            Payload::TableSection(tables) => {
                let count = tables.count();
                for table in tables {
                    let elements = table?.ty.initial;
                    if count > MAX_TABLES || elements > MAX_TABLE_ELEMENTS as u64 {
                        return refuse(format!(
                            "its tables are over the limit of {MAX_TABLES}, with {MAX_TABLE_ELEMENTS} elements each; split it into several functions"
                        ));
                    }
                    bytes = bytes.saturating_add(elements * 8);
                }
            }
            // Each instance has its own copy of these, which Wasmtime does not ask the limiter about.
            Payload::ElementSection(segments) => {
                for segment in segments {
                    let segment = segment?;
                    if matches!(segment.kind, ElementKind::Passive) {
                        bytes = bytes.saturating_add(16 * segment.range.len() as u64);
                    }
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let export = export?;
                    has_start |= (export.name, export.kind) == ("_start", ExternalKind::Func);
                    lacks_memory &= (export.name, export.kind) != ("memory", ExternalKind::Memory);
                }
            }
            _ => {}
        }
    }
    if !has_start {
        refuse(format!(
            "it exports no `_start`, so it is a library or a reactor, not a command; give it a `main`, and {BUILD}"
        ))
    } else if lacks_memory {
        refuse(format!("it does not export its memory as `memory`, which WASI needs; {BUILD}"))
    } else {
        Ok(bytes.min(1 << 48))
    }
}
