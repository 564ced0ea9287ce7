//! Names the cause and the fix when a system call fails as an engine starts.

use std::io;

use dandelion_abi::engine::ExitReason;

use crate::process::describe_exit;

/// The system calls that an engine makes before it is ready.
const NAMES: [(libc::c_long, &str); 17] = [
    (libc::SYS_close, "close"),
    (libc::SYS_close_range, "close_range"),
    (libc::SYS_getgid, "getgid"),
    (libc::SYS_getpid, "getpid"),
    (libc::SYS_getppid, "getppid"),
    (libc::SYS_gettid, "gettid"),
    (libc::SYS_getuid, "getuid"),
    (libc::SYS_mmap, "mmap"),
    (libc::SYS_munmap, "munmap"),
    (libc::SYS_pkey_alloc, "pkey_alloc"),
    (libc::SYS_pkey_mprotect, "pkey_mprotect"),
    (libc::SYS_prctl, "prctl"),
    (libc::SYS_recvmsg, "recvmsg"),
    (libc::SYS_rt_sigaction, "rt_sigaction"),
    (libc::SYS_rt_sigprocmask, "rt_sigprocmask"),
    (libc::SYS_seccomp, "seccomp"),
    (libc::SYS_sigaltstack, "sigaltstack"),
];

/// An engine's report in words: what it was doing, the system call's number, and the error's.
pub(super) fn explain([refusal, number, error]: [usize; 3]) -> Option<String> {
    let doing = describe_exit(ExitReason::from_number(refusal)?);
    let (number, code) = (libc::c_long::try_from(number).ok()?, i32::try_from(error).ok()?);
    let name =
        NAMES.iter().find(|(known, _)| *known == number).map(|(_, name)| format!("`{name}`"));
    let name = name.unwrap_or_else(|| format!("system call {number}"));
    let error = io::Error::from_raw_os_error(code);
    Some(match (number, code) {
        (libc::SYS_seccomp, libc::EBUSY) => {
            "a process above the worker has a seccomp listener, and Linux allows no second one; on WSL2, \
             set `networkingMode=nat` in .wslconfig; in an LXD or Incus container, turn off \
             `security.syscalls.intercept.*`, or use a virtual machine"
                .into()
        }
        (_, libc::EMFILE) => "it has too many open files; raise `ulimit -n`".into(),
        (_, libc::EPERM | libc::EACCES | libc::ENOSYS) if has_filter() => format!(
            "{name} was refused: {error}; allow it in the seccomp profile of the worker's container or service"
        ),
        _ => format!("{doing} ({name}: {error})"),
    })
}

/// Whether the host has put a seccomp filter on the worker.
fn has_filter() -> bool {
    std::fs::read_to_string("/proc/self/status").is_ok_and(|text| text.contains("Seccomp:\t2"))
}
