//! All the state of the library OS.

use dandelion_vfs::Vfs;

use crate::files::Files;
use crate::memory::Space;
use crate::platform;
use crate::process::Process;
use crate::sets::Outputs;
use crate::tasks::Tasks;
use crate::world::World;

/// The first fields are those that every call writes.
#[repr(C)]
pub struct Kernel {
    pub outputs: Outputs,
    pub vfs: Vfs<World>,
    pub files: Files,
    pub tasks: Tasks,
    pub process: Process,
}

impl Kernel {
    pub fn new() -> Self {
        let (outputs, vfs) = (Outputs::new(), Vfs::new(World::new()));
        Self { outputs, vfs, files: Files::new(), tasks: Tasks::new(), process: Process::new() }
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
        if code != 0 && platform::has_run_out() {
            platform::fail(code);
        }
        // One that never looks at its inputs has done all of its work by the snapshot.
        self.world().await_inputs();
        self.write_back_all();
        self.hand_over_outputs();
        platform::end_call(code)
    }
}
