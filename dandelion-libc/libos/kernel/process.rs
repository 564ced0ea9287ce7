//! What a lone process can ask about itself and its machine.

use core::ops::Range;

use dandelion_abi::program::{DETERMINISTIC, FIXED_HASH_KEYS};
use dandelion_vfs::random::split_mix;

use crate::errno::{EACCES, EINVAL, EPERM, Result, require};
use crate::kernel::Kernel;
use crate::kernel::files::descriptor_limits;
use crate::platform::{has_flag, manifest};
use crate::{arch, heap, user};

pub const USER_ID: usize = 1000;
pub const HOST_NAME: &str = "dandelion";
pub const RELEASE: &str = "6.1.0";

const STACK: usize = 3;
const DESCRIPTORS: usize = 7;
const INFINITE: usize = usize::MAX;

pub struct Process {
    /// The soft and the hard limit of each resource, once one has been set.
    limits: Option<alloc::boxed::Box<[[usize; 2]; 16]>>,
    niceness: i32,
    libc: LibcStart,
    pub has_fixed_hash_keys: bool,
    /// The start of the code of a shared C library, which its variables follow.
    pub libc_code: usize,
    /// Where the auxiliary vector is.
    pub auxiliary: Range<usize>,
    /// Where the bytes of `AT_RANDOM` are.
    pub random_address: usize,
    pub has_go_runtime: bool,
    /// Whether the program is jq, and has yet to draw the key of its hash tables.
    awaits_jq_key: bool,
}

#[derive(PartialEq, Eq)]
enum LibcStart {
    NotBegun,
    UnderWay,
    Over,
}

impl Process {
    pub const fn new() -> Self {
        Self {
            limits: None,
            niceness: 0,
            libc: LibcStart::NotBegun,
            has_fixed_hash_keys: false,
            libc_code: 0,
            auxiliary: 0..0,
            random_address: 0,
            has_go_runtime: false,
            awaits_jq_key: false,
        }
    }

    /// Static glibc calls `set_robust_list` early in its start, and `mprotect` at the end.
    pub fn note_libc_start(&mut self, has_begun: bool) {
        match (&self.libc, has_begun) {
            (LibcStart::NotBegun, true) => self.libc = LibcStart::UnderWay,
            (LibcStart::UnderWay, false) => self.libc = LibcStart::Over,
            _ => {}
        }
    }

    /// Whether a request for random bytes is for a key that only hardens a runtime, and may be the same in every call.
    fn takes_a_constant(&self, address: usize, len: usize, flags: usize) -> bool {
        const NON_BLOCKING: usize = 1;
        const INSECURE: usize = 4;
        // glibc's `malloc` draws its key when it is first used, which is too early for a snapshot.
        if (flags, len) == (NON_BLOCKING, 8) {
            let is_in_libc = self.libc_code != 0 && address.wrapping_sub(self.libc_code) < 4 << 20;
            return self.libc == LibcStart::UnderWay || is_in_libc || has_flag(DETERMINISTIC);
        }
        // Rust's hash maps.
        flags & INSECURE != 0
            && (self.has_fixed_hash_keys || has_flag(DETERMINISTIC | FIXED_HASH_KEYS))
    }

    fn limits(&self) -> [[usize; 2]; 16] {
        let mut limits = [[INFINITE; 2]; 16];
        (limits[STACK], limits[DESCRIPTORS]) =
            ([manifest().stack_end - manifest().stack_start; 2], descriptor_limits());
        self.limits.as_deref().copied().unwrap_or(limits)
    }
}

impl Kernel {
    pub fn getrandom(&mut self, address: usize, len: usize, flags: usize) -> Result {
        let (flags, buffer) = (flags as u32 as usize, user::bytes_mut(address, len)?);
        require(flags <= 7, EINVAL)?;
        if self.process.takes_a_constant(address, len, flags) {
            split_mix(&mut 1, buffer);
            self.process.note_libc_start(false);
            self.process.libc_code *= usize::from(len != 8);
        } else if core::mem::take(&mut self.process.awaits_jq_key) && len == 4 {
            self.world().hash_keys(buffer);
        } else if len > 0 {
            self.world().random_bytes(buffer);
        }
        Ok(len)
    }

