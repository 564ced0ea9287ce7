//! Threads, signals and timers.
//!
//! Threads are cooperative. They take turns on the call's one core, in a fixed order, and only at system calls, so a
//! call repeats exactly. When all of them wait, the clock jumps to the next deadline, or a function with `calls`
//! really waits.

mod futex;
mod scheduler;
mod signals;
mod threads;
mod time;
mod timers;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use crate::arch::{Extended, Frame};
use crate::kernel::slab::Slab;
pub use signals::SIGPIPE;
pub use time::{duration_of, timespec_of};

/// An index into the table of threads. The main thread's is 0.
type ThreadId = usize;

pub struct Tasks {
    /// Whether a system call may have to be followed by more than its result: there have been other threads, a timer
    /// or a signal.
    is_busy: bool,
    current: ThreadId,
    /// The system calls since the current thread's turn began.
    turn: usize,
    threads: Slab<Thread>,
    next_number: usize,
    /// The exit code of the main thread, if it has ended before the others.
    exit_code: Option<i32>,
    ready: VecDeque<ThreadId>,
    /// Those that wait for a futex: by its address, and then in the order of their coming.
    futexes: BTreeMap<(usize, u64), ThreadId>,
    arrivals: u64,
    /// Those that wait for any change to a descriptor or a signal.
    watchers: Vec<ThreadId>,
    deadlines: BTreeSet<(u64, ThreadId)>,
    signals: signals::Signals,
    timers: Slab<timers::Timer>,
}

struct Thread {
    /// The id that the program knows it by.
    number: usize,
    /// Its registers, while another thread runs.
    saved: Option<Box<(Frame, Extended)>>,
    /// The system call that it has to make again.
    call: Option<Waiting>,
    /// The word to clear when it ends.
    id_address: usize,
    mask: u64,
    /// The mask to go back to when its system call has ended.
    old_mask: Option<u64>,
    /// The start and size of its stack for signals.
    signal_stack: Option<[usize; 2]>,
    name: [u8; 16],
}

#[derive(Clone, Copy)]
struct Waiting {
    what: Wait,
    deadline: Option<u64>,
    state: State,
    /// How far it has got, such as how many bytes it has written.
    progress: usize,
}

/// What a thread waits for, besides a signal and its deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Nothing,
    /// A descriptor that can be read or written. It is restarted after a handler with `SA_RESTART`.
    Transfer,
    /// Any change to a descriptor or to the pending signals.
    Change,
    Futex {
        key: (usize, u64),
        bits: u32,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Blocked,
    /// It is to look again.
    Roused,
    /// Its futex has been woken.
    Woken,
    TimedOut,
}

impl Thread {
    fn new(number: usize, mask: u64, name: [u8; 16]) -> Self {
        Self {
            number,
            saved: None,
            call: None,
            id_address: 0,
            mask,
            old_mask: None,
            signal_stack: None,
            name,
        }
    }
}

impl Tasks {
    pub fn new() -> Self {
        let mut threads = Slab::new();
        threads.insert(Thread::new(threads::MAIN, 0, *b"function\0\0\0\0\0\0\0\0"));
        Self {
            is_busy: false,
            current: 0,
            turn: 0,
            threads,
            next_number: threads::FIRST_OTHER,
            exit_code: None,
            ready: VecDeque::new(),
            futexes: BTreeMap::new(),
            arrivals: 0,
            watchers: Vec::new(),
            deadlines: BTreeSet::new(),
            signals: signals::Signals::new(),
            timers: Slab::new(),
        }
    }

    fn thread(&mut self) -> &mut Thread {
        &mut self.threads[self.current]
    }

    /// The current thread's id, which for the main thread is that from before the snapshot.
    pub fn current_number(&mut self) -> usize {
        self.thread().number
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }

    pub fn name(&mut self) -> &mut [u8; 16] {
        &mut self.thread().name
    }
}
