//! The process's resource limits (`ulimit`).

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Room for the default number of connections, in and out.
const DESCRIPTORS: i32 = 16_384;

/// Raises the limit on open files, as the usual 1024 is soon used up by connections. Returns the
/// new limit, or `None` if there is none.
pub fn raise_descriptor_limit() -> Option<u64> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let limit = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .map_or(current, |()| maximum);
    // The descriptor table is grown now: once there are threads, each doubling stalls them for
    // milliseconds.
    let highest = limit
        .and_then(|limit| i32::try_from(limit).ok())
        .map_or(DESCRIPTORS, |limit| limit.min(DESCRIPTORS))
        - 1;
    drop(rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest));
    limit
}

/// The resource limits in force under which a worker fails sooner or later, each with what it does.
pub fn harmful_limits() -> Vec<String> {
    let limits = [
        (
            Resource::Cpu,
            't',
            "the kernel kills the worker once it has used that much processor time",
        ),
        (Resource::Fsize, 'f', "no file can be larger, on disk or in memory"),
        (
            Resource::As,
            'v',
            "it counts addresses that are only reserved, and the worker aborts at it",
        ),
        (
            Resource::Data,
            'd',
            "it counts memory that is only reserved, and the worker aborts at it",
        ),
    ];
    let set = limits.into_iter().filter(|&(resource, ..)| getrlimit(resource).current.is_some());
    set.map(|(_, flag, harm)| format!("`ulimit -{flag}` is set: {harm}; make it `unlimited`"))
        .collect()
}
