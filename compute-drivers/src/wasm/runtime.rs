//! Wasmtime as this process has it set up. It holds nothing of any function between calls.

use std::hash::{Hash, Hasher};
use std::num::NonZero;
use std::sync::OnceLock;
use std::thread;

use dandelion_abi::layout::MAX_MEMORY;
use parking_lot::Mutex;
use wasmtime::{Config, Engine, Linker, PoolingAllocationConfig, WasmBacktraceDetails};

use super::system::{self, System};
use super::ticker::Ticker;

/// Change this with any setting that affects compiled code and that Wasmtime's own hash misses.
const SETTINGS: &str = "dandelion compiled wasm 1";

/// The native stack for the frames of a module's functions. What C calls its stack lies in linear memory.
pub const STACK: usize = 1 << 20;

pub const MAX_TABLES: u32 = 4;
pub const MAX_TABLE_ELEMENTS: usize = 1 << 18;

/// So much of an instance's memory is reset by copying, and stays in place for the next one.
const RESIDENT: usize = 2 << 20;

pub struct Runtime {
    pub engine: Engine,
    pub linker: Linker<System>,
    pub ticker: Ticker,
    /// A hash of all that compiled code depends on, other than its module.
    pub key: [u8; 32],
}

pub fn cores() -> u32 {
    thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(u32::MAX))
}

/// How many calls can be under way: on each core, one running and five paused for each of 26 tenants.
/// Each takes 4 GiB of addresses.
pub fn slots() -> u32 {
    cores().saturating_mul(160).min(4096)
}

impl Runtime {
    /// It is set up when it is first needed. A failure is not remembered, since it may pass.
    pub fn get() -> Result<&'static Self, String> {
        static RUNTIME: OnceLock<Runtime> = OnceLock::new();
        static SETUP: Mutex<()> = Mutex::new(());
        let _setup = SETUP.lock();
        if let Some(runtime) = RUNTIME.get() {
            return Ok(runtime);
        }
        let runtime = Self::new().map_err(|error| {
            let addresses = 4 * slots();
            format!("Wasmtime does not start ({error:#}); it needs {addresses} GiB of addresses, so check `ulimit -v`")
        })?;
        Ok(RUNTIME.get_or_init(|| runtime))
    }

    fn new() -> wasmtime::Result<Self> {
        let (mut pool, slots) = (PoolingAllocationConfig::new(), slots());
        pool.total_core_instances(slots).total_memories(slots).total_stacks(slots);
        pool.total_tables(slots * MAX_TABLES).max_tables_per_module(MAX_TABLES);
        pool.table_elements(MAX_TABLE_ELEMENTS).max_memory_size(MAX_MEMORY);
        pool.max_core_instance_size(4 << 20).max_unused_warm_slots(64);
        pool.linear_memory_keep_resident(RESIDENT).table_keep_resident(64 << 10);

        let mut config = Config::new();
        config.allocation_strategy(pool).epoch_interruption(true);
        config.max_wasm_stack(STACK).async_stack_size(STACK + (512 << 10));
        config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
        // Otherwise two bytes of data, far apart, would make megabytes of compiled code.
        config.memory_guaranteed_dense_image_size(128 << 10);
        config.wasm_memory64(false).wasm_multi_memory(false).wasm_gc(false);
        config.wasm_backtrace_max_frames(NonZero::new(3));
        config.wasm_backtrace_details(WasmBacktraceDetails::Disable).native_unwind_info(false);
        let engine = Engine::new(&config)?;

        // The first use checks the processor under a lock, which no child must find taken.
        let _ = engine.precompile_module(b"");
        let mut key = Key(blake3::Hasher::new_derive_key(SETTINGS));
        engine.precompile_compatibility_hash().hash(&mut key);
        let (linker, ticker) = (system::linker(&engine)?, Ticker::start(engine.clone())?);
        Ok(Self { engine, linker, ticker, key: key.0.finalize().into() })
    }
}

/// Keeps all 256 bits of what is hashed into it.
struct Key(blake3::Hasher);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        u64::from_le_bytes(self.0.finalize().as_bytes().as_chunks().0[0])
    }
}
