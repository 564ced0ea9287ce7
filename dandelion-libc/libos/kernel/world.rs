//! What the program gets from outside: its inputs, its files, the time and random bytes. The first use of an input,
//! explicit or implicit, ends start-up.

use dandelion_abi::archive::Table;
use dandelion_abi::program::{
    ASKED_CLOCK, ASKED_PROCESS_ID, ASKED_RANDOM, DETERMINISTIC, FIXED_HASH_KEYS, FROZEN, GRANTED,
    IS_RUNTIME, JOINS_BYTES, JOINS_LINES, PAUSES, SHARES_START_UP, USED_TIME,
};
use dandelion_vfs::clock::{Clock, ClockId, Determinism, READING, SECOND, YEAR_2000};
use dandelion_vfs::random::{self, FIRST_PROCESS_ID, Phase, Random};
use dandelion_vfs::{End, Host, InputItem, Join, Side};

use crate::errno;
use crate::heap;
use crate::kernel::go::Generators;
use crate::kernel::memory::Space;
use crate::platform::{self, has_flag, manifest};

pub struct World {
    clock: Clock,
    /// How far the clock has jumped to the time of the call. Deadlines leave that out.
    skipped: u64,
    /// Whether the monotonic clock leaves it out too, and so shows nothing of the call's time.
    pub is_steady: bool,
    random: Random,
    process_ids: [u32; 2],
    has_inputs: bool,
    /// While this is set, the clock and random bytes are the deployment's, and do not end start-up.
    runtime_is_starting: bool,
    /// While a server answers its warm-up requests, the same goes for the clock of any program.
    pub is_warming_up: bool,
    /// How many times a file has changed before the program has read the clock.
    file_changes: u64,
    stdin: Option<usize>,
    stdout: Option<usize>,
    pub space: Space,
    pub go: Generators,
}

impl World {
    pub fn new() -> Self {
        let determinism = match (has_flag(DETERMINISTIC), has_flag(FROZEN)) {
            (false, _) => Determinism::Off,
            (true, false) => Determinism::On,
            (true, true) => Determinism::Frozen,
        };
        let mut world = Self {
            clock: Clock::new(determinism, platform::start_time()),
            skipped: 0,
            is_steady: false,
            random: Random::new(),
            process_ids: [0; 2],
            has_inputs: false,
            runtime_is_starting: has_flag(IS_RUNTIME),
            is_warming_up: false,
            file_changes: 0,
            stdin: None,
            stdout: None,
            space: Space::new(),
            go: Generators::default(),
        };
        (world.stdin, world.stdout) =
            (world.find_set(Side::Input, b"stdin"), world.find_set(Side::Output, b"stdout"));
        world
    }

    #[inline]
    pub fn await_inputs(&mut self) {
        if !self.has_inputs {
            self.begin_call();
        }
    }

    /// From here on the program is like the child of a `fork`.
    #[inline(never)]
    fn begin_call(&mut self) {
        self.space.wipe_for_child();
        if has_flag(PAUSES) {
            self.space.seal();
            platform::pause(heap::used());
            heap::open();
        }
        (self.has_inputs, self.runtime_is_starting) = (true, false);
        let before = self.clock.peek(ClockId::Monotonic);
        self.clock.restart(platform::start_time());
        self.skipped = self.clock.peek(ClockId::Monotonic) - before;
        if self.go.are_seeded_for_each_call() {
            let fill =
                |seed: &mut [u8]| self.random.fill_secret(&platform::seed(), Phase::Call, seed);
            self.go.reseed(fill).unwrap_or_else(|_| platform::fail(1));
        }
    }

    /// The call has been resumed at `time`, and has `waited` for this long in all.
    pub fn resume(&mut self, time: u64, waited: u64) {
        self.clock.resume(time, waited);
        platform::set_asked(platform::asked() & !USED_TIME);
    }

    #[inline]
    fn clock(&mut self) -> &mut Clock {
        if self.clock.catch_up() {
            platform::note_asked(USED_TIME);
        }
        &mut self.clock
    }

    pub fn has_inputs(&self) -> bool {
        self.has_inputs
    }

    /// Whether the clock is that of a start-up which all calls share.
    #[inline]
    pub fn has_shared_clock(&self) -> bool {
        self.runtime_is_starting || self.is_warming_up && !self.has_inputs
    }

