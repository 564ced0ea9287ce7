//! The parts of `/proc`, `/sys` and `/etc` that runtimes read. They describe a machine with one processor, and with the
//! call's memory.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Write;

use dandelion_abi::layout::{EXECUTE, READ, WRITE};
use dandelion_abi::program::MAY_WAIT;
use dandelion_vfs::flags::S_IFREG;
use dandelion_vfs::{NodeId, Provided};

use super::Object;
use crate::kernel::Kernel;
use crate::kernel::process::{HOST_NAME, RELEASE, USER_ID};
use crate::platform::{self, manifest, page_size};
use crate::{heap, user};

/// A layer of the function's may have its own.
const FIXED: [(&str, &str); 20] = [
    (
        "/etc/passwd",
        "root:x:0:0:root:/root:/usr/sbin/nologin\nfunction:x:1000:1000::/tmp:/usr/sbin/nologin\n",
    ),
    ("/etc/group", "root:x:0:\nfunction:x:1000:\n"),
    ("/etc/hosts", "127.0.0.1 localhost dandelion\n::1 localhost\n"),
    ("/etc/hostname", "dandelion\n"),
    (
        "/etc/nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n",
    ),
    ("/etc/resolv.conf", "nameserver 127.0.0.53\n"),
    ("/proc/loadavg", "0.00 0.00 0.00 1/1 2\n"),
    ("/proc/uptime", "1.00 0.00\n"),
    (
        "/proc/stat",
        "cpu  0 0 0 0 0 0 0 0 0 0\ncpu0 0 0 0 0 0 0 0 0 0 0\nintr 0\nctxt 0\nbtime 946684799\n",
    ),
    ("/proc/filesystems", "nodev\ttmpfs\n"),
    ("/proc/mounts", "tmpfs / tmpfs rw 0 0\n"),
    ("/proc/self/mounts", "tmpfs / tmpfs rw 0 0\n"),
    ("/proc/self/mountinfo", "1 1 0:1 / / rw - tmpfs tmpfs rw\n"),
    ("/proc/self/cgroup", "0::/\n"),
    // Allocators then pass `MAP_NORESERVE`, which makes their reservations free.
    ("/proc/sys/vm/overcommit_memory", "0\n"),
    ("/proc/sys/vm/max_map_count", "65530\n"),
    ("/sys/devices/system/cpu/online", "0\n"),
    ("/sys/devices/system/cpu/possible", "0\n"),
    ("/sys/devices/system/cpu/present", "0\n"),
    ("/sys/devices/system/cpu/cpu0/online", "1\n"),
];

type Generator = fn(&mut Kernel) -> Vec<u8>;

/// The files that are written when they are opened. A tag is an index here.
const GENERATED: [(&str, Generator); 11] = [
    ("/proc/self/maps", Kernel::maps),
    ("/proc/self/stat", Kernel::stat_line),
    ("/proc/self/statm", |_| format!("{0} {0} 0 0 0 {0} 0\n", used() / page_size()).into()),
    ("/proc/self/status", Kernel::status_lines),
    ("/proc/self/comm", |kernel| format!("{}\n", kernel.name()).into()),
    ("/proc/self/cmdline", |_| strings(0, manifest().argument_count)),
    ("/proc/self/environ", |_| strings(manifest().argument_count, manifest().variable_count)),
    ("/proc/self/auxv", |kernel| {
        user::bytes(kernel.process.auxiliary.start, kernel.process.auxiliary.len())
            .unwrap_or_default()
            .into()
    }),
    ("/proc/meminfo", |_| meminfo()),
    ("/proc/cpuinfo", |_| {
        "processor\t: 0\nmodel name\t: function\ncpu MHz\t\t: 1000.000\nphysical id\t: 0\ncore id\t\t: 0\ncpu cores\t: 1\n\n".into()
    }),
    ("/proc/version", |_| format!("Linux version {RELEASE} ({HOST_NAME})\n").into()),
];

/// Where the libraries of each distribution look for trusted roots. A function with `calls` finds its own there.
const ROOTS: [&str; 5] = [
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs/ca-certificates.crt",
    "/usr/lib/ssl/cert.pem",
];

fn used() -> usize {
    manifest().room - heap::spare()
}

fn strings(skipped: usize, count: usize) -> Vec<u8> {
    let strings = platform::strings()
        .skip(manifest().input_count + manifest().output_count + skipped)
        .take(count);
    strings.flat_map(|text| text.iter().chain(&[0])).copied().collect()
}

fn meminfo() -> Vec<u8> {
    let (all, free) = (manifest().room >> 10, heap::spare() >> 10);
    let rest = "Buffers: 0 kB\nCached: 0 kB\nActive: 0 kB\nInactive: 0 kB\nShmem: 0 kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n";
    format!("MemTotal: {all} kB\nMemFree: {free} kB\nMemAvailable: {free} kB\n{rest}").into()
}

impl Kernel {
    /// Comes before the first use of a path.
    #[inline]
    pub fn prepare_tree(&mut self) {
        if !self.files.has_procfs {
            self.files.has_procfs = true;
            self.provide_all();
        }
    }

