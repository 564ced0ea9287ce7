//! Power cuts, failed syncs and a lack of room, on a simulated disk.

use dandelion_simulated_disk::{Disk, Image};

use super::*;

/// A storage on a simulated disk, and each state that a crash may leave.
struct Trial {
    disk: Disk,
    random: Rng,
    storage: Option<Storage>,
    /// The first is the acknowledged state. The others include a commit that failed or is in
    /// flight.
    allowed: Vec<Model>,
}

impl Trial {
    fn new(seed: u64) -> Option<Self> {
        let disk = Disk::mount(seed)?;
        Builder::new(disk.path()).unwrap().finish().unwrap();
        Some(Self { disk, random: Rng::with_seed(1), storage: None, allowed: vec![Model::new()] })
    }

    /// Runs one step: a restart, a commit or a checkpoint.
    fn step(&mut self, number: usize) -> Result {
        let Some(storage) = self.storage.as_ref().filter(|_| number % 7 != 6) else {
            self.storage = None;
            let model = contents(&self.storage.insert(open(self.disk.path())?).tree())?;
            assert!(self.allowed.contains(&model));
            self.check_crashes();
            // Whatever recovery has shown must now be durable.
            self.allowed.retain(|it| *it != model);
            self.allowed.insert(0, model);
            return Ok(());
        };
        if number % 4 == 3 {
            return storage.checkpoint();
        }
        let (changes, mut model) = (changes(&mut self.random, 30), self.allowed[0].clone());
        apply(&mut model, &changes);
        self.allowed.push(model.clone());
        storage.commit(&changes, true)?;
        self.check_crashes();
        self.allowed = vec![model];
        Ok(())
    }

    fn check_crashes(&self) {
        self.disk.take_crashes().iter().for_each(|image| self.check(image));
    }

    fn check(&self, image: &Image) {
        let folder = image.folder().unwrap();
        let storage = open(folder.path()).unwrap();
        assert!(self.allowed.contains(&contents(&storage.check().unwrap()).unwrap()));
    }
}

#[test]
fn fuzz_a_power_cut_at_any_sync_loses_nothing_that_was_acknowledged() {
    for mut round in rounds(2) {
        let Some(mut trial) = Trial::new(round.u64(..)) else { return };
        trial.random = round.fork();
        trial.disk.record_crashes();
        for number in 0..36 {
            trial.step(number).unwrap();
            trial.check_crashes();
            trial.check(&trial.disk.crash());
        }
    }
}

/// Injects `fault` at each operation in turn, and clears it after the step that it fails.
fn assert_continues_after(fault: fn(&Disk, u64)) {
    for (count, mut round) in (0..).zip(rounds(1000)) {
        let Some(mut trial) = Trial::new(round.u64(..)) else { return };
        fault(&trial.disk, count);
        let Some(failed) = (0..9).find(|&number| trial.step(number).is_err()) else {
            if trial.disk.heal() {
                continue;
            }
            return assert!(count > 20);
        };
        assert!(trial.disk.heal());
        trial.check(&trial.disk.crash());
        trial
            .storage
            .iter()
            .for_each(|it| assert!(contents(&it.tree()).unwrap() == trial.allowed[0]));
        // Half of the trials restart without a power cut, and so keep the page cache.
        trial.storage.take_if(|_| round.bool());
        for number in failed + 1..failed + 5 {
            trial.step(number).unwrap();
            trial.check(&trial.disk.crash());
        }
        assert_usage_is_right(trial.disk.path());
    }
}

#[test]
fn fuzz_the_engine_continues_after_any_failed_sync() {
    assert_continues_after(Disk::fail_sync_after);
}

#[test]
fn fuzz_the_engine_continues_after_a_full_disk_at_any_write() {
    assert_continues_after(Disk::fill_after);
}

/// This is what a process leaves if it is killed after a failed fsync, before it can react.
#[test]
fn recovery_rewrites_a_frame_that_is_only_in_the_page_cache() {
    let Some(mut trial) = Trial::new(1) else { return };
    (0..2).for_each(|number| trial.step(number).unwrap());
    let (wal, before) = (wal::path(trial.disk.path(), 1), trial.disk.crash());
    let (copy, changes) =
        (before.folder().unwrap(), [(key(1), Some(noise(&mut trial.random, 9000)))]);
    open(copy.path()).unwrap().commit(&changes, true).unwrap();
    trial.storage = None;
    let mut file = fs::File::create(wal.with_file_name("journal-2")).unwrap();
    std::io::copy(&mut fs::File::open(wal::path(copy.path(), 2)).unwrap(), &mut file).unwrap();
    trial.disk.fail_sync_after(0);
    file.sync_all().unwrap_err();

    apply(&mut trial.allowed[0], &changes);
    trial.step(0).unwrap();
    trial.check(&trial.disk.crash());
}

#[test]
fn unsynced_commits_are_lost_only_from_the_end() {
    let Some(mut trial) = Trial::new(1) else { return };
    let storage = open(trial.disk.path()).unwrap();
    trial.disk.record_crashes();
    for number in 1..40 {
        let (changes, mut model) =
            (changes(&mut trial.random, 30), trial.allowed.last().unwrap().clone());
        apply(&mut model, &changes);
        trial.allowed.push(model);
        storage.commit(&changes, false).unwrap();
        if number % 12 == 0 {
            storage.checkpoint().unwrap();
        }
        trial.check_crashes();
        trial.check(&trial.disk.crash());
    }
}

#[test]
fn a_migration_survives_a_power_cut_or_a_full_disk_at_any_point() {
    let (old, models) = super::legacy::sample(&mut Rng::with_seed(1));
    for count in 0.. {
        let Some(disk) = Disk::mount(count) else { return };
        for (path, bytes) in files_in(old.path()) {
            let path = disk.path().join(path.strip_prefix(old.path()).unwrap());
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(&path, bytes))
                .unwrap();
            let on_disk = path.ancestors().take_while(|it| it.starts_with(disk.path()));
            on_disk.for_each(|it| fs::File::open(it).unwrap().sync_all().unwrap());
        }
        let allowed = vec![models.last().unwrap().clone()];
        let mut trial = Trial { disk, random: Rng::with_seed(1), storage: None, allowed };
        trial.disk.fill_after(count);
        if count % 8 == 0 {
            trial.disk.record_crashes();
        }
        let (outcome, has_failed) = (trial.step(0), trial.disk.heal());
        assert!(
            outcome
                .err()
                .is_none_or(|it| it.is_disk_full() || matches!(it, Error::NoRoomToConvert(_)))
        );
        trial.step(0).unwrap();
        if !has_failed {
            return assert!(count > 10);
        }
    }
}