    /// A runtime is about to run its script, whose start-up may be shared by all calls. Returns whether it is.
    pub fn begin_script(&mut self) -> bool {
        self.runtime_is_starting &= has_flag(SHARES_START_UP);
        self.runtime_is_starting
    }

    /// Ends a runtime's start-up, and forgets what that has been refused.
    pub fn end_start_up(&mut self) {
        self.runtime_is_starting = false;
        platform::set_asked(platform::asked() & (GRANTED | USED_TIME));
    }

    /// Comes before anything is shown of the implicit inputs.
    #[inline]
    fn observe(&mut self, what: usize) {
        if !(self.runtime_is_starting || what == ASKED_CLOCK && self.has_shared_clock()) {
            // A deterministic clock owes nothing to the call, so start-up can go on.
            if what != ASKED_CLOCK || !has_flag(DETERMINISTIC) {
                self.await_inputs();
            }
            platform::note_asked(what);
        }
    }

    /// The time, as the program reads it.
    #[inline]
    pub fn read_clock(&mut self, id: ClockId) -> u64 {
        if self.is_steady && id == ClockId::Monotonic {
            return self.clock().read(id) - self.skipped;
        }
        self.observe(ASKED_CLOCK);
        self.clock().read(id)
    }

    /// The time, for what shows the program nothing of it.
    pub fn peek_clock(&mut self, id: ClockId) -> u64 {
        if id == ClockId::Cpu { self.clock.peek(id) } else { self.clock().peek(id) }
    }

    /// How long it is until `time`. That depends on the clock, and so counts as a reading.
    pub fn until(&mut self, id: ClockId, time: u64) -> u64 {
        if self.is_steady && id == ClockId::Monotonic {
            return time.saturating_sub(self.elapsed());
        }
        self.observe(ASKED_CLOCK);
        time.saturating_sub(self.clock().peek(id))
    }

    /// The time that deadlines count in. It does not jump from the snapshot to the call.
    #[inline]
    pub fn elapsed(&mut self) -> u64 {
        self.clock().peek(ClockId::Monotonic) - self.skipped
    }

    /// The same as it was last used, for telling one moment from another.
    pub fn last_elapsed(&self) -> u64 {
        self.clock.peek(ClockId::Monotonic) - self.skipped
    }

    /// Reads that time, for a runtime that shows the program nothing of it.
    #[inline]
    pub fn read_elapsed(&mut self) -> u64 {
        self.clock().read(ClockId::Monotonic) - self.skipped
    }

    pub fn advance(&mut self, duration: u64) {
        self.clock.advance(duration);
    }

    fn knows_time(&self) -> bool {
        self.has_shared_clock() || platform::asked() & ASKED_CLOCK != 0
    }

    /// The time of a file as the program is to see it. See [`Host::now`].
    pub fn file_time(&self, time: i64) -> i64 {
        let change = (time as u64).wrapping_sub(YEAR_2000);
        let is_early = (1..=self.file_changes).contains(&change)
            && self.knows_time()
            && !has_flag(DETERMINISTIC);
        if is_early { (platform::start_time() - self.file_changes + change) as i64 } else { time }
    }

    fn phase(&self) -> Phase {
        if self.has_inputs { Phase::Call } else { Phase::StartUp }
    }

    pub fn random_bytes(&mut self, buffer: &mut [u8]) {
        self.observe(ASKED_RANDOM);
        if !has_flag(DETERMINISTIC) {
            return self.random.fill_secret(&platform::seed(), self.phase(), buffer);
        } else if self.has_inputs && !self.random.is_seeded() {
            self.random.seed(random::hash_inputs(self));
        }
        self.random.fill_deterministic(buffer);
    }

    /// Bytes for the keys of a runtime's hash tables, which are secret unless they are to be fixed. Drawing them does not
    /// end start-up.
    pub fn hash_keys(&mut self, buffer: &mut [u8]) {
        if has_flag(DETERMINISTIC | FIXED_HASH_KEYS) {
            return random::split_mix(&mut 1, buffer);
        }
        self.random.fill_secret(&platform::seed(), self.phase(), buffer);
    }

    /// A key that is secret even in a deterministic function. Drawing it does not end start-up.
    pub fn secret_key(&mut self) -> [u8; 32] {
        let mut key = [0; 32];
        self.random.fill_secret(&platform::seed(), self.phase(), &mut key);
        key
    }