    /// A layer may have a file where one of these needs a folder, so failures are passed over.
    #[cold]
    fn provide_all(&mut self) {
        let folders = ["/proc", "/sys", "/proc/self/fd", "/proc/self/task"]
            .map(|path| (path, Provided::Folder));
        let links =
            [("/dev/fd", "/proc/self/fd"), ("/proc/thread-self", "self"), ("/proc/self/root", "/")];
        let links = links.map(|(path, target)| (path, Provided::Link(target.as_bytes())));
        let fixed = FIXED.map(|(path, text)| (path, Provided::File(text.as_bytes())));
        let generated = (0..)
            .zip(GENERATED.map(|(path, _)| path).into_iter().chain(ROOTS))
            .take(if platform::has_flag(MAY_WAIT) { usize::MAX } else { GENERATED.len() })
            .map(|(tag, path)| (path, Provided::Special { tag, mode: S_IFREG | 0o444 }));
        for (path, what) in folders.into_iter().chain(links).chain(fixed).chain(generated) {
            let _ = self.vfs.provide(path.as_bytes(), what);
        }
    }

    fn set_link(&mut self, path: &[u8], target: &[u8]) {
        let _ = self.vfs.withdraw(path);
        let _ = self.vfs.provide(path, Provided::Link(target));
    }

    /// Brings the links up to date that `path`, which is in `/proc/self` or `/dev/fd`, may lead through.
    pub(super) fn refresh_procfs(&mut self, path: &[u8]) {
        if path.starts_with(b"/proc/self/exe") {
            if let Some(binary) =
                dandelion_vfs::binary_path(&self.vfs.host).map(|it| [b"/", it].concat())
            {
                self.set_link(b"/proc/self/exe", &binary);
            }
        } else if path.starts_with(b"/proc/self/cwd") {
            let folder = self.vfs.path_of(self.vfs.working_folder()).unwrap_or_default();
            self.set_link(b"/proc/self/cwd", &folder);
        } else if path.starts_with(b"/proc/self/fd") || path.starts_with(b"/dev/fd") {
            self.refresh_descriptors();
        }
    }

    fn refresh_descriptors(&mut self) {
        let mut stale = Vec::new();
        if let Ok(mut folder) = self.vfs.open(NodeId::ROOT, b"/proc/self/fd", 0, 0) {
            let _ = self.vfs.list(&mut folder, |entry| {
                stale.push([b"/proc/self/fd/", entry.name].concat());
                true
            });
            self.vfs.close(folder);
        }
        stale.iter().skip(2).for_each(|path| _ = self.vfs.withdraw(path));
        for (number, id) in
            Vec::from_iter(self.files.descriptors.iter().map(|(number, &id)| (number, id)))
        {
            let description = &self.files.descriptions[id];
            let target = match description.object {
                Object::File(file) | Object::Generated(file, _) => {
                    self.vfs.path_of(file.node).unwrap_or(b"(deleted)".into())
                }
                ref object if let Some(fifo) = self.files.fifo_of(object) => {
                    self.vfs.path_of(fifo.node).unwrap_or(b"(deleted)".into())
                }
                Object::Stream(stream) => format!(
                    "{}:[{}]",
                    if stream.socket_type.is_some() { "socket" } else { "pipe" },
                    description.serial
                )
                .into(),
                Object::Socket(_) => format!("socket:[{}]", description.serial).into(),
                _ => b"anon_inode:[event]".into(),
            };
            self.set_link(format!("/proc/self/fd/{number}").as_bytes(), &target);
        }
    }

    pub(super) fn generate(&mut self, tag: u32) -> Vec<u8> {
        GENERATED.get(tag as usize).map_or(Self::trusted_roots as Generator, |it| it.1)(self)
    }

    fn name(&mut self) -> String {
        self.tasks
            .name()
            .iter()
            .take_while(|&&byte| byte != 0)
            .map(|&byte| char::from(byte))
            .collect()
    }

    fn maps(&mut self) -> Vec<u8> {
        let mut all = Vec::from_iter(
            self.space().mappings().iter().map(|it| (it.start, it.end, it.flags, "")),
        );
        all.push((manifest().stack_start, manifest().stack_end, READ | WRITE, "[stack]"));
        all.sort_unstable_by_key(|it| it.0);
        let mut text = String::new();
        for (start, end, flags, name) in all {
            let [r, w, x] = [(READ, 'r'), (WRITE, 'w'), (EXECUTE, 'x')]
                .map(|(right, letter)| if flags & right != 0 { letter } else { '-' });
            let _ = writeln!(text, "{start:08x}-{end:08x} {r}{w}{x}p 00000000 00:00 0 {name}");
        }
        text.into()
    }

    fn stat_line(&mut self) -> Vec<u8> {
        let (id, name, threads, used) =
            (self.world().process_id(), self.name(), self.tasks.thread_count(), used());
        let (pages, rest) = (used / page_size(), " 0".repeat(28));
        format!("{id} ({name}) R 1 {id} {id} 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 0 {used} {pages}{rest}\n").into()
    }

    fn status_lines(&mut self) -> Vec<u8> {
        let (id, name, threads, used) =
            (self.world().process_id(), self.name(), self.tasks.thread_count(), used() >> 10);
        let ids = format!("\t{USER_ID}").repeat(4);
        let memory = ["VmPeak", "VmSize", "VmHWM", "VmRSS"]
            .map(|field| format!("{field}:\t{used} kB\n"))
            .concat();
        format!("Name:\t{name}\nState:\tR (running)\nTgid:\t{id}\nPid:\t{id}\nPPid:\t1\nUid:{ids}\nGid:{ids}\n{memory}Threads:\t{threads}\nCpus_allowed_list:\t0\n").into()
    }
}
