//! The wasmtime engine, set up so that a stranger's code can do nothing but compute.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, Thread},
    time::Duration,
};

use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use crate::config::Plugins;

/// How finely a call's time is measured.
pub const TICK: Duration = Duration::from_millis(20);

const STACK_BYTES: usize = 512 << 10;
const TABLE_ELEMENTS: usize = 20_000;

/// What one component may be made of.
const MEMORIES: u32 = 2;
const TABLES: u32 = 8;
const CORE_INSTANCES: u32 = 16;

/// The settings that affect compiled code. The compiling process and the hub must use the same.
pub fn compiler_config() -> Config {
    let mut config = Config::new();
    config.consume_fuel(true).epoch_interruption(true).max_wasm_stack(STACK_BYTES);
    // Errors never show a backtrace, so none is kept.
    config.wasm_memory64(false).wasm_backtrace_max_frames(None).generate_address_map(false);
    config
}

/// Has room for `calls` instances at once.
pub fn new(settings: &Plugins, calls: u32) -> wasmtime::Result<Engine> {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(calls)
        .max_memory_size(settings.memory_bytes)
        .table_elements(TABLE_ELEMENTS);
    pool.max_core_instances_per_component(CORE_INSTANCES).total_core_instances(calls * CORE_INSTANCES);
    pool.max_memories_per_component(MEMORIES)
        .max_memories_per_module(MEMORIES)
        .total_memories(calls * MEMORIES);
    pool.max_tables_per_component(TABLES).max_tables_per_module(TABLES).total_tables(calls * TABLES);
    // A small call's memory is reset by overwriting it, which is far cheaper than faulting it in again.
    pool.linear_memory_keep_resident(256 << 10).table_keep_resident(16 << 10).pagemap_scan(Enabled::Auto);
    Engine::new(compiler_config().allocation_strategy(pool))
}

/// Advances the engine's epoch while there are calls, and sleeps when there are none.
pub struct Clock {
    wanted: Arc<AtomicBool>,
    thread: Thread,
}

impl Clock {
    pub fn start(engine: &Engine, longest_call: Duration) -> Self {
        let (engine, wanted) = (engine.weak(), Arc::new(AtomicBool::new(false)));
        let flag = wanted.clone();
        let ticker = thread::spawn(move || {
            let mut remaining = 0_u64;
            while let Some(engine) = engine.upgrade() {
                engine.increment_epoch();
                drop(engine);
                if flag.swap(false, SeqCst) {
                    remaining = ticks(longest_call) + 1;
                }
                if remaining > 0 {
                    thread::sleep(TICK)
                } else {
                    thread::park()
                }
                remaining = remaining.saturating_sub(1);
            }
        });
        Self { wanted, thread: ticker.thread().clone() }
    }

    /// Call it after setting a deadline. The clock then runs for at least one whole call.
    pub fn keep_ticking(&self) {
        if !self.wanted.swap(true, SeqCst) {
            self.thread.unpark();
        }
    }
}

/// Enough ticks to cover `time`, even if the call begins just before a tick.
pub fn ticks(time: Duration) -> u64 {
    time.as_micros().div_ceil(TICK.as_micros()) as u64 + 1
}
