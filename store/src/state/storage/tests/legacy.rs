//! Tests of the migration from format 1, with states that fjall writes.

use dandelion_test_support::Tally;
use fjall::{Database, KeyspaceCreateOptions, PersistMode};

use super::damage::Damage;
use super::*;

/// A state with two tables, and a journal that goes beyond them. Also returns its contents after
/// each commit.
pub fn sample(random: &mut Rng) -> (TempDir, Vec<Model>) {
    let (folder, mut models) = (tempfile::tempdir().unwrap(), vec![Model::new()]);
    let open = || Database::builder(folder.path()).open().unwrap();
    let database = open();
    let keyspace = database.keyspace("state", KeyspaceCreateOptions::default).unwrap();
    for number in 1..=14 {
        let mut changes = changes(random, 40);
        // The journal compresses this one.
        changes.push((key(99), Some(vec![number; 5000].into())));
        let mut batch = database.batch().durability(Some(PersistMode::Buffer));
        for (key, value) in &changes {
            match value {
                Some(value) => batch.insert(&keyspace, &key[..], &value[..]),
                None => batch.remove(&keyspace, &key[..]),
            }
        }
        batch.commit().unwrap();
        models.push(models.last().unwrap().clone());
        apply(models.last_mut().unwrap(), &changes);
        if matches!(number, 4 | 8) {
            keyspace.rotate_memtable_and_wait().unwrap();
        }
    }
    drop((keyspace, database));
    // This cuts the 64 MB of zeros from its journal.
    drop(open());
    (folder, models)
}

#[test]
fn format_1_is_converted_and_then_refused_by_its_own_release() {
    let (folder, models) = sample(&mut Rng::with_seed(1));
    let (folder, model) = (folder.path(), models.last().unwrap());
    let old = files_in(folder);
    assert!(contents(&Offline::open(folder, true).unwrap().tree).unwrap() == *model);
    assert!(files_in(folder) == old);

    assert!(contents(&open(folder).unwrap().tree()).unwrap() == *model);
    let new = files_in(folder);
    assert_eq!(
        Vec::from_iter(new.keys().filter(|it| old.contains_key(*it))),
        [&folder.join("version")]
    );
    assert!(matches!(Database::builder(folder).open(), Err(fjall::Error::InvalidVersion(_))));
    assert!(files_in(folder) == new);
}

#[test]
fn a_disk_that_format_1_has_filled_with_removed_keys_gets_its_space_back() {
    let Some(disk) = dandelion_simulated_disk::small_disk(12 << 20) else { return };
    let (database, mut random) =
        (Database::builder(disk.path()).open().unwrap(), Rng::with_seed(1));
    let keyspace = database.keyspace("state", KeyspaceCreateOptions::default).unwrap();
    (0..50).for_each(|number| {
        keyspace.insert(&key(number)[..], &noise(&mut random, 100_000)[..]).unwrap()
    });
    keyspace.rotate_memtable_and_wait().unwrap();
    drop((keyspace, database));
    assert!(matches!(open(disk.path()), Err(Error::NoRoomToConvert(_))));

    let database = Database::builder(disk.path()).open().unwrap();
    let keyspace = database.keyspace("state", KeyspaceCreateOptions::default).unwrap();
    (1..50).for_each(|number| keyspace.remove(&key(number)[..]).unwrap());
    drop((keyspace, database));
    assert_eq!(contents(&open(disk.path()).unwrap().tree()).unwrap().len(), 1);
    assert!(free_space(disk.path()) > 11 << 20);
}

/// Format 1 has no sync mark, so a truncated journal looks like the result of a crash.
#[test]
fn fuzz_damage_to_format_1_is_refused_unless_it_looks_like_a_torn_end() {
    for mut round in rounds(1) {
        let ((folder, models), mut tally) = (sample(&mut round), Tally::default());
        let (folder, intact) = (folder.path(), files_in(folder.path()));
        let sectors = intact[&folder.join("0.jnl")].len() / 512;
        for case @ (path, damage) in &Damage::to_each(&intact, &mut round, 8) {
            let damaged = damage.inflict(folder, &intact, path);
            let is_at_end = match *damage {
                Damage::Truncate { .. } => true,
                Damage::Zero { sector } => sector + 60 > sectors,
                _ => false,
            };
            let outcome = Offline::open(folder, true).and_then(|it| contents(&it.tree));
            tally.count(outcome.is_ok());
            match outcome {
                Ok(found) if path.ends_with("0.jnl") && is_at_end => {
                    assert!(models.contains(&found), "{case:?}")
                }
                Ok(found) => assert!(found == *models.last().unwrap(), "{case:?}"),
                Err(_) => {
                    assert!(open(folder).is_err_and(|error| error.is_damage()), "{case:?}");
                    assert!(files_in(folder) == damaged, "{case:?}");
                    let scratch = tempfile::tempdir().unwrap();
                    let mut builder = Builder::new(scratch.path()).unwrap();
                    let losses = copy_intact(folder, &mut builder).unwrap();
                    let found = contents(&builder.tree().unwrap()).unwrap();
                    assert!(!losses.is_empty() || found == *models.last().unwrap(), "{case:?}");
                    let was_there =
                        |(key, value)| models.iter().any(|it| it.get(key) == Some(value));
                    assert!(found.iter().all(was_there), "{case:?}");
                }
            }
        }
        tally.assert_both_sides();
    }
}
