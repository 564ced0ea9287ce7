//! The `mpk` backend: contexts that share a process, kept apart by protection keys.
//!
//! Moving a key to another context takes several system calls. So an engine has a process for as many contexts as there are keys.

#[expect(unsafe_code, reason = "reads the time-stamp counter")]
mod clock;
mod link;
mod requests;

use std::arch::x86_64::__cpuid_count;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use dandelion_abi::PAGE;
use dandelion_abi::channel::MAX_CONTEXTS;
use dandelion_abi::read_words;
use dandelion_abi::x86::FUNCTION_KEYS;
use dandelion_buffers::MemoryFile;
use dandelion_memory_domains::{Image, Pool, scan};

use crate::channel::{ChannelDriver, Launcher};
use crate::process::Program;
use crate::snapshots::Snapshots;
use crate::{Backend, BudgetShare, Engine, Facts, Machine};

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mpk"));

/// The page tables and mappings of a context, and its share of a process.
const KERNEL_BYTES: usize = 36 << 10;

/// What the kernel keeps for each further mapping.
const MAPPING_BYTES: usize = 256;

#[derive(Clone)]
struct Mpk {
    program: Arc<Program>,
    clock: clock::Clock,
}

/// Whether the processor has the extensions that the engine is built for. Every one with protection keys
/// does, unless a hypervisor hides them.
fn has_instructions() -> bool {
    const XGETBV_1: u32 = 1 << 2;
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("lzcnt")
        && __cpuid_count(0xD, 1).eax & XGETBV_1 != 0
}

pub(crate) fn backend() -> Result<Arc<dyn Backend>, String> {
    crate::x86::check_processor()?;
    if !crate::x86::has_keys() {
        return Err("the processor has no protection keys, or the kernel does not use them".into());
    }
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    if !delivers_signals_under_any_key(&release) {
        return Err(format!("it needs Linux 6.12, and this is {release}"));
    }
    if !has_instructions() {
        return Err(
            "the processor lacks AVX2, BMI, LZCNT or XGETBV1; have the hypervisor pass them on"
                .into(),
        );
    }
    if !only_gates_change_keys(PROGRAM) {
        return Err("this build's engine holds stray bytes that could change keys; rebuild it with another Rust release".into());
    }
    let program = Program::new(c"dandelion-mpk", PROGRAM).map_err(|error| error.to_string())?;
    Ok(Arc::new(Mpk { program: Arc::new(program), clock: clock::Clock::measure() }))
}

/// An older kernel cannot write a signal's frame while a function runs, and the probe might find that out only at
/// its timeout.
fn delivers_signals_under_any_key(release: &str) -> bool {
    release.split(['.', '-', '+']).map_while(|number| number.parse::<u32>().ok()).ge([6, 12])
}

/// Whether the gates hold the only instructions that change keys. The compiler could emit the same bytes by
/// chance, as part of an address or a constant.
fn only_gates_change_keys(program: &[u8]) -> bool {
    let code = || {
        // The first program header is the code, which begins with the page of gates.
        let [.., headers] = read_words::<5>(program)?;
        let [_, offset, _, _, len] = read_words(program.get(headers..)?)?;
        program.get(offset..)?.get(..len)
    };
    code().is_some_and(|code| {
        let hits = scan::key_changes(code).map(|hit| (hit.offset < PAGE, hit.instruction));
        hits.eq([(true, "wrpkru"), (true, "xrstor"), (true, "wrpkru")])
    })
}

impl Backend for Mpk {
    fn name(&self) -> &'static str {
        "mpk"
    }

    fn machine(&self) -> Machine {
        Machine::X86_64
    }

    fn check_isolation(&self) -> Result<(), String> {
        crate::probe::check_isolation(
            self,
            crate::probe::Boundary::Pages,
            Some("`mpk` needs Linux 6.12"),
        )
    }

    fn objection(&self, facts: &Facts) -> Option<String> {
        facts.unshareable.clone()
    }

    fn engine(&self, budget: BudgetShare) -> Engine {
        Engine::new(Snapshots::new(
            ChannelDriver::new(self.clone(), budget),
            Some(crate::mmu::spare_driver),
        ))
    }
}

impl Launcher for Mpk {
    type Link = link::MpkLink;
    const CAPACITY: usize = MAX_CONTEXTS / 2;
    const PER_PROCESS: usize = FUNCTION_KEYS.end - FUNCTION_KEYS.start;
    const PROCESSES: usize = 128;
    const LOADS_QUICKLY: bool = true;
    const HAS_WINDOWS: bool = true;

    fn launch(&self, channel: &MemoryFile, pool: &Pool) -> io::Result<Self::Link> {
        link::MpkLink::start(&self.program, channel, pool)
    }

    fn duration(&self, ticks: usize) -> Duration {
        self.clock.duration(ticks)
    }

    fn cost(image: &Image) -> usize {
        image.cost() + KERNEL_BYTES + image.segments().len() * MAPPING_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_compared_by_their_numbers() {
        let releases = ["5.15.0-91-generic", "6.2.0", "6.12-rc1", "6.12.117+deb13-amd64", "7.0.1"];
        assert_eq!(releases.map(delivers_signals_under_any_key), [false, false, true, true, true]);
    }

    #[test]
    fn the_engine_changes_keys_in_its_gates_and_nowhere_else() {
        assert!(only_gates_change_keys(PROGRAM));
        let mut tampered = PROGRAM.to_vec();
        tampered[2 * PAGE + 100..][..3].copy_from_slice(&[0x0F, 0x01, 0xEF]);
        assert!(!only_gates_change_keys(&tampered));
    }
}
