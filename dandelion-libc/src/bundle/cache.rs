//! Keeps layers and large binaries in `$XDG_CACHE_HOME/dandelion/layers`, so that each is written and hashed
//! once, and is then mapped from there.
//!
//! A blob is the file `HASH`. It is written under another name and never changed, so a process that has it open
//! is safe from replacement and eviction. `KEY.key` names the blob that some inputs gave, and its time is the
//! last use. Anything that is missing or does not match is made again, so no lock is needed. Without a usable
//! folder, blobs are kept in memory.

use std::collections::HashMap;
use std::env;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use blake3::Hash;
use dandelion_data::Blob;
use dandelion_data::archive::{Contents, Files};
use dandelion_data::limits::MAX_BLOB;
use dandelion_data::units::Size;
use rustix::process::geteuid;
use tempfile::NamedTempFile;

/// Anything up to this size is made sooner than it is looked up.
const MAX_UNCACHED: usize = 256 << 10;

/// A blob of up to this size is not synced, and is hashed at each use instead.
const MAX_REHASHED: u64 = 4 << 20;

/// The least recently used blobs are evicted beyond this size, and any that has not been used for this long.
const MAX_SIZE: u64 = 8 << 30;
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A file that no key names may be in the making for this long.
const ABANDONED: Duration = Duration::from_secs(60 * 60);

/// The archive that puts `files` in `folder`: `app` for `/app`, or nothing for `/`.
pub fn layer(files: &Files, folder: &str) -> io::Result<Blob> {
    if files.size() <= MAX_UNCACHED {
        return files.archive(folder);
    }
    let key = [b"layer 2", folder.as_bytes(), files.fingerprint().as_bytes()].concat();
    blob(&key, |mut to| files.write(folder, &mut to))
}

/// A copy of one file, which later changes to the file cannot reach.
pub fn file(contents: &Contents) -> io::Result<Blob> {
    match contents {
        _ if contents.size() > MAX_BLOB => {
            let why =
                format!("it is larger than {}; see that it is the right file", Size::of(MAX_BLOB));
            Err(io::Error::new(io::ErrorKind::FileTooLarge, why))
        }
        Contents::Disk(_, stamp) if contents.size() as u64 > MAX_REHASHED => {
            blob(&[b"file 1", &stamp.to_bytes()[..]].concat(), |mut to| contents.copy(&mut to))
        }
        _ => contents.read().map(Blob::from),
    }
}

