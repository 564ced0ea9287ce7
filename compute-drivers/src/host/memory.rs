//! How much memory the worker may use, and whether any is left.
//!
//! A call is stopped before it takes the last of it. The kernel's own remedy is to kill a process, and in a
//! Kubernetes container every process.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cgroup::{Cgroup, field};

/// For how long a reading of the free memory is relied on.
const MAX_AGE: Duration = Duration::from_millis(100);

/// Where tenants share the memory, the last eighth of it, up to `MAX_KEPT`, is reserved for calls of up to
/// this size.
const SMALL: usize = 128 << 20;
const MAX_KEPT: usize = 1 << 30;

static HOST: LazyLock<Host> = LazyLock::new(|| Host::at(Path::new("/")));

static IS_SHARED: AtomicBool = AtomicBool::new(false);

static LATEST: Mutex<Option<Reading>> = Mutex::new(None);

/// The spare memory at one moment, and what is left of that.
struct Reading {
    when: Instant,
    limit: usize,
    spare: usize,
    left: usize,
}

struct Host {
    meminfo: PathBuf,
    cgroups: Vec<Cgroup>,
}

/// The bytes that the worker and its engines may use: the machine's memory, or the least limit of their cgroups.
/// `None` where the system does not say.
pub fn memory_limit() -> Option<usize> {
    HOST.limit()
}

/// From now on large calls leave memory for small ones, which may be another tenant's.
pub fn share_memory() {
    IS_SHARED.store(true, Relaxed);
}

/// Lets a call that has `used` so much take `bytes` more, if there is room. Returns roughly how much
/// is still spare.
pub fn take_memory(used: usize, bytes: usize) -> Option<usize> {
    let (mut latest, is_shared) = (LATEST.lock(), IS_SHARED.load(Relaxed));
    let recent = latest.as_mut().filter(|reading| reading.covers(bytes));
    // Only a new reading can refuse, since memory may have been freed.
    recent.and_then(|reading| reading.take(used, bytes, is_shared)).or_else(|| {
        let reading = Reading::new(HOST.limit().unwrap_or(usize::MAX), HOST.spare());
        latest.insert(reading).take(used, bytes, is_shared)
    })
}

/// Says that a call which took `bytes` has freed them, which saves the next one a reading.
#[cfg(all(feature = "wasm", target_os = "linux"))]
pub(crate) fn give_back_memory(bytes: usize) {
    if let Some(reading) = &mut *LATEST.lock() {
        reading.left = reading.spare.min(reading.left.saturating_add(bytes));
    }
}

/// Whether a call that has `used` so much is itself why memory has run out, so that waiting would not help.
pub(crate) fn is_most_of(used: usize, limit: usize) -> bool {
    used + reserve(limit) >= limit / 2
}

/// What calls must leave free, for the worker and for what they take between two checks.
fn reserve(limit: usize) -> usize {
    (limit / 16).clamp(32 << 20, 512 << 20)
}

impl Reading {
    fn new(limit: usize, spare: usize) -> Self {
        Self { when: Instant::now(), limit, spare, left: spare }
    }

    /// Only half is given out before the next reading, since calls are not all that takes memory.
    fn covers(&self, bytes: usize) -> bool {
        self.left.saturating_sub(bytes) > self.spare / 2 && self.when.elapsed() < MAX_AGE
    }

    fn take(&mut self, used: usize, bytes: usize, is_shared: bool) -> Option<usize> {
        let for_others = if is_shared && used > SMALL { MAX_KEPT.min(self.limit / 8) } else { 0 };
        let spare = self.left.checked_sub(bytes)?.checked_sub(for_others)?;
        self.left -= bytes;
        Some(spare)
    }
}

impl Host {
    fn at(root: &Path) -> Self {
        Self { meminfo: root.join("proc/meminfo"), cgroups: Cgroup::with(root, "memory") }
    }

