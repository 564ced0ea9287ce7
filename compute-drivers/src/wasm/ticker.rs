//! Advances Wasmtime's epoch, so that every running instance yields at each tick. It sleeps while none runs.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(1);

/// It goes on for so many ticks after the last call, so that a stream of short ones never has to wake it.
const LINGER: u32 = 50;

static TICKS: AtomicU64 = AtomicU64::new(0);
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static HAS_RUN: AtomicBool = AtomicBool::new(false);
static IS_ASLEEP: AtomicBool = AtomicBool::new(false);

/// How many ticks there have been.
pub fn now() -> u64 {
    TICKS.load(Relaxed)
}

/// There is one in a process.
pub struct Ticker(Thread);

/// Keeps the clock going.
pub struct Ticking(());

impl Ticker {
    pub fn start(engine: wasmtime::Engine) -> std::io::Result<Self> {
        let tick = move || {
            let mut quiet = LINGER;
            loop {
                if quiet >= LINGER {
                    // Either this sees a new call, or that call sees the flag.
                    IS_ASLEEP.store(true, SeqCst);
                    if RUNNING.load(SeqCst) == 0 {
                        thread::park();
                    }
                    IS_ASLEEP.store(false, SeqCst);
                }
                thread::sleep(TICK);
                engine.increment_epoch();
                TICKS.fetch_add(1, Relaxed);
                let is_needed = HAS_RUN.swap(false, Relaxed) || RUNNING.load(Relaxed) > 0;
                quiet = if is_needed { 0 } else { quiet + 1 };
            }
        };
        let thread = thread::Builder::new().name("wasm-ticker".into()).spawn(tick)?;
        Ok(Self(thread.thread().clone()))
    }

    pub fn hold(&self) -> Ticking {
        RUNNING.fetch_add(1, SeqCst);
        HAS_RUN.store(true, Relaxed);
        if IS_ASLEEP.load(SeqCst) {
            self.0.unpark();
        }
        Ticking(())
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
    }
}
