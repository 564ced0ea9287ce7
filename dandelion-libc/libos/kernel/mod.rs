//! All the state of the library OS, and the system calls on it. Each module adds its own to [`Kernel`].

mod endings;
mod files;
mod go;
mod memory;
mod numbers;
mod process;
mod serve;
mod sets;
mod slab;
mod start;
mod tasks;
mod waits;
mod world;

use dandelion_abi::program::SERVES;
use dandelion_vfs::Vfs;

use self::files::Files;
use self::memory::Space;
use self::process::Process;
use self::sets::Outputs;
use self::tasks::Tasks;
use self::waits::Waits;
use self::world::World;
use crate::platform;

/// The first fields are those that every call writes.
#[repr(C)]
pub struct Kernel {
    pub outputs: Outputs,
    pub vfs: Vfs<World>,
    pub files: Files,
    pub tasks: Tasks,
    pub process: Process,
    pub waits: Waits,
}

impl Kernel {
    pub fn new() -> Self {
        let (outputs, vfs) = (Outputs::new(), Vfs::new(World::new()));
        let (files, tasks, process) = (Files::new(), Tasks::new(), Process::new());
        Self { outputs, vfs, files, tasks, process, waits: Waits::default() }
    }

    #[inline]
    pub fn world(&mut self) -> &mut World {
        &mut self.vfs.host
    }

    #[inline]
    pub fn space(&mut self) -> &mut Space {
        &mut self.vfs.host.space
    }

    /// Ends the program, with all its threads.
    pub fn exit(&mut self, code: i32) -> ! {
        let code = if platform::has_flag(SERVES) { self.end_server(code) } else { code };
        if code != 0 && platform::has_run_out() {
            platform::fail(code);
        }
        // One that never looks at its inputs has done all of its work by the snapshot.
        self.world().await_inputs();
        self.finish_calls();
        self.write_back_all();
        self.hand_over_outputs();
        platform::end_call(code)
    }
}