    /// The machine's memory, and how much of that and of its swap space is available.
    fn machine(&self) -> Option<(usize, usize)> {
        let text = fs::read_to_string(&self.meminfo).ok()?;
        let bytes = |name| field(&text, name).map(|kibibytes| kibibytes << 10);
        Some((bytes("MemTotal:")?, bytes("MemAvailable:")? + bytes("SwapFree:").unwrap_or(0)))
    }

    fn limit(&self) -> Option<usize> {
        let total = self.machine().map(|(total, _)| total);
        self.cgroups.iter().filter_map(Cgroup::limit).chain(total).min()
    }

    /// What calls may still take. Limits are read each time, since a container can be resized.
    fn spare(&self) -> usize {
        let (total, available) = self.machine().unwrap_or((usize::MAX, usize::MAX));
        let cgroups = self.cgroups.iter().filter_map(|cgroup| {
            let limit = cgroup.limit().filter(|&limit| limit < total)?;
            Some(limit.saturating_sub(cgroup.used() + reserve(limit)))
        });
        cgroups.fold(available.saturating_sub(reserve(total)), usize::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const V2: &str =
        "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate";

    /// The limit and the spare memory, in MiB, of a machine of 8 GiB with 6 GiB available and these files.
    fn read(groups: &str, mounts: &str, files: &[(&str, &str)]) -> (usize, usize) {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write(
            "proc/meminfo".into(),
            "MemTotal: 8388608 kB\nMemAvailable: 6291456 kB\nSwapFree: 0 kB",
        );
        write("proc/self/cgroup".into(), groups);
        write("proc/self/mountinfo".into(), mounts);
        files.iter().for_each(|(path, text)| write(format!("sys/fs/cgroup/{path}"), text));
        let host = Host::at(root.path());
        (host.limit().unwrap() / MIB, host.spare() / MIB)
    }

    #[test]
    fn among_tenants_a_large_call_leaves_room_for_small_ones() {
        const STEP: usize = 8 * MIB;
        for (is_shared, small_steps) in [(false, 0), (true, 16)] {
            let mut reading = Reading::new(1024 * MIB, 800 * MIB);
            let mut grow =
                || (0..).take_while(|n| reading.take(n * STEP, STEP, is_shared).is_some()).count();
            assert_eq!((grow(), grow()), (100 - small_steps, small_steps));
        }
    }

    #[test]
    fn without_a_limit_the_machine_s_memory_counts() {
        assert_eq!(read("", "", &[]), (8192, 6144 - 512));
        assert_eq!(read("0::/a", V2, &[("a/memory.max", "max")]), (8192, 6144 - 512));
    }

    #[test]
    fn the_least_limit_and_the_least_room_of_nested_cgroups_count() {
        let files = [
            ("slice/unit/memory.max", "max"),
            ("slice/unit/memory.high", "536870912"),
            ("slice/unit/memory.current", "104857600"),
            // A neighbour has used most of the parent's, but 100 MiB of that is cache.
            ("slice/memory.max", "1073741824"),
            ("slice/memory.current", "943718400"),
            ("slice/memory.stat", "anon 1\nfile 9\ninactive_file 52428800\nactive_file 52428800"),
        ];
        assert_eq!(read("0::/slice/unit", V2, &files), (512, 1024 - 800 - 64));
    }

    #[test]
    fn a_container_finds_its_limit_at_the_top_of_what_it_is_shown() {
        assert_eq!(read("0::/", V2, &[("memory.max", "268435456")]), (256, 256 - 32));

        let groups = "5:cpu,cpuacct:/pod\\x2d1/box\n4:memory:/pod\\x2d1/box\n0::/";
        let mounts = [
            "40 30 0:31 /pod\\134x2d1/box /sys/fs/cgroup/memory ro master:1 - cgroup cgroup rw,memory",
            "41 30 0:32 /pod\\134x2d1/box /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct",
            "42 30 0:33 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw",
        ];
        let files = [
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/memory.usage_in_bytes", "104857600"),
            (
                "memory/memory.stat",
                "hierarchical_memory_limit 536870912\ntotal_inactive_file 10485760",
            ),
        ];
        assert_eq!(read(groups, &mounts.join("\n"), &files), (512, 512 - 90 - 32));
    }
}
