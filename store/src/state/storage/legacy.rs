//! Reads a state of format 1, which is a database of [fjall](https://docs.rs/fjall) 3 with one keyspace.
//!
//! fjall itself truncates its journal at the first damage, and deletes the files that a damaged
//! manifest does not name. Its journal is therefore parsed here, and `lsm-tree` is given only
//! symbolic links to files that have been verified.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use lsm_tree::{AbstractTree, AnyTree, Config, Guard, SeqNo, SequenceNumberCounter};
use memchr::memmem;
use tempfile::TempDir;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::error::{Error, Result, at, reading};
use super::manifest::{Manifest, VERSION_FILE};
use super::node::Segment;
use super::{Builder, Change, Loss, Slice, files, remove_leftovers};

/// The contents of the version file, and the trailer of each batch in fjall's journal.
const MAGIC: &[u8] = b"FJL\x03";

/// The tags of a batch's parts.
const START: u8 = 1;
const ITEM: u8 = 2;
const END: u8 = 3;

const KEYSPACE: &str = "keyspaces/1";
const SCRATCH: &str = "scratch-";
const SECTOR: usize = 512;

/// Collects the losses of a salvage. `None` makes any damage an error.
type Losses<'a> = Option<&'a mut Vec<Loss>>;

/// Whether `folder` has format 1. A migration ends by replacing the version file, so until then the
/// old files are authoritative.
pub fn is_in(folder: &Path) -> bool {
    is_declared(folder) || (folder.join(KEYSPACE).exists() && !Manifest::exists(folder))
}

pub fn is_declared(folder: &Path) -> bool {
    fs::read(folder.join(VERSION_FILE)).is_ok_and(|version| version == MAGIC)
}

/// Removes what an interrupted conversion has written in a folder that [`is_declared`].
pub fn remove_partial_copy(folder: &Path) -> Result {
    Manifest::remove(folder)?;
    for name in files::names(folder)? {
        if Segment::named(&name).is_some() {
            let _ = fs::remove_file(folder.join(name));
        } else if name.starts_with(SCRATCH) {
            let _ = fs::remove_dir_all(folder.join(name));
        }
    }
    Ok(())
}

/// Whether a file or folder of this name is obsolete after a migration.
pub fn owns(name: &str) -> bool {
    matches!(name, "keyspaces" | "lock") || name.ends_with(".jnl") || name.starts_with(SCRATCH)
}

pub fn migrate(folder: &Path) -> Result {
    let convert = || {
        remove_leftovers(folder)?;
        let mut builder = Builder::new(folder)?;
        copy(folder, &mut builder, None)?;
        builder.finish()
    };
    convert().map_err(|error| match error.is_disk_full() {
        true => Error::NoRoomToConvert(folder.into()),
        false => error,
    })?;
    tracing::info!("converted {} to the current format", folder.display());
    Ok(())
}

pub fn copy(folder: &Path, builder: &mut Builder, mut losses: Losses) -> Result {
    let scratch =
        TempDir::with_prefix_in(SCRATCH, builder.folder()).map_err(at(builder.folder()))?;
    let keyspace = folder.join(KEYSPACE);
    let tables = match open_tables(&keyspace, scratch.path(), losses.is_some()) {
        Err(error) if error.is_damage() => {
            lose(&mut losses, error, Loss::all_keys()).map(|()| None)
        }
        tables => tables.map(Some),
    }?;
    let flushed = tables.as_ref().and_then(AnyTree::get_highest_persisted_seqno);
    let newer = read_journals(folder, flushed, &mut losses)?;
    if let Some(tables) = tables {
        // Keys that the journal supersedes are skipped, as the disk may be full of deleted data.
        let add = |key: Slice, value: &[u8]| match newer.contains_key(&key) {
            true => Ok(()),
            false => builder.add((key, Some(value.into()))),
        };
        read_tables(&keyspace, &tables, add, &mut losses)?;
    }
    newer
        .into_iter()
        .filter(|(_, value)| value.is_some())
        .try_for_each(|change| builder.add(change))
}

