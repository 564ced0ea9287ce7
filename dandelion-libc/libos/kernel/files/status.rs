//! Shows and changes the status of files. There is one user, who is not root.

use dandelion_abi::PAGE;
use dandelion_vfs::clock::{SECOND, YEAR_2000};
use dandelion_vfs::flags::{S_IFIFO, S_IFSOCK};
use dandelion_vfs::{SetTime, Stat};

use super::Object;
use super::paths::{EMPTY_PATH, Found, NO_FOLLOW};
use super::pipes::Stream;
use crate::errno::{EBADF, EINVAL, EPERM, Result, require};
use crate::kernel::Kernel;
use crate::kernel::process::USER_ID;
use crate::platform::manifest;
use crate::{arch, heap, user};

/// The size in which programs are advised to read and write.
const BLOCK: u64 = 64 << 10;

const AT_FLAGS: usize = NO_FOLLOW | EMPTY_PATH | 0x6800;

/// The flags with which a null `path` stands for `descriptor` itself.
fn flags_for(descriptor: usize, path: usize, flags: usize) -> Result<usize> {
    require(path != 0 || descriptor as i32 >= 0, EBADF)?;
    Ok(if path == 0 { EMPTY_PATH } else { flags })
}

impl Kernel {
    /// The status, and the number of the device that holds the file.
    #[inline]
    fn status(&mut self, folder: usize, path: usize, flags: usize) -> Result<(Stat, u64)> {
        require(flags as u32 as usize & !AT_FLAGS == 0, EINVAL)?;
        match self.find(folder, path, flags_for(folder, path, flags)?)? {
            Found::Node(node) => Ok((self.vfs.stat(node)?, 1)),
            Found::Descriptor(descriptor) => {
                let description = self.files.get(descriptor)?;
                let (number, mode) = match &description.object {
                    Object::Socket(_) | Object::Stream(Stream { socket_type: Some(_), .. }) => {
                        (description.serial, S_IFSOCK | 0o777)
                    }
                    Object::Stream(stream) => (
                        1 << 32 | stream.incoming.or(stream.outgoing).unwrap_or(0) as u64,
                        S_IFIFO | 0o600,
                    ),
                    _ => (description.serial, 0o600),
                };
                let time = YEAR_2000 as i64;
                let stat = Stat {
                    number,
                    mode,
                    links: 1,
                    size: 0,
                    device: 0,
                    accessed: time,
                    modified: time,
                    changed: time,
                    shows_now: false,
                };
                Ok((stat, 2))
            }
        }
    }

    /// The seconds and nanoseconds of the times of access, modification and change.
    #[inline]
    fn times_of(&self, stat: &Stat) -> [[i64; 2]; 3] {
        [stat.accessed, stat.modified, stat.changed].map(|time| {
            let time = if stat.shows_now { self.vfs.host.file_time(time) } else { time };
            [time.div_euclid(SECOND as i64), time.rem_euclid(SECOND as i64)]
        })
    }

    pub fn stat(&mut self, folder: usize, path: usize, address: usize, flags: usize) -> Result {
        let (stat, device) = self.status(folder, path, flags)?;
        let fields = [
            device,
            stat.number,
            stat.mode.into(),
            stat.links.into(),
            USER_ID as u64,
            stat.device.into(),
        ];
        let [[a, b], [c, d], [e, f]] = self.times_of(&stat);
        arch::write_stat(
            address,
            fields,
            [stat.size, BLOCK, stat.size.next_multiple_of(PAGE as u64) / 512],
            [a, b, c, d, e, f],
        )
    }

    pub fn statx(&mut self, folder: usize, path: usize, flags: usize, address: usize) -> Result {
        const BASIC: u64 = 0x7FF;
        let (stat, device) = self.status(folder, path, flags)?;
        let (owner, special, [accessed, modified, changed]) =
            (USER_ID as u64, u64::from(stat.device), self.times_of(&stat));
        user::write(address, [0_u64; 32])?;
        let blocks = stat.size.next_multiple_of(PAGE as u64) / 512;
        let head = [
            BASIC | BLOCK << 32,
            0,
            u64::from(stat.links) | owner << 32,
            owner | u64::from(stat.mode) << 32,
            stat.number,
            stat.size,
            blocks,
        ];
        user::write(address, head)?;
        user::write(address + 64, [accessed, [0; 2], changed, modified])?;
        user::write(address + 128, [special >> 8 | (special & 0xFF) << 32, device << 32])
    }

    pub fn statfs(&mut self, folder: usize, path: usize, address: usize) -> Result {
        const TMPFS: usize = 0x0102_1994;
        self.find(folder, path, flags_for(folder, path, 0)?)?;
        let (all, free) = (manifest().room / PAGE, heap::spare() / PAGE);
        user::write(
            address,
            [
                TMPFS,
                PAGE,
                all,
                free,
                free,
                8 * all,
                8 * free,
                0,
                dandelion_vfs::MAX_NAME,
                PAGE,
                0x20,
                0,
                0,
                0,
                0,
            ],
        )
    }

    pub fn access(&mut self, folder: usize, path: usize, rights: usize, flags: usize) -> Result {
        require(rights as u32 <= 7, EINVAL)?;
        if let Found::Node(node) = self.find(folder, path, flags)? {
            self.vfs.access(node, rights as u32)?;
        }
        Ok(0)
    }

    pub fn chmod(&mut self, folder: usize, path: usize, mode: usize) -> Result {
        let node = self.find_node(folder, path, flags_for(folder, path, 0)?)?;
        Ok(self.vfs.set_permissions(node, mode as u32).map(|()| 0)?)
    }

    /// A file can be given only to the user and the group that it has.
    pub fn chown(
        &mut self,
        folder: usize,
        path: usize,
        owners: [usize; 2],
        flags: usize,
    ) -> Result {
        self.find(folder, path, flags_for(folder, path, flags)?)?;
        require(owners.iter().all(|&id| id as i32 == -1 || id as u32 == USER_ID as u32), EPERM)
            .map(|()| 0)
    }

    /// Sets the times of a file from two pairs of seconds and fractions, each of `unit` nanoseconds, or else to now.
    pub fn set_times(
        &mut self,
        folder: usize,
        path: usize,
        times: Option<[[i64; 2]; 2]>,
        unit: i64,
        flags: usize,
    ) -> Result {
        const NOW: i64 = (1 << 30) - 1;
        const OMIT: i64 = (1 << 30) - 2;
        let [accessed, modified] =
            times.unwrap_or([[0, NOW]; 2]).map(|[seconds, fraction]| match fraction {
                NOW => Ok(SetTime::Now),
                OMIT => Ok(SetTime::Keep),
                _ if !(0..SECOND as i64 / unit).contains(&fraction) => Err(EINVAL),
                _ => Ok(SetTime::To(
                    seconds.saturating_mul(SECOND as i64).saturating_add(fraction * unit),
                )),
            });
        let node = self.find_node(folder, path, flags_for(folder, path, flags)?)?;
        Ok(self.vfs.set_times(node, accessed?, modified?).map(|()| 0)?)
    }
}