    /// jq draws a key for its hash tables before it compiles its filter, which takes most of its time. No output depends
    /// on the key, so that need not end start-up.
    pub fn note_library(&mut self, name: &[u8]) {
        self.process.awaits_jq_key |= name.starts_with(b"libjq.so")
            && dandelion_vfs::binary_path(&self.vfs.host)
                .is_some_and(|path| path.ends_with(b"/jq"));
    }

    pub fn prlimit(&mut self, resource: usize, new: usize, old: usize) -> Result {
        /// Processor time, file size, data and address space. Nothing would enforce a limit on them.
        const UNENFORCED: [usize; 4] = [0, 1, 2, 9];
        let (resource, mut limits) = (resource as u32 as usize, self.process.limits());
        let previous = *limits.get(resource).ok_or(EINVAL)?;
        if let Some(given @ [soft, hard]) = user::read_optional::<[usize; 2]>(new)? {
            require(soft <= hard, EINVAL)?;
            require(
                hard <= previous[1] && (soft == INFINITE || !UNENFORCED.contains(&resource)),
                EPERM,
            )?;
            limits[resource] = given;
            self.files.descriptors.set_limit(limits[DESCRIPTORS][0]);
            self.process.limits = Some(limits.into());
        }
        user::write_optional(old, previous)
    }

    /// The `set…id` calls, which can only leave the ids as they are.
    pub fn keep_ids(&mut self, ids: &[usize]) -> Result {
        require(ids.iter().all(|&id| id as i32 == -1 || id as u32 == USER_ID as u32), EPERM)
            .map(|()| 0)
    }

    pub fn uname(&mut self, address: usize) -> Result {
        user::bytes_mut(address, 6 * 65)?.fill(0);
        let fields = ["Linux", HOST_NAME, RELEASE, "1", arch::MACHINE, "(none)"]
            .into_iter()
            .zip((address..).step_by(65));
        fields
            .map(|(text, address)| user::put(address, text.as_bytes()))
            .try_fold(0, |_, written| written.map(|_| 0))
    }

    pub fn sysinfo(&mut self, address: usize) -> Result {
        user::write(address, [1, 0, 0, 0, manifest().room, heap::spare(), 0, 0, 0, 0, 1, 0, 0, 1])
    }

    pub fn getrusage(&mut self, who: usize, address: usize) -> Result {
        require((-1..=1).contains(&(who as i32)), EINVAL)?;
        let mut usage = [0; 18];
        if who as i32 >= 0 {
            let time = self.cpu_time() / 1000;
            usage[..5].copy_from_slice(&[
                time / 1_000_000,
                time % 1_000_000,
                0,
                0,
                (manifest().room - heap::spare()) as u64 >> 10,
            ]);
        }
        user::write(address, usage)
    }

    pub fn priority(&mut self) -> Result {
        Ok((20 - self.process.niceness) as usize)
    }

    pub fn set_priority(&mut self, niceness: usize) -> Result {
        require(niceness as i32 >= self.process.niceness, EACCES)?;
        self.process.niceness = (niceness as i32).min(19);
        Ok(0)
    }

    pub fn affinity(&mut self, id: usize, len: usize, address: usize) -> Result {
        self.require_own(id)?;
        require(len as u32 >= 8, EINVAL)?;
        self.note_affinity_query(len)?;
        user::write(address, 1_u64).map(|_| 8)
    }

    pub fn set_affinity(&mut self, id: usize, len: usize, address: usize) -> Result {
        self.require_own(id)?;
        require(len as u32 > 0 && user::read::<u8>(address)? & 1 == 1, EINVAL).map(|()| 0)
    }

    pub fn prctl(&mut self, option: usize, argument: usize) -> Result {
        const SET_NAME: u32 = 15;
        const GET_NAME: u32 = 16;
        match option as u32 {
            SET_NAME => {
                let (given, name) = (user::string(argument)?, self.tasks.name());
                *name = core::array::from_fn(|index| {
                    given.get(index).copied().filter(|_| index < 15).unwrap_or(0)
                });
                Ok(0)
            }
            GET_NAME => user::write(argument, *self.tasks.name()),
            _ => Err(EINVAL),
        }
    }
}