fn lose(losses: &mut Losses, error: Error, loss: Loss) -> Result {
    losses.as_mut().map(|losses| losses.push(loss)).ok_or(error)
}

fn open_tables(keyspace: &Path, scratch: &Path, allows_damage: bool) -> Result<AnyTree> {
    let read = |name: &str| fs::read(keyspace.join(name)).map_err(reading(&keyspace.join(name)));
    let link = |name: &str| {
        std::path::absolute(keyspace.join(name))
            .and_then(|path| symlink(path, scratch.join(name)))
            .map_err(at(scratch))
    };
    // The file `current` has the manifest's number and checksum.
    let current = read("current")?;
    let (number, checksum) = current.split_first_chunk().unwrap_or((&[0; 8], &[]));
    let name = format!("v{}", u64::from_le_bytes(*number));
    let manifest = read(&name)?;
    if !checksum.starts_with(&xxh3_128(&manifest).to_le_bytes()) {
        return Err(Error::damaged(&keyspace.join(name), "it fails the checksum in `current`"));
    }
    link("current").and_then(|()| link(&name))?;
    fs::create_dir(scratch.join("tables")).map_err(at(scratch))?;
    for table in files::names(&keyspace.join("tables")).unwrap_or_default() {
        // The manifest has the checksum of each table that it needs, and the library notices a missing one.
        let name = format!("tables/{table}");
        if allows_damage
            || memmem::find(&manifest, &xxh3_128(&read(&name)?).to_le_bytes()).is_some()
        {
            link(&name)?;
        }
    }
    Config::new(scratch, SequenceNumberCounter::default(), SequenceNumberCounter::default())
        .open()
        .map_err(|_| {
            Error::damaged(&keyspace.join("tables"), "a table is missing or fails its checksum")
        })
}

fn read_tables(
    keyspace: &Path,
    tables: &AnyTree,
    mut add: impl FnMut(Slice, &[u8]) -> Result,
    losses: &mut Losses,
) -> Result {
    // Returns the last key that was read, and the error that stopped the scan.
    let mut copy = |entries: &mut dyn Iterator<Item = lsm_tree::Result<lsm_tree::KvPair>>| {
        let mut last = None;
        for entry in entries {
            match entry {
                Ok((key, value)) => add(last.insert(Slice::from(&key[..])).clone(), &value)?,
                Err(error) => return Ok((last, Some(error))),
            }
        }
        Ok((last, None))
    };
    let all = || tables.iter(SeqNo::MAX, None).map(Guard::into_inner);
    let (last, Some(error)) = copy(&mut all())? else { return Ok(()) };
    let from = last.map_or_else(Slice::default, |key| Slice::fused(&key, &[0]));
    let loss = Loss::Keys { from, before: copy(&mut all().rev())?.0 };
    lose(losses, Error::damaged(&keyspace.join("tables"), error), loss)
}

