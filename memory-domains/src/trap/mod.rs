//! Decides what an exception means for the function that raised it.

pub mod morello;
pub mod x86;

use dandelion_abi::PAGE;
use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::layout::MAX_MEMORY;

use crate::{Context, Grant};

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

/// Fails with `fault`, a refused read or write, unless its real cause is a stack overflow or a full heap.
fn access_fault(
    context: &mut Context,
    fault: Fault,
    stack_pointer: usize,
    grant: &mut impl Grant,
) -> Verdict {
    let (heap, stack, address) = (context.layout().heap(), context.layout().stack(), fault.value);
    let in_guard = (heap.end..stack.start).contains(&address);
    Verdict::Fail(if in_guard && address + PAGE >= stack_pointer {
        Fault { cause: Cause::StackOverflow, value: stack.len(), ..fault }
    } else if in_guard || address < MAX_MEMORY && context.has_run_out(grant) {
        // In the second case it has used the null pointer from a failed allocation, at some offset.
        Fault { cause: Cause::HeapFull, value: 0, ..fault }
    } else {
        fault
    })
}
