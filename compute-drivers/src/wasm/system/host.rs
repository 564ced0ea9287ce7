//! What the file system of one call runs on.

use std::sync::Arc;

use dandelion_abi::archive::Table;
use dandelion_abi::program::{ASKED_RANDOM, Seed};
use dandelion_abi::tables::STDERR_KEPT;
use dandelion_data::Set;
use dandelion_vfs::clock::YEAR_2000;
use dandelion_vfs::random::{Phase, Random, hash_inputs};
use dandelion_vfs::{End, Host, InputItem, Join, Side};
use smallvec::SmallVec;

use super::meter::Meter;
use crate::Determinism;
use crate::wasm::module::Loaded;

pub(super) struct Call {
    pub module: Arc<Loaded>,
    pub inputs: SmallVec<[Set; 2]>,
    pub meter: Meter,
    /// The bits of [`ASKED`](dandelion_abi::program::ASKED).
    pub asked: usize,
    /// The cause of [`End::Unreadable`].
    pub read_error: Option<std::io::Error>,
    stderr: Vec<u8>,
    dropped_lines: usize,
    seed: Seed,
    random: Random,
}

impl Call {
    pub fn new(module: Arc<Loaded>, inputs: SmallVec<[Set; 2]>, seed: Seed) -> Self {
        Self {
            meter: Meter::new(module.interface.memory),
            module,
            inputs,
            asked: 0,
            read_error: None,
            stderr: Vec::new(),
            dropped_lines: 0,
            seed,
            random: Random::new(),
        }
    }

    pub fn set_names(&self, side: Side) -> &[String] {
        match side {
            Side::Input => &self.module.interface.inputs,
            Side::Output => &self.module.interface.outputs,
        }
    }

    pub fn stderr(&self) -> &[u8] {
        &self.stderr
    }
}

/// As much of a stream as a call keeps.
pub fn tail(text: &[u8]) -> &[u8] {
    &text[text.len().saturating_sub(STDERR_KEPT)..]
}

impl Host for Call {
    const IS_CONFINED: bool = true;

    fn set_count(&self, side: Side) -> usize {
        self.set_names(side).len()
    }

    fn set_name(&self, side: Side, set: usize) -> &[u8] {
        self.set_names(side)[set].as_bytes()
    }

    fn stdin_set(&self) -> Option<usize> {
        self.module.stdin
    }

    fn stdout_set(&self) -> Option<usize> {
        self.module.stdout
    }

    fn item_count(&self, set: usize) -> usize {
        self.inputs.get(set).map_or(0, |set| set.len())
    }

    fn item(&self, set: usize, index: usize) -> InputItem<'_> {
        let item = &self.inputs[set][index];
        InputItem { name: item.name().as_bytes(), key: item.key(), data: item.data() }
    }

    fn join(&self) -> Option<Join> {
        self.module.interface.join.map(|join| match join {
            crate::Join::Lines => Join::Lines,
            crate::Join::Bytes => Join::Bytes,
        })
    }

    fn archive_count(&self) -> usize {
        self.module.archives.layers.len()
    }

    fn archive(&self, index: usize) -> Table<'_> {
        self.module.archives.layers[index].table()
    }

    fn read_archive(&mut self, index: usize, offset: usize, buffer: &mut [u8]) -> Result<(), End> {
        self.module.archives.layers[index].read(offset, buffer).map_err(|error| {
            self.read_error = Some(error);
            End::Unreadable
        })
    }

    fn binary_len(&self) -> usize {
        self.module.archives.binary.len()
    }

    fn read_binary(&mut self, offset: usize, buffer: &mut [u8]) -> Result<(), End> {
        buffer.copy_from_slice(&self.module.archives.binary[offset..][..buffer.len()]);
        Ok(())
    }

    fn random(&mut self, buffer: &mut [u8]) {
        self.asked |= ASKED_RANDOM;
        if self.module.interface.determinism == Determinism::Off {
            return self.random.fill_secret(&self.seed, Phase::Call, buffer);
        } else if !self.random.is_seeded() {
            self.random.seed(hash_inputs(self));
        }
        self.random.fill_deterministic(buffer);
    }

    fn log(&mut self, text: &[u8]) {
        let len = self.stderr.len();
        self.stderr.resize((len + text.len()).min(STDERR_KEPT), 0);
        let len = dandelion_vfs::log::append(&mut self.stderr, len, &mut self.dropped_lines, text);
        self.stderr.truncate(len);
    }

    /// Not the clock, or a call that only writes a file and looks at it could not be cached.
    fn now(&mut self) -> i64 {
        YEAR_2000.cast_signed()
    }

    fn take_memory(&mut self, bytes: usize) -> bool {
        self.meter.take(bytes)
    }

    fn give_back_memory(&mut self, bytes: usize) {
        self.meter.give_back(bytes);
    }

    fn free_memory(&self) -> usize {
        self.meter.free()
    }

    fn note_out_of_memory(&mut self) {
        self.meter.has_refused = true;
    }
}