/// The blob that `write` gives. It is called only if nothing is kept under `key`, which must cover its inputs.
pub fn blob(key: &[u8], write: impl Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<Blob> {
    let cached = folder().and_then(|folder| {
        let key = path_of(&folder, key, "key");
        find(&key).or_else(|| store(&folder, &key, &write).ok())
    });
    cached.map(Ok).unwrap_or_else(|| {
        let mut bytes = Vec::new();
        write(&mut bytes).map(|()| bytes.into())
    })
}

/// The same for a short text.
pub(super) fn text(key: &[u8], make: impl Fn() -> Option<String>) -> Option<String> {
    let Some(folder) = folder() else { return make() };
    let (path, checksum) =
        (path_of(&folder, key, "text"), |text: &str| blake3::hash(text.as_bytes()));
    let kept = fs::read_to_string(&path).unwrap_or_default();
    match kept.split_once('\n').filter(|(hash, text)| *hash == checksum(text).to_hex().as_str()) {
        Some((_, text)) => Some(text.into()),
        None => make().inspect(|text| drop(replace(&path, &format!("{}\n{text}", checksum(text))))),
    }
}

fn folder() -> Option<PathBuf> {
    let named = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = named("XDG_CACHE_HOME").or_else(|| Some(named("HOME")?.join(".cache")))?;
    let folder = base.join("dandelion/layers");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    // Whoever can write there decides what functions run.
    let is_own = |it: Metadata| it.uid() == geteuid().as_raw() && it.mode() & 0o022 == 0;
    folder.metadata().is_ok_and(is_own).then_some(folder)
}

fn path_of(folder: &Path, key: &[u8], ending: &str) -> PathBuf {
    folder.join(format!("{}.{ending}", blake3::hash(key)))
}

/// The text of a key: a blob's hash, and enough metadata to tell that its file is untouched.
fn describe(hash: Hash, file: &Metadata) -> String {
    format!("{hash} {} {} {}.{}", file.len(), file.ino(), file.mtime(), file.mtime_nsec())
}

fn named_by(key: &Path) -> Option<(Hash, String)> {
    let text = fs::read_to_string(key).ok()?;
    Some((Hash::from_hex(text.split(' ').next()?).ok()?, text))
}

fn find(key: &Path) -> Option<Blob> {
    let (hash, text) = named_by(key)?;
    let file = File::open(key.with_file_name(hash.to_string())).ok()?;
    let metadata = file.metadata().ok().filter(|it| describe(hash, it) == text)?;
    if metadata.len() <= MAX_REHASHED && hash_of(&file).ok()? != hash {
        return None;
    }
    let _ = File::open(key).and_then(|key| key.set_modified(SystemTime::now()));
    Some(Blob::of_file(file, hash, metadata.len().try_into().ok()?))
}

fn store(
    folder: &Path,
    key: &Path,
    write: &impl Fn(&mut dyn Write) -> io::Result<()>,
) -> io::Result<Blob> {
    evict(folder, MAX_SIZE);
    let temporary = NamedTempFile::new_in(folder)?;
    let hashing = Hashing(temporary.as_file(), blake3::Hasher::new());
    let mut writer = BufWriter::with_capacity(256 << 10, hashing);
    write(&mut writer)?;
    let hash = writer.into_inner()?.1.finalize();
    let path = folder.join(hash.to_string());
    // Other keys may name an equal blob, and would no longer match if it were replaced.
    let file = match File::open(&path).ok().filter(|it| hash_of(it).ok() == Some(hash)) {
        Some(equal) => equal,
        None => {
            let file = File::open(temporary.path())?;
            if file.metadata()?.len() > MAX_REHASHED {
                file.sync_all()?;
            }
            temporary.persist(path).map(|_| file)?
        }
    };
    let metadata = file.metadata()?;
    replace(key, &describe(hash, &metadata))?;
    Ok(Blob::of_file(file, hash, metadata.len().try_into().map_err(io::Error::other)?))
}

fn hash_of(file: &File) -> io::Result<Hash> {
    Ok(blake3::Hasher::new().update_reader(file)?.finalize())
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut temporary = NamedTempFile::new_in(path.with_file_name(""))?;
    temporary.write_all(text.as_bytes())?;
    Ok(temporary.persist(path).map(drop)?)
}

/// Removes what is old, and then the least recently used blobs until the rest take at most `limit`.
fn evict(folder: &Path, limit: u64) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> = (entries.filter_map(|entry| {
        let metadata = entry.metadata().ok()?;
        Some((
            metadata.modified().ok()?.elapsed().unwrap_or_default(),
            entry.path(),
            metadata.len(),
        ))
    }))
    .collect();
    files.sort();
    let mut unnamed: HashMap<_, _> =
        files.iter().map(|(age, path, size)| (path, (*age, *size))).collect();
    let (mut size, mut doomed) = (0, Vec::new());
    for (age, path, _) in files.iter().filter(|it| it.1.extension().is_some()) {
        let is_key = path.extension().is_some_and(|ending| ending == "key");
        let blob = is_key.then(|| named_by(path)).flatten().map(|it| folder.join(it.0.to_string()));
        unnamed.remove(path);
        let first_use = blob.and_then(|blob| Some((unnamed.remove(&blob)?.1, blob)));
        size += first_use.as_ref().map_or(0, |it| it.0);
        if *age > MAX_AGE || is_key && size > limit {
            doomed.extend([path.clone()].into_iter().chain(first_use.map(|it| it.1)));
        }
    }
    doomed.extend(
        unnamed.into_iter().filter(|(_, (age, _))| *age > ABANDONED).map(|it| it.0.clone()),
    );
    doomed.iter().for_each(|path| drop(fs::remove_file(path)));
}

/// Hashes what it writes.
struct Hashing<'a>(&'a File, blake3::Hasher);

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes).and_then(|()| self.1.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_is_found_until_it_is_changed_or_evicted() {
        let folder = tempfile::tempdir().unwrap();
        let key = |name: &str| path_of(folder.path(), name.as_bytes(), "key");
        let put = |name: &str, text: &str, age| {
            let blob =
                store(folder.path(), &key(name), &|to| to.write_all(text.as_bytes())).unwrap();
            let time = SystemTime::now() - Duration::from_secs(age);
            File::open(key(name)).unwrap().set_modified(time).unwrap();
            blob
        };
        let (_, used, _) =
            (put("old", "1111", 20), put("used", "2222", 30), put("twin", "2222", 40));
        assert_eq!(find(&key("used")), Some(Blob::from("2222")));
        evict(folder.path(), 7);
        assert_eq!((find(&key("old")), find(&key("used"))), (None, Some(used.clone())));
        assert!(!folder.path().join(Blob::from("1111").hash().to_string()).exists());

        fs::write(folder.path().join(used.hash().to_string()), "2223").unwrap();
        assert_eq!(find(&key("used")), None);
        put("used", "2222", 0);
        assert_eq!(find(&key("used")), Some(used));
    }
}
