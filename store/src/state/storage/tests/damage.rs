//! Damage to any one file is harmless, repaired or refused.

use std::fmt::Debug;

use super::*;

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    Flip { at: usize, bit: u8 },
    Zero { sector: usize },
    Truncate { to: usize },
    Delete,
}

impl Damage {
    /// For each file: its deletion, its truncation to nothing, and `count` of each other kind of
    /// damage, the first at the file's very end.
    pub fn to_each(
        files: &BTreeMap<PathBuf, Vec<u8>>,
        random: &mut Rng,
        count: usize,
    ) -> Vec<(PathBuf, Self)> {
        let mut all = Vec::new();
        for (path, bytes) in files {
            let mut damages = vec![Self::Delete, Self::Truncate { to: 0 }];
            let Some(last) = bytes.iter().rposition(|&byte| byte != 0) else { continue };
            for index in 0..count.min(1 + last / 16) {
                let mut at = || if index == 0 { last } else { random.usize(..=last) };
                let (flip, zero, to) = (at(), at(), at());
                let bit = random.u8(..8);
                damages.extend([
                    Self::Flip { at: flip, bit },
                    Self::Zero { sector: zero / 512 },
                    Self::Truncate { to },
                ]);
            }
            all.extend(damages.into_iter().map(|damage| (path.clone(), damage)));
        }
        all
    }

    /// Resets `folder` to `files`, with the file at `path` damaged. Returns the resulting files.
    pub fn inflict(
        self,
        folder: &Path,
        files: &BTreeMap<PathBuf, Vec<u8>>,
        path: &Path,
    ) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut files = files.clone();
        let bytes = files.get_mut(path).unwrap();
        match self {
            Self::Flip { at, bit } => bytes[at] ^= 1 << bit,
            Self::Zero { sector } => bytes.chunks_mut(512).nth(sector).unwrap().fill(0),
            Self::Truncate { to } => bytes.truncate(to),
            Self::Delete => _ = files.remove(path),
        }
        restore(folder, &files);
        files
    }
}

pub fn restore(folder: &Path, files: &BTreeMap<PathBuf, Vec<u8>>) {
    let present = files_in(folder);
    present
        .keys()
        .filter(|it| !files.contains_key(*it))
        .for_each(|it| fs::remove_file(it).unwrap());
    for (path, bytes) in files.iter().filter(|(path, bytes)| present.get(*path) != Some(bytes)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // It may be a hard link.
        let _ = fs::remove_file(path);
        fs::write(path, bytes).unwrap();
    }
}

/// A state with the segments of several checkpoints, and a WAL in two files.
fn sample(random: &mut Rng) -> (TempDir, Model) {
    let (folder, mut model) = (new_folder(), Model::new());
    for (commits, is_checkpointed) in [(14, true), (6, true), (3, false), (4, false)] {
        let storage = open(folder.path()).unwrap();
        for _ in 0..commits {
            let changes = changes(random, 120);
            storage.commit(&changes, true).unwrap();
            apply(&mut model, &changes);
        }
        if is_checkpointed {
            storage.checkpoint().unwrap();
        }
    }
    (folder, model)
}

fn assert_is_damage(error: &Error, case: &impl Debug) {
    assert!(
        error.is_damage() && error.to_string().contains("dandelion salvage"),
        "{case:?}: {error}"
    );
}