/// The changes that the tables, which go up to `flushed`, do not have yet.
fn read_journals(
    folder: &Path,
    flushed: Option<SeqNo>,
    losses: &mut Losses,
) -> Result<BTreeMap<Slice, Option<Slice>>> {
    let names = files::names(folder)?;
    let numbers = || names.iter().filter_map(|name| name.strip_suffix(".jnl")?.parse::<u64>().ok());
    let oldest = flushed.and(numbers().min()).unwrap_or(0);
    let (newest, mut last) = (numbers().max().unwrap_or(0), None);
    let mut changes = BTreeMap::new();
    for number in oldest..=newest {
        let path = folder.join(format!("{number}.jnl"));
        let bytes = match fs::read(&path).map_err(reading(&path)) {
            Err(error) if error.is_damage() => {
                lose(losses, error, Loss::SOME_COMMITS).map(|()| Vec::new())
            }
            bytes => bytes,
        }?;
        let bytes = &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |it| it + 1)];
        let mut offset = 0;
        while offset < bytes.len() {
            let mut rest = &bytes[offset..];
            if let Some((seqno, batch)) = parse_batch(&mut rest) {
                // No checksum covers the sequence number, so it is trusted only if it is above the
                // previous one. Replaying batches that the tables already have is harmless.
                if last.is_some_and(|last| last < seqno) && Some(seqno) <= flushed {
                    changes.clear();
                } else {
                    changes.extend(batch);
                }
                (offset, last) = (bytes.len() - rest.len(), Some(seqno));
                continue;
            }
            let next = memchr::memchr_iter(START, &bytes[offset..])
                .map(|found| offset + found)
                .find(|&next| parse_batch(&mut &bytes[next..]).is_some());
            if next.is_some() || number != newest || !is_torn(bytes, offset) {
                let error =
                    Error::damaged(&path, format_args!("the batch at {offset} is not intact"));
                lose(losses, error, Loss::SOME_COMMITS)?;
            }
            offset = next.unwrap_or(bytes.len());
        }
    }
    if last.is_some() && last < flushed {
        let error = Error::damaged(&folder.join(format!("{newest}.jnl")), "its end is missing");
        lose(losses, error, Loss::SOME_COMMITS)?;
        changes.clear();
    }
    Ok(changes)
}

/// Whether the last batch, from `offset` on, lacks its end or a sector, as a crash can leave it.
fn is_torn(bytes: &[u8], offset: usize) -> bool {
    let same = bytes[offset..].iter().rev().zip(MAGIC.iter().rev()).filter(|(a, b)| a == b).count();
    let (first, rest) =
        bytes[offset..].split_at((offset.next_multiple_of(SECTOR)).min(bytes.len()) - offset);
    let is_zeroed = |sector: &[u8]| !sector.is_empty() && sector.iter().all(|&byte| byte == 0);
    same < MAGIC.len() - 1 || is_zeroed(first) || rest.chunks(SECTOR).any(is_zeroed)
}

/// Decodes the batch at the front of `bytes`, and returns its sequence number and its changes.
fn parse_batch(bytes: &mut &[u8]) -> Option<(SeqNo, Vec<Change>)> {
    fn number(bytes: &mut &[u8], size: usize) -> Option<u64> {
        Some(bytes.split_off(..size)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }
    let length = |bytes: &mut &[u8], size| usize::try_from(number(bytes, size)?).ok();
    *bytes = bytes.strip_prefix(&[START])?;
    let (count, seqno) = (number(bytes, 4)?, number(bytes, 8)?);
    let (start, mut items) = (*bytes, Vec::new());
    for _ in 0..count {
        *bytes = bytes.strip_prefix(&[ITEM])?;
        let (is_removal, is_compressed) = (number(bytes, 1)? != 0, number(bytes, 1)? != 0);
        let _keyspace = number(bytes, 8)?;
        let (key, full, stored) = (length(bytes, 2)?, length(bytes, 4)?, length(bytes, 4)?);
        items.push((
            bytes.split_off(..key)?,
            bytes.split_off(..stored)?,
            full,
            is_removal,
            is_compressed,
        ));
    }
    let covered = &start[..start.len() - bytes.len()];
    *bytes = bytes.strip_prefix(&[END])?;
    let checksum = number(bytes, 8)?;
    *bytes = bytes.strip_prefix(MAGIC).filter(|_| checksum == xxh3_64(covered))?;
    let change =
        |(key, value, full, is_removal, is_compressed): (&[u8], &[u8], usize, bool, bool)| {
            let value = match is_compressed {
                true => lz4_flex::decompress(value, full).ok()?.into(),
                false => value.into(),
            };
            Some((key.into(), (!is_removal).then_some(value)))
        };
    Some((seqno, items.into_iter().map(change).collect::<Option<_>>()?))
}
