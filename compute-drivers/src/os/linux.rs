//! Linux, on any processor.

use std::env;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use dandelion_buffers::MemoryFile;

/// Whether a Morello process may count addresses from the base of its capabilities.
pub const HAS_BASE_OFFSETS: bool = true;

const ON_DISK: &str = "TMPDIR or /tmp, which must be writable and allow programs, since vm.memfd_noexec \
    forbids programs in memory";

/// By the processor's main id register. The bits of `HWCAP2` that Morello's kernels have used mean other
/// things upstream.
pub fn is_morello() -> bool {
    fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1")
        .is_ok_and(|midr| is_morello_midr(&midr))
}

/// Implementer 0x3F and part 0x412, of any variant and revision.
fn is_morello_midr(text: &str) -> bool {
    let midr = u64::from_str_radix(text.trim().trim_start_matches("0x"), 16);
    midr.is_ok_and(|midr| midr & 0xFF00_FFF0 == 0x3F00_4120)
}

/// A program in a file of its own that has no name: in memory, unless the host forbids that.
pub struct Executable {
    name: &'static CStr,
    file: File,
    place: &'static str,
}

impl Executable {
    pub fn new(name: &'static CStr, bytes: &[u8]) -> io::Result<Self> {
        let mut file = File::from(MemoryFile::new(name, bytes.len())?);
        // The kernel leaves out the right to execute it where that is forbidden.
        if file.metadata()?.permissions().mode() & 0o100 == 0 {
            let file = temporary_program(bytes).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot put its engine in {ON_DISK}: {error}"))
            })?;
            return Ok(Self { name, file, place: ON_DISK });
        }
        file.write_all(bytes)?;
        Ok(Self { name, file, place: "/proc/self/fd" })
    }

    /// Where it is started from, for messages.
    pub fn place(&self) -> &'static str {
        self.place
    }

    /// Starts it with no arguments and no environment.
    pub fn command(&self) -> Command {
        let mut command = Command::new(path(&self.file));
        command.arg0(&*self.name.to_string_lossy()).env_clear();
        command
    }
}

fn temporary_program(bytes: &[u8]) -> io::Result<File> {
    let mut options = File::options();
    let mut file =
        options.write(true).custom_flags(libc::O_TMPFILE).mode(0o500).open(env::temp_dir())?;
    file.write_all(bytes)?;
    // A file that is open for writing cannot be executed.
    File::open(path(&file))
}

fn path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_morello_s_own_processor_is_taken_for_morello() {
        assert!(is_morello_midr("0x000000003f0f4120\n") && is_morello_midr("0x000000003f1f4122\n"));
        // Neoverse N1, from which Morello derives; Neoverse V3, which has WFxT; and another maker's part 0x412.
        for other in ["0x00000000413fd0c1", "0x00000000410fd840", "0x00000000410f4120", ""] {
            assert!(!is_morello_midr(other), "{other}");
        }
    }
}
