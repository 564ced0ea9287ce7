//! Seeded operations, which must give the same answers as they do in a temporary folder on Linux.

use std::os::fd::OwnedFd;

use dandelion_test_support::{Rng, rounds};
use dandelion_vfs::flags::*;
use dandelion_vfs::{Errno, Error, NodeId, OpenFile, Rename, Vfs, Whence};
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags, SeekFrom};
use rustix::io;

use crate::support::{Mock, ROOT, empty, next_entry};

/// The same folder and open files in both.
struct Pair {
    vfs: Vfs<Mock>,
    ours: NodeId,
    theirs: OwnedFd,
    files: Vec<(OpenFile, OwnedFd)>,
    random: Rng,
}

/// Checks that both succeed, or that both give the same error.
#[track_caller]
fn both<A, B>(what: &str, ours: Result<A, Error>, theirs: io::Result<B>) -> Option<(A, B)> {
    let errno = |error: &Error| match error {
        Error::Errno(errno) => io::Errno::from_raw_os_error(errno.0.into()),
        Error::End(_) => io::Errno::CANCELED,
    };
    assert_eq!(ours.as_ref().err().map(errno), theirs.as_ref().err().copied(), "{what}");
    ours.ok().zip(theirs.ok())
}

#[track_caller]
fn same<T: PartialEq + std::fmt::Debug>(what: &str, ours: Result<T, Error>, theirs: io::Result<T>) {
    let (ours, theirs) = both(what, ours, theirs).unzip();
    assert_eq!(ours, theirs, "{what}");
}

impl Pair {
    /// With one `..` at most, and none in a link, no path leaves the temporary folder.
    fn path(&mut self, may_ascend: bool) -> String {
        let count = [1, 1, 1, 2, 2, 3][self.random.usize(..6)];
        let mut name = || ["a", "b", "c", "a", "b", "c", "d", "."][self.random.usize(..8)];
        let mut names: Vec<_> = (0..count).map(|_| name()).collect();
        if may_ascend && self.random.usize(..12) == 0 {
            names[self.random.usize(..count)] = "..";
        }
        names.join("/") + if self.random.usize(..10) == 0 { "/" } else { "" }
    }

    fn use_path(&mut self, seed: u64) {
        let (path, other, target) = (self.path(true), self.path(true), self.path(false));
        let Self { vfs, ours, theirs, files, random } = self;
        let (at, fd, bytes) = (*ours, &*theirs, path.as_bytes());
        let (operation, follows, pick) = (random.usize(..14), random.bool(), random.usize(..3));
        let what = &format!("seed {seed}: {operation} {path} {other} {follows} {pick}");
        match operation {
            0 | 1 => {
                let made = vfs.make_folder(at, bytes, 0o755).map(drop);
                same(what, made, fs::mkdirat(fd, &path, Mode::from(0o755)));
            }
            2 => same(what, vfs.unlink(at, bytes), fs::unlinkat(fd, &path, AtFlags::empty())),
            3 => {
                let removed = vfs.remove_folder(at, bytes);
                same(what, removed, fs::unlinkat(fd, &path, AtFlags::REMOVEDIR));
            }
            4 => {
                let made = vfs.symlink(target.as_bytes(), at, bytes).map(drop);
                same(what, made, fs::symlinkat(&target, fd, &path));
            }
            5 => {
                let found = vfs.lookup(at, bytes, follows);
                let linked = found.and_then(|node| vfs.link(node, at, other.as_bytes()));
                let flags = if follows { AtFlags::SYMLINK_FOLLOW } else { AtFlags::empty() };
                same(what, linked, fs::linkat(fd, &path, fd, &other, flags));
            }
            6 | 7 => {
                let how = [Rename::Replace, Rename::NoReplace, Rename::Exchange][pick];
                let flags = [RenameFlags::empty(), RenameFlags::NOREPLACE, RenameFlags::EXCHANGE];
                let renamed = vfs.rename((at, bytes), (at, other.as_bytes()), how);
                let real = fs::renameat_with(fd, &path, fd, &other, flags[pick]);
                // Kernels differ about which comes first: a slash after a file, or a move into itself.
                let is_nested = matches!(real, Err(io::Errno::INVAL | io::Errno::NOTEMPTY));
                let has_slash = path.ends_with('/') || other.ends_with('/');
                if !(is_nested && has_slash && renamed == Err(Errno::ENOTDIR.into())) {
                    same(what, renamed, real);
                }
            }
            8 => {
                let found = vfs.lookup(at, bytes, follows);
                let flags = if follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
                if let Some((node, stat)) = both(what, found, fs::statat(fd, &path, flags)) {
                    compare_status(what, vfs, node, &stat);
                }
            }
            9 => {
                let target =
                    vfs.lookup(at, bytes, false).and_then(|it| Ok(vfs.read_link(it)?.into()));
                same(what, target, fs::readlinkat(fd, &path, []).map(|it| it.into_bytes()));
            }
            // Root would pass every check.
            10 if seed.is_multiple_of(2) && !rustix::process::geteuid().is_root() => {
                let mode = random.u32(..8) << 6;
                // The folder above must stay as it is, so that the test can clean up.
                let found = vfs.lookup(at, target.as_bytes(), true);
                if found != Ok(at) {
                    let changed = found.and_then(|node| vfs.set_permissions(node, mode));
                    same(what, changed, fs::chmodat(fd, &target, mode.into(), AtFlags::empty()));
                }
            }
            _ => {
                let rare = [O_EXCL, O_TRUNC, O_APPEND, O_NOFOLLOW, O_PATH];
                let rare = rare.into_iter().filter(|_| random.usize(..6) == 0).sum::<u32>();
                // Kernels differ about `O_CREAT` with `O_DIRECTORY`.
                let kind = [0, 0, O_CREAT, O_CREAT, O_DIRECTORY][random.usize(..5)];
                let flags = [O_RDONLY, O_WRONLY, O_RDWR][pick] | kind | rare;
                let real = fs::openat(fd, &path, OFlags::from_bits_retain(flags), 0o644.into());
                files.extend(both(
                    &format!("{what} {flags:o}"),
                    vfs.open(at, bytes, flags, 0o644),
                    real,
                ));
                if files.len() > 6 {
                    vfs.close(files.remove(0).0);
                }
            }
        }
    }

