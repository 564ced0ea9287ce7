//! The settings of a function that shape its image.

use dandelion_abi::program::Implicit;

/// The addresses that a program has for `mmap` beyond its `memory`: at first, and after each enlargement.
const SPACES: [usize; 3] = [2 << 30, 64 << 30, 2 << 40];

/// How a function is called.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    /// The names of its input sets.
    pub inputs: Vec<String>,
    /// The names of its output sets.
    pub outputs: Vec<String>,
    /// The limit on its image, inputs, heap and stack together.
    pub memory: usize,
    /// The exit codes that count as success.
    pub ok_exit: Vec<u8>,
    /// A program's arguments, from the one that is its name. None holds a NUL.
    pub arguments: Vec<String>,
    /// A program's environment, as `NAME=value`. None holds a NUL.
    pub environment: Vec<String>,
    /// How a program reads several items on its standard input. Without it, they are an error.
    pub join: Option<Join>,
    /// Whether a program's calls start from a snapshot.
    pub snapshot: bool,
    /// Whether a program may make calls, and wait for them and for time to pass.
    pub may_wait: bool,
    /// Whether a program listens for HTTP, and is given its input as a connection.
    pub is_server: bool,
    /// The requests that a server is sent before its snapshot. None holds a NUL.
    pub warm_up: Vec<String>,
    /// How many times it is sent each.
    pub warm_up_rounds: usize,
    /// Where a program's clock and random bytes come from.
    pub determinism: Determinism,
    /// Whether the keys of its hash maps are constants, even if its other random bytes are real.
    pub has_fixed_hash_keys: bool,
    /// What it may do before its snapshot.
    pub start_up: StartUp,
    /// The implicit inputs of its start-up.
    pub deployment: Implicit,
    /// Whether a program may make its writable memory executable.
    pub writable_code: WritableCode,
    /// How many times a program has used up its addresses, and been given more.
    pub enlargements: usize,
    /// Whether its data capability covers every context of its engine. This is only for the negative
    /// control of the isolation self-test, in which an access that is otherwise refused must succeed.
    pub is_unbounded: bool,
}

/// Whether a program may make its writable memory executable, as a JIT compiler does. That is safe only in a
/// process of its own. A dynamically linked program always may during its start-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WritableCode {
    /// It is refused.
    #[default]
    Never,
    /// The first call that tries is run again with [`Self::Always`].
    OnDemand,
    /// It may.
    Always,
}

/// Where a program's clock and random bytes come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Determinism {
    /// From the implicit inputs of each call.
    #[default]
    Off,
    /// The clock starts at 2000-01-01, and random bytes derive from the input sets.
    On,
    /// The same with a clock that stands still, as in the durable runs of the first release.
    Frozen,
}

/// What a program may do before its snapshot. It never reads an input there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StartUp {
    /// It reads neither the clock nor random bytes.
    #[default]
    Plain,
    /// It is an interpreter, which may read those of its deployment until it begins its script.
    Runtime,
    /// So may the script, since the interpreter reseeds its generators in each call.
    Script,
}

/// How several items become one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    /// Each ends in a newline.
    Lines,
    /// As they are.
    Bytes,
}

impl Interface {
    /// Whether a program can be given more addresses than it has.
    pub fn can_enlarge(&self) -> bool {
        self.enlargements + 1 < SPACES.len()
    }

    /// A program's addresses for `brk`, which may take all of its memory, and for `mmap`.
    pub(super) fn space(&self) -> usize {
        2 * self.memory + SPACES[self.enlargements.min(SPACES.len() - 1)]
    }
}