    /// Seeds the generators of a Go program, which is about to draw from them.
    pub fn draw_for_go(&mut self) -> errno::Result<()> {
        let generators = core::mem::take(&mut self.go);
        let result = generators.reseed(|seed| self.random_bytes(seed));
        self.go = generators;
        result
    }

    /// Each call has a new one, as a child of `fork` has: programs seed from it, and tell by it when to reseed.
    pub fn process_id(&mut self) -> usize {
        if has_flag(DETERMINISTIC) {
            return FIRST_PROCESS_ID as usize;
        }
        self.observe(ASKED_PROCESS_ID);
        let phase = self.phase();
        if self.process_ids[phase as usize] == 0 {
            self.process_ids[phase as usize] = random::process_id(&platform::seed(), phase);
        }
        self.process_ids[phase as usize] as usize
    }

    /// Whether `id` is one that the program has been given. It may have kept one from before the snapshot.
    pub fn is_own_process(&self, id: usize) -> bool {
        id == FIRST_PROCESS_ID as usize
            || id != 0 && self.process_ids.iter().any(|&own| own as usize == id)
    }
}

impl Host for World {
    #[inline]
    fn set_count(&self, side: Side) -> usize {
        if side == Side::Input { manifest().input_count } else { manifest().output_count }
    }

    fn set_name(&self, side: Side, set: usize) -> &[u8] {
        platform::strings()
            .nth(if side == Side::Input { set } else { manifest().input_count + set })
            .unwrap_or_default()
    }

    #[inline]
    fn stdin_set(&self) -> Option<usize> {
        self.stdin
    }

    #[inline]
    fn stdout_set(&self) -> Option<usize> {
        self.stdout
    }

    #[inline]
    fn await_inputs(&mut self) {
        Self::await_inputs(self);
    }

    #[inline]
    fn item_count(&self, set: usize) -> usize {
        platform::input(set).len()
    }

    #[inline]
    fn item(&self, set: usize, index: usize) -> InputItem<'_> {
        let entry = &platform::input(set)[index];
        let [name, data] = platform::contents(entry);
        InputItem { name, key: entry.key as u32, data }
    }

    #[inline]
    fn join(&self) -> Option<Join> {
        has_flag(JOINS_LINES | JOINS_BYTES)
            .then(|| if has_flag(JOINS_LINES) { Join::Lines } else { Join::Bytes })
    }

    fn archive_count(&self) -> usize {
        manifest().archive_count
    }

    fn archive(&self, index: usize) -> Table<'_> {
        Table::new(platform::archive(index)).unwrap_or_default()
    }

    fn read_archive(&mut self, index: usize, offset: usize, buffer: &mut [u8]) -> Result<(), End> {
        copy_from(platform::archive(index), offset, buffer)
    }

    fn binary_len(&self) -> usize {
        manifest().binary_len
    }

    fn read_binary(&mut self, offset: usize, buffer: &mut [u8]) -> Result<(), End> {
        copy_from(platform::binary(), offset, buffer)
    }

    fn random(&mut self, buffer: &mut [u8]) {
        self.random_bytes(buffer);
    }

    fn log(&mut self, text: &[u8]) {
        platform::log(text);
    }

    #[inline]
    fn note_printed(&mut self, printed: &[u8]) {
        platform::note_printed(printed);
    }

    /// Writing a file must not make a result depend on the clock, or none could be cached. So until the program reads
    /// the clock, files get times just after 2000-01-01, which [`World::file_time`] moves to the present once it has.
    fn now(&mut self) -> i64 {
        if self.knows_time() {
            self.clock().advance(READING);
            return self.clock.peek(ClockId::Wall) as i64;
        }
        self.file_changes = (self.file_changes + 1).min(SECOND - 1);
        (YEAR_2000 + self.file_changes) as i64
    }

    #[inline]
    fn free_memory(&self) -> usize {
        // Never so little that a file stops growing in steps.
        heap::spare().max(manifest().room / 16)
    }

    fn note_out_of_memory(&mut self) {
        platform::note_out_of_memory();
    }
}

fn copy_from(file: &[u8], offset: usize, buffer: &mut [u8]) -> Result<(), End> {
    buffer.copy_from_slice(
        file.get(offset..).and_then(|rest| rest.get(..buffer.len())).ok_or(End::Unreadable)?,
    );
    Ok(())
}