#[test]
fn fuzz_damage_to_any_file_gives_no_wrong_byte_and_no_rollback() {
    for mut round in rounds(1) {
        let (folder, model) = sample(&mut round);
        let (folder, mut outcomes) = (folder.path(), BTreeMap::<_, u32>::new());
        let intact = files_in(folder);
        for case @ (path, damage) in &Damage::to_each(&intact, &mut round, 16) {
            let damaged = damage.inflict(folder, &intact, path);
            let is_verified = Offline::open(folder, true).is_ok();
            let outcome = match open(folder).map(|storage| contents(&storage.tree())) {
                Ok(Ok(found)) => {
                    assert!(found == model, "{case:?}");
                    "whole"
                }
                Ok(Err(error)) | Err(error) => {
                    assert_is_damage(&error, case);
                    assert!(!is_verified && files_in(folder) == damaged, "{case:?}");
                    "refused"
                }
            };
            let name = path.file_name().unwrap().to_str().unwrap();
            *outcomes
                .entry((name.split(['-', '.']).next().unwrap().to_owned(), outcome))
                .or_default() += 1;
        }
        println!("{outcomes:?}");
        let kinds = |outcome| {
            outcomes.keys().filter(|it| it.1 == outcome).map(|it| &it.0[..]).collect::<Vec<_>>()
        };
        assert_eq!(kinds("refused"), ["journal", "leaves"]);
        assert!(
            ["branches", "manifest", "synced", "version"]
                .iter()
                .all(|it| kinds("whole").contains(it))
        );
    }
}

/// The same bytes are either dropped or refused, depending on whether the commit is known to have
/// been synced.
#[test]
fn a_torn_last_write_is_told_from_a_damaged_one() {
    let (folder, mut random) = (new_folder(), Rng::with_seed(2));
    let (folder, mark) = (folder.path(), wal::SyncMark::path(folder.path()));
    let storage = open(folder).unwrap();
    let mut marks = Vec::new();
    for number in 0..3 {
        storage.commit(&[(key(number), Some(noise(&mut random, 3000)))], true).unwrap();
        marks.push(fs::read(&mark).unwrap());
    }
    drop(storage);
    let (intact, wal) = (files_in(folder), wal::path(folder, 1));
    let count_after = |damage: Damage, mark_bytes: &[u8]| {
        damage.inflict(folder, &intact, &wal);
        fs::write(&mark, mark_bytes).unwrap();
        open(folder).ok().map(|storage| contents(&storage.tree()).unwrap().len())
    };
    for last in [
        Damage::Zero { sector: 15 },
        Damage::Truncate { to: 8000 },
        Damage::Flip { at: 8000, bit: 0 },
    ] {
        assert_eq!(count_after(last, &marks[2]), None);
        assert_eq!(count_after(last, b""), None);
        assert_eq!(count_after(last, &marks[1]), Some(2));
        open(folder).unwrap().commit(&[(key(9), Some(key(9)))], true).unwrap();
        let keys = contents(&open(folder).unwrap().tree()).unwrap().into_keys();
        assert_eq!(Vec::from_iter(keys), [key(0), key(1), key(9)]);
    }
    // The headers of later frames make up for a sync mark that lags.
    assert_eq!(count_after(Damage::Zero { sector: 9 }, &marks[0]), None);
}

#[test]
fn damage_is_detected_online_and_spares_the_other_keys() {
    let (folder, mut random) = (new_folder(), Rng::with_seed(3));
    let changes = Vec::from_iter((0..200).map(|it| (key(it), Some(noise(&mut random, 1000)))));
    let storage = open(folder.path()).unwrap();
    storage.commit(&changes, true).and_then(|()| storage.checkpoint()).unwrap();
    let first = folder.path().join("leaves-2");
    let mut bytes = fs::read(&first).unwrap();
    bytes[100] ^= 1;
    fs::write(&first, &bytes).unwrap();
    assert_is_damage(&storage.check().err().unwrap(), &());
    drop(storage);

    let storage = open(folder.path()).unwrap();
    assert_is_damage(&storage.tree().get(&key(0), |_| ()).unwrap_err(), &());
    assert_is_damage(&storage.commit(&[(key(1), None)], true).unwrap_err(), &());
    storage.commit(&Vec::from_iter((10..200).map(|it| (key(it), None))), true).unwrap();
    storage.run_until_idle();
    storage.checkpoint().unwrap();
    assert!(fs::read(&first).unwrap() == bytes);
}
