//! Starts and ends threads.

use alloc::boxed::Box;

use dandelion_abi::program::ASKED_PROCESS;
use dandelion_vfs::random::FIRST_PROCESS_ID;

use super::{Thread, ThreadId};
use crate::arch::{self, Extended, Frame};
use crate::errno::{EAGAIN, EINVAL, ENOSYS, ESRCH, Halt, Result, require};
use crate::kernel::Kernel;
use crate::{platform, user};

/// The id that the C library keeps for the main thread, from before the snapshot.
pub const MAIN: usize = FIRST_PROCESS_ID as usize;

/// The ids of other threads are above any process id.
pub const FIRST_OTHER: usize = 1 << 22;

const MAX_THREADS: usize = 4096;

impl Kernel {
    pub fn clone_thread(&mut self, frame: &Frame) -> Result {
        /// Its memory, files, descriptors, handlers and thread group are the caller's.
        const THREAD: usize = 0x1_0F00;
        const SET_TLS: usize = 0x8_0000;
        const PARENT_SET_ID: usize = 0x10_0000;
        const CHILD_CLEAR_ID: usize = 0x20_0000;
        const CHILD_SET_ID: usize = 0x100_0000;
        let arguments @ [flags, stack, parent_id, ..] = frame.arguments();
        let ([child_id, thread_pointer], has) =
            (arch::clone_arguments(arguments), |flag| flags & flag == flag);
        if !has(THREAD) {
            return self.refuse_process();
        }
        require(stack != 0, EINVAL)?;
        require(self.tasks.threads.len() < MAX_THREADS, EAGAIN)?;
        let (tasks, mut saved) = (&mut self.tasks, Box::new((*frame, Extended::EMPTY)));
        saved.0.set_result(0);
        saved.0.move_to_stack(stack);
        saved.1.save();
        if has(SET_TLS) {
            saved.1.set_thread_pointer(thread_pointer);
        }
        let number = tasks.next_number;
        user::write_optional(if has(PARENT_SET_ID) { parent_id } else { 0 }, number as u32)?;
        user::write_optional(if has(CHILD_SET_ID) { child_id } else { 0 }, number as u32)?;
        let id_address = if has(CHILD_CLEAR_ID) { child_id } else { 0 };
        let thread = Thread {
            saved: Some(saved),
            id_address,
            ..Thread::new(number, tasks.thread().mask, tasks.thread().name)
        };
        let id = tasks.threads.insert(thread);
        tasks.ready.push_back(id);
        (tasks.next_number, tasks.is_busy) = (number + 1, true);
        Ok(number)
    }

    pub fn refuse_process(&mut self) -> Result {
        platform::note_asked(ASKED_PROCESS);
        Err(ENOSYS)
    }

    pub fn exit_thread(&mut self, code: i32) -> Result {
        let (id, Thread { number, id_address, .. }) = (self.tasks.current, &*self.tasks.thread());
        let (is_main, id_address) = (*number == MAIN, *id_address);
        if self.tasks.threads.len() == 1 {
            self.exit(self.tasks.exit_code.unwrap_or(code));
        } else if is_main {
            self.tasks.exit_code = Some(code);
        }
        self.tasks.threads.remove(id);
        self.tasks.signals.forget(id);
        if user::write(id_address, 0_u32).is_ok() {
            self.tasks.wake_futex(id_address, 1, u32::MAX);
        }
        Err(Halt::Replaced)
    }

    pub fn set_id_address(&mut self, address: usize) -> Result {
        self.tasks.thread().id_address = address;
        Ok(self.tasks.thread().number)
    }

    /// The main thread's is the process id.
    pub fn thread_id(&mut self) -> Result {
        Ok(match self.tasks.thread().number {
            MAIN => self.world().process_id(),
            number => number,
        })
    }

    /// The thread that the program calls `number`.
    pub(super) fn find_thread(&mut self, number: usize) -> Result<ThreadId> {
        let number = number as u32 as usize;
        let number = if self.world().is_own_process(number) { MAIN } else { number };
        self.tasks
            .threads
            .iter()
            .find(|(_, thread)| thread.number == number)
            .map(|(id, _)| id)
            .ok_or(ESRCH)
    }

    /// Fails unless `number` is 0, or the id of the process or of one of its threads.
    pub fn require_own(&mut self, number: usize) -> Result<()> {
        if number as u32 == 0 { Ok(()) } else { self.find_thread(number).map(drop) }
    }
}
