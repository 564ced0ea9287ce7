//! The `cheri` backend: many contexts in one engine process, kept apart by capabilities.
//!
//! On a Morello board the engine is a child of the worker. Anywhere else it runs on an emulated Morello
//! processor, over our monitor. Either way the doorbell between the two is a byte on a socket.

mod doorbell;
#[cfg_attr(not(target_os = "linux"), path = "no_emulator.rs")]
mod emulator;

use std::io;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use dandelion_buffers::MemoryFile;
use dandelion_memory_domains::{Image, Pool};

use crate::channel::{ChannelDriver, Launcher};
use crate::probe::Boundary;
use crate::process::Program;
use crate::snapshots::Snapshots;
use crate::{Backend, BudgetShare, Engine, Facts, Machine, os};
use doorbell::Doorbell;
use emulator::Emulator;

const ENGINE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cheri"));

/// The page tables and mappings of a context.
const KERNEL_BYTES: usize = 64 << 10;

#[derive(Clone)]
enum Cheri {
    Board(Arc<Program>),
    Emulated(Arc<Emulator>),
}

pub(crate) fn backend() -> Result<Arc<dyn Backend>, String> {
    if ENGINE.is_empty() {
        return Err(crate::NO_ENGINE.into());
    }
    Ok(Arc::new(if os::is_morello() {
        Cheri::Board(Arc::new(
            Program::new(c"dandelion-cheri", ENGINE).map_err(|error| error.to_string())?,
        ))
    } else {
        Cheri::Emulated(Arc::new(Emulator::find()?))
    }))
}

impl Backend for Cheri {
    fn name(&self) -> &'static str {
        "cheri"
    }

    fn machine(&self) -> Machine {
        Machine::Aarch64
    }

    fn is_emulated(&self) -> bool {
        matches!(self, Self::Emulated(_))
    }

    fn check_isolation(&self) -> Result<(), String> {
        crate::probe::check_isolation(self, Boundary::Capabilities, None)
    }

    fn objection(&self, facts: &Facts) -> Option<String> {
        if facts.needs_base_offsets && !os::HAS_BASE_OFFSETS {
            return Some("it is linked at a fixed address, which CheriBSD cannot give it (link it with `-static-pie`)".into());
        }
        facts.unshareable.clone()
    }

    fn engine(&self, budget: BudgetShare) -> Engine {
        let spare = cfg_select! {
            target_os = "linux" => (!self.is_emulated()).then_some(crate::mmu::spare_driver as _),
            _ => None,
        };
        Engine::new(Snapshots::new(ChannelDriver::new(self.clone(), budget), spare))
    }
}

impl Launcher for Cheri {
    type Link = Doorbell;
    const CAPACITY: usize = 1024;
    const LOADS_QUICKLY: bool = false;
    const HAS_WINDOWS: bool = false;

    fn launch(&self, channel: &MemoryFile, _: &Pool) -> io::Result<Doorbell> {
        let (socket, theirs) = UnixStream::pair()?;
        match self {
            Self::Board(program) => {
                Doorbell::connect(program.spawn(channel, Stdio::null(), theirs)?, socket, None)
            }
            Self::Emulated(emulator) => {
                let (process, log) = emulator.boot(channel, theirs)?;
                Doorbell::connect(process, socket, Some(log))
            }
        }
    }

    fn duration(&self, nanoseconds: usize) -> Duration {
        Duration::from_nanos(nanoseconds as u64)
    }

    /// The engine has a copy of the image, and the context another.
    fn cost(image: &Image) -> usize {
        let archives = image.segments().iter().filter(|segment| segment.archive().is_some());
        let archives: usize = archives.map(|segment| segment.range().len()).sum();
        image.cost() + 2 * image.addresses().len() + archives + KERNEL_BYTES
    }
}