    fn use_file(&mut self, seed: u64) {
        let Self { vfs, files, random, .. } = self;
        let index = random.usize(..files.len().max(1));
        let Some((file, fd)) = files.get_mut(index) else { return };
        let (operation, at, len) = (random.usize(..8), random.u64(..100), random.usize(1..40));
        let what = &format!("seed {seed}: {operation} at {at} of {file:?}");
        let data: Vec<_> = (0..len).map(|_| random.u8(..)).collect();
        let (mut ours, mut theirs) = (vec![0; len], vec![0; len]);
        let is_folder = vfs.mode(file.node).unwrap() & S_IFMT == S_IFDIR;
        match operation {
            0 => same(what, vfs.read(file, &mut ours), io::read(fd, &mut theirs[..])),
            1 => same(what, vfs.read_at(file, at, &mut ours), io::pread(fd, &mut theirs[..], at)),
            2 => same(what, vfs.write(file, &data), io::write(fd, &data)),
            3 => same(what, vfs.write_at(file, at, &data), io::pwrite(fd, &data, at)),
            4 => same(what, vfs.truncate(file, at), fs::ftruncate(fd, at)),
            5 => compare_status(what, vfs, file.node, &fs::fstat(fd).unwrap()),
            _ if !is_folder => {
                let offset = random.i64(-30..30);
                let ways = [
                    (Whence::Current, SeekFrom::Current(offset)),
                    (Whence::End, SeekFrom::End(offset)),
                ];
                let (whence, from) = ways[random.usize(..2)];
                same(what, vfs.seek(file, offset, whence), fs::seek(fd, from));
            }
            _ if file.is_readable() => {
                let (mut file, listing) = (*file, fs::Dir::new(io::dup(&*fd).unwrap()).unwrap());
                let name = |entry: fs::DirEntry| entry.file_name().to_str().unwrap().to_owned();
                let mut real: Vec<_> = listing.map_while(Result::ok).map(name).collect();
                let mut names: Vec<_> =
                    std::iter::from_fn(|| Some(next_entry(vfs, &mut file)?.0)).collect();
                fs::seek(fd, SeekFrom::Start(0)).unwrap();
                real.sort();
                names.sort();
                assert_eq!(names, real, "{what}");
            }
            _ => {}
        }
        assert_eq!(ours, theirs, "{what}");
    }
}

/// File systems differ about the size and links of a folder, and the umask is the user's.
fn compare_status(what: &str, vfs: &mut Vfs<Mock>, node: NodeId, real: &fs::Stat) {
    let stat = vfs.stat(node).unwrap();
    assert_eq!(stat.mode & !0o077, real.st_mode & !0o077, "{what}");
    if stat.mode & S_IFMT != S_IFDIR {
        let ours = (u128::from(stat.links), stat.size);
        assert_eq!(ours, (real.st_nlink.into(), real.st_size.cast_unsigned()), "{what}");
    }
}

/// Removes everything in `folder`, whatever its permissions.
fn clear(vfs: &mut Vfs<Mock>, folder: NodeId, real: &std::path::Path) {
    vfs.set_permissions(folder, 0o700).unwrap();
    fs::chmod(real, 0o700.into()).unwrap();
    for entry in std::fs::read_dir(real).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_encoded_bytes();
        if entry.file_type().unwrap().is_dir() {
            let inner = vfs.lookup(folder, &name, false).unwrap();
            clear(vfs, inner, &entry.path());
            vfs.remove_folder(folder, &name).unwrap();
        } else {
            vfs.unlink(folder, &name).unwrap();
        }
    }
}

#[test]
fn fuzz_random_operations_answer_as_on_linux_and_leak_no_memory() {
    for (round, seed) in rounds(300).zip(0..) {
        let (mut vfs, top) = (empty(), tempfile::tempdir().unwrap());
        let our_top = vfs.make_folder(ROOT, b"/tmp/top", 0o755).unwrap();
        let used = vfs.host.used;
        let ours = vfs.make_folder(our_top, b"start", 0o755).unwrap();
        std::fs::create_dir(top.path().join("start")).unwrap();
        let theirs = fs::open(top.path().join("start"), OFlags::DIRECTORY, Mode::empty()).unwrap();
        let mut pair = Pair { vfs, ours, theirs, files: Vec::new(), random: round.clone() };
        for _ in 0..300 {
            pair.use_path(seed);
            pair.use_file(seed);
        }
        pair.files.drain(..).for_each(|(file, _)| pair.vfs.close(file));
        clear(&mut pair.vfs, our_top, top.path());
        assert_eq!(pair.vfs.host.used, used, "seed {seed}");
        assert_eq!(pair.vfs.stat(our_top).unwrap().links, 2, "seed {seed}");
    }
}
