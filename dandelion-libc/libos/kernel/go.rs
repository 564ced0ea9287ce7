//! What is particular to Go: it serves the hooks of [`dandelion_rewrite::go`], and reseeds the runtime's generators.

use alloc::format;
use alloc::vec::Vec;

use dandelion_abi::program::{DETERMINISTIC, FIXED_HASH_KEYS, HAS_GO_HOOKS};
use dandelion_rewrite::go::{
    CLOCK, COLLECTION_TIME, DRAW, GLOBAL_GENERATOR, NANOTIME, OWN_ID, THREAD_END, THREAD_GENERATOR,
    WIDE_THREAD_GENERATOR,
};
use dandelion_vfs::clock::{ClockId, SECOND, YEAR_2000};

use crate::errno::{ENOSYS, Result};
use crate::kernel::Kernel;
use crate::kernel::tasks::timespec_of;
use crate::platform::{self, has_flag, manifest};
use crate::user;

/// The offsets of the seed and the three counters in a `chacha8rand.State`, and of the `cheaprand` after a thread's.
const SEED: usize = 256;
const COUNTERS: usize = SEED + 32;
const CHEAP_STATE: usize = COUNTERS + 16;

/// The runtime's generators. Any that the program has seeded itself stay as they are.
#[derive(Default)]
pub struct Generators {
    global: Option<usize>,
    threads: Vec<usize>,
    /// How many bytes of cheap generators follow each of those.
    cheap_len: usize,
}

impl Generators {
    /// Whether every call gets new seeds, also one that draws nothing. They then decide only the order of maps and
    /// the choices of `select`, which are unspecified. With fixed keys, those are the same in every call.
    #[inline]
    pub fn are_seeded_for_each_call(&self) -> bool {
        self.global.is_some() && !has_flag(DETERMINISTIC | FIXED_HASH_KEYS)
    }

    /// Gives each a seed from `fill`, and empties its buffer. This is right at any system call.
    pub fn reseed(&self, mut fill: impl FnMut(&mut [u8])) -> Result<()> {
        for &generator in self.global.iter().chain(&self.threads) {
            let mut seeds = [0; 48];
            fill(&mut seeds);
            user::put(generator + SEED, &seeds[..32])?;
            user::write(generator + COUNTERS, [0_u32; 3])?;
            if Some(generator) != self.global {
                user::put(generator + CHEAP_STATE, &seeds[32..][..self.cheap_len])?;
            }
        }
        Ok(())
    }
}

/// The variable that has the garbage collector work harder as the call nears its `memory`, unless one of `given` sets it.
pub fn memory_limit(given: &[&[u8]]) -> Option<Vec<u8>> {
    // The runtime counts some megabytes that it never touches, and would collect without end below that.
    const LEAST: usize = 8 << 20;
    let is_wanted =
        has_flag(HAS_GO_HOOKS) && !given.iter().any(|it| it.starts_with(b"GOMEMLIMIT="));
    is_wanted.then(|| format!("GOMEMLIMIT={}", (manifest().room / 4 * 3).max(LEAST)).into())
}

impl Kernel {
    /// Notices a Go runtime of any release as it starts, by the size of the mask of processors that it asks for. Its
    /// next step is to seed itself from `AT_RANDOM`, which must then not be a constant.
    pub fn note_affinity_query(&mut self, len: usize) -> Result<()> {
        if len != 8192 || core::mem::replace(&mut self.process.has_go_runtime, true) {
            return Ok(());
        }
        self.space().expect_arenas();
        let seed = user::bytes_mut(self.process.random_address, 16)?;
        if has_flag(HAS_GO_HOOKS) {
            self.world().hash_keys(seed);
        } else {
            self.world().random_bytes(seed);
        }
        Ok(())
    }

    pub fn serve_go(&mut self, number: usize, [clock, time, .., address]: [usize; 6]) -> Result {
        let world = self.world();
        match number as u32 {
            // The runtime's monotonic clock does not jump from the snapshot to the call, or all its timers would fire.
            // A program sees only differences of it, and only from a reading of the wall clock.
            CLOCK if clock as u32 == 1 => {
                return user::write(time, timespec_of(world.read_elapsed()));
            }
            CLOCK => return self.clock_gettime(clock, time),
            COLLECTION_TIME => return Ok(((YEAR_2000 + world.elapsed()) / SECOND - 1) as usize),
            NANOTIME => return Ok(world.read_clock(ClockId::Monotonic) as usize),
            OWN_ID => return Ok(self.tasks.current_number()),
            DRAW => {
                world.draw_for_go()?;
                platform::note_go_has_drawn();
            }
            GLOBAL_GENERATOR => world.go.global = Some(address),
            kind @ (THREAD_GENERATOR | WIDE_THREAD_GENERATOR) => {
                world.go.threads.push(address);
                world.go.cheap_len = if kind == THREAD_GENERATOR { 8 } else { 16 };
            }
            THREAD_END => {
                // Its generator is one of its fields, and so the nearest above it.
                let own = world.go.threads.iter().copied().filter(|&it| it > address).min();
                world.go.threads.retain(|&it| Some(it) != own);
            }
            _ => return Err(ENOSYS),
        }
        // No other thread may take the snapshot while this one holds a seed that is not in its generator yet.
        self.tasks.renew_turn();
        Ok(0)
    }
}
