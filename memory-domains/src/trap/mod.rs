//! Decides what an exception means for the function that raised it.

pub mod aarch64;
pub mod x86;

use dandelion_abi::PAGE;
use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::layout::{EXECUTE, MAX_MEMORY, READ, WRITE};
use dandelion_abi::paging::Exception;
use dandelion_abi::window::WINDOWS;

use crate::{Context, Pager};

const SIGILL: usize = 4;
const SIGSEGV: usize = 11;
const SIGSYS: usize = 31;

/// What the engine is to do about a trap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Resume the function with the trap's registers.
    Resume,
    /// The function has exited.
    Exit,
    /// The call has failed.
    Fail(Fault),
}

/// Opens the page that `fault`, a read, a write or a jump, has been refused. Returns `None` if that is an error.
fn page_fault(context: &mut Context, fault: Fault, pager: &mut impl Pager) -> Option<Verdict> {
    let right = match fault.cause {
        Cause::Jump => EXECUTE,
        Cause::Write => WRITE,
        _ => READ,
    };
    match context.touch(fault.value, right, pager) {
        Ok(is_open) => is_open.then_some(Verdict::Resume),
        Err(fault) => Some(Verdict::Fail(fault)),
    }
}

/// The signal for a refused access at `address`, unless the call is to be run again with copies of its inputs.
/// Its code is the same for all addresses outside the context, so that it shows nothing of what is there.
fn segmentation_fault(context: &Context, address: usize) -> Option<Exception> {
    const SEGV_MAPERR: usize = 1;
    const SEGV_ACCERR: usize = 2;
    let code = if context.layout().span().contains(&address) { SEGV_ACCERR } else { SEGV_MAPERR };
    (!WINDOWS.contains(&address)).then_some(Exception { signal: SIGSEGV, code, address })
}

/// Fails with `fault`, a refused access, unless its real cause is a stack overflow or a full heap.
fn access_fault(
    context: &mut Context,
    fault: Fault,
    stack_pointer: usize,
    pager: &mut impl Pager,
) -> Verdict {
    let (heap, stack, address) = (context.layout().heap(), context.layout().stack(), fault.value);
    let in_guard = (heap.end..stack.start).contains(&address);
    let is_beside_other_stack = matches!(fault.cause, Cause::Read | Cause::Write)
        && !stack.contains(&stack_pointer)
        && address.abs_diff(stack_pointer) < PAGE;
    Verdict::Fail(if fault.cause == Cause::Jump {
        fault
    } else if in_guard && address + PAGE >= stack_pointer {
        Fault { cause: Cause::StackOverflow, value: stack.len(), ..fault }
    } else if is_beside_other_stack && context.layout().span().contains(&address) {
        // The guard page of a thread, whose size only the program knows.
        Fault { cause: Cause::StackOverflow, value: 0, ..fault }
    } else if in_guard || address < MAX_MEMORY && context.has_run_out(pager) {
        // In the second case it has used the null pointer from a failed allocation, at some offset.
        Fault { cause: Cause::HeapFull, value: 0, ..fault }
    } else {
        fault
    })
}
