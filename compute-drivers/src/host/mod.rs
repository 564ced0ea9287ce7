//! The limits that the machine, a container or a shell has put on the worker.

mod cgroup;
mod meltdown;
mod memory;
mod processes;

pub(crate) use meltdown::is_open_to_meltdown;
#[cfg(all(feature = "wasm", target_os = "linux"))]
pub(crate) use memory::give_back_memory;
pub(crate) use memory::is_most_of;
pub use memory::{memory_limit, share_memory, take_memory};
pub(crate) use processes::{has_optional_process, optional_process};

/// Makes a write beyond `ulimit -f` fail with an error. By default it kills the process with no message.
#[expect(unsafe_code, reason = "sets what a signal does")]
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}
