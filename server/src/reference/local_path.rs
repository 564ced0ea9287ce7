//! Reads a `local_path`, without touching anything outside `--local-path-root`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};

use dandelion_data::units::Size;
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error};
use rustix::fs::{Mode, OFlags, openat};

use crate::charge::Charge;
use crate::error::invalid;
use crate::options::Options;

/// These two are the kernel's own limits.
const MAX_PATH: usize = 4096;
const MAX_LINKS: usize = 40;

pub(super) fn read(path: &str, options: &Options, charge: &mut Charge) -> Result<Vec<u8>, Error> {
    let Some(root) = &options.local_path_root else {
        return Err(invalid(
            "`local_path` is off; send the file in `binary`, or start the worker with \
             --local-path-root DIR and use the default tenant's token",
        ));
    };
    let refusal = |error: io::Error| {
        invalid(format!(
            "cannot read the `local_path` `{}` ({error}); name a file beneath --local-path-root",
            tamed(path)
        ))
    };
    let (file, size) = open(root, path).map_err(refusal)?;
    if size.bytes() > options.max_body {
        let limit = Size::of(options.max_body);
        let detail = format!("the file in `local_path` is over {limit}; raise --max-body");
        return Err(Error::new(Code::TooLarge, detail));
    }
    charge.grow(size.bytes())?;
    let mut bytes = Vec::with_capacity(size.bytes());
    file.take(size.0).read_to_end(&mut bytes).map_err(refusal)?;
    Ok(bytes)
}

fn open(named_root: &Path, path: &str) -> io::Result<(File, Size)> {
    if path.len() > MAX_PATH {
        return Err(io::Error::other("it is too long"));
    }
    let root = named_root.canonicalize()?;
    let path = resolve(&root, &path::absolute(named_root)?, path.as_ref())?;
    let inside = path.strip_prefix(&root).map_err(|_| io::Error::other("it leads outside"))?;
    let size = |metadata: fs::Metadata| {
        let size = metadata.is_file().then_some(Size(metadata.len()));
        size.ok_or_else(|| io::Error::other("it is not a regular file"))
    };
    // Opening a device can have effects.
    size(path.symlink_metadata()?)?;
    // One component at a time, so that a link or a pipe that has appeared since is harmless.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = inside.iter().try_fold(File::open(&root)?, |folder, name| {
        openat(folder, name, flags, Mode::empty()).map(File::from)
    })?;
    let size = size(file.metadata()?)?;
    Ok((file, size))
}

/// Follows the symbolic links beneath `root`, which is also known as `alias`. Outside it, paths are
/// resolved as text alone.
fn resolve(root: &Path, alias: &Path, path: &Path) -> io::Result<PathBuf> {
    let steps = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut here, mut ahead, mut links) = (root.to_owned(), steps(path), 0);
    while let Some(step) = ahead.pop() {
        if step == ".." {
            here.pop();
        } else if step != "." {
            here.push(step);
        }
        if here == alias {
            root.clone_into(&mut here);
        } else if here.starts_with(root) && here.symlink_metadata()?.is_symlink() {
            links += 1;
            if links > MAX_LINKS {
                return Err(io::Error::other("it has too many links"));
            }
            ahead.extend(steps(&here.read_link()?));
            here.pop();
        }
    }
    Ok(here)
}
