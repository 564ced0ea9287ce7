//! One call of a module, from a new instance to its outputs or the reason why there are none.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use dandelion_abi::program::Implicit;
use dandelion_data::units::Size;
use dandelion_data::wording::quoted;
use dandelion_data::{Outputs, Set};
use dandelion_vfs as vfs;
use smallvec::SmallVec;
use wasmtime::{Extern, PoolConcurrencyLimitError, Store, Trap, WasmBacktrace};

use super::module::Loaded;
use super::runtime::{STACK, slots};
use super::system::{Control, End, System};
use crate::{Cause, Failure, FailureKind, Record};

pub struct Ended {
    /// No failure is given for a call that was told to stop.
    pub result: Result<Outputs, Option<Box<Failure>>>,
    /// Complete except for the elapsed time.
    pub record: Record,
    /// The end of its standard output, if it has failed.
    pub printed: Vec<u8>,
}

/// It is pending at every tick, and while it waits, and wakes nobody.
pub async fn run(
    module: Arc<Loaded>,
    inputs: SmallVec<[Set; 2]>,
    implicit: Implicit,
    control: Arc<Control>,
) -> Ended {
    let system = System::new(module.clone(), inputs, implicit, control.clone());
    let mut store = Store::new(&module.runtime.engine, system);
    store.limiter(|system| system.meter());
    store.epoch_deadline_async_yield_and_update(1);
    store.set_epoch_deadline(1);
    let outcome = {
        let mut call = pin!(async {
            let instance = module.linked.instantiate_async(&mut store).await?;
            let start = instance.get_module_export(&mut store, &module.start);
            let start = start.and_then(Extern::into_func).ok_or(Trap::BadSignature)?;
            start.typed::<(), ()>(&store)?.call_async(&mut store, ()).await
        });
        std::future::poll_fn(|context| match control.must_stop.load(Relaxed) {
            true => Poll::Ready(None),
            false => call.as_mut().poll(context).map(Some),
        })
        .await
    };
    let system = store.data_mut();
    let has_exited = |it: &wasmtime::Result<()>| {
        it.as_ref().err().is_none_or(|it| matches!(it.downcast_ref(), Some(End::Exit(_))))
    };
    if module.interface.may_wait && outcome.as_ref().is_some_and(has_exited) {
        Box::pin(system.finish_calls()).await;
    }
    let result = outcome.map_or(Err(None), |it| conclude(&module, system, it).map_err(Some));
    let diagnostics = system.diagnostics();
    let printed = if result.is_err() { diagnostics.printed.into() } else { Vec::new() };
    Ended { result, record: Record::new(Default::default(), implicit.time, diagnostics), printed }
}

fn conclude(
    module: &Loaded,
    system: &mut System,
    outcome: wasmtime::Result<()>,
) -> Result<Outputs, Box<Failure>> {
    if let Some(wanted) = system.meter().outgrew_host {
        return Err(Failure::host_full(wanted));
    } else if let Some(error) = system.read_error() {
        return Err(Failure::host(error));
    }
    let memory = Size::of(module.interface.memory);
    let out_of_memory = || {
        let detail = format!(
            "used up its {memory} of memory, which also holds its outputs and /tmp; raise its `memory`"
        );
        Failure::new(FailureKind::OutOfMemory, detail)
    };
    let has_refused = system.meter().has_refused;
    let code = match &outcome {
        Ok(()) => 0,
        Err(error) => match error.downcast_ref() {
            Some(&End::Exit(code)) => code,
            Some(End::Vfs(vfs::End::StdinItems)) => return Err(Failure::stdin_items()),
            _ if has_refused => return Err(out_of_memory()),
            _ => return Err(fault(error)),
        },
    };
    if code != 0 && has_refused {
        Err(out_of_memory())
    } else if module.interface.ok_exit.contains(&code) {
        system.gather_outputs().map_err(|_| out_of_memory())
    } else {
        Err(Failure::new(FailureKind::Exit(code.into()), format!("exited with code {code}")))
    }
}

fn fault(error: &wasmtime::Error) -> Box<Failure> {
    let (cause, what) = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(End::BadAddress(address)), _) => {
            (Cause::Read, format!("passed the address {address:#x}, outside its memory"))
        }
        (Some(End::OutputName), _) => {
            (Cause::OutputName, "gave an output whose name is not UTF-8".into())
        }
        (_, Some(&trap)) => describe_trap(trap),
        _ if error.is::<PoolConcurrencyLimitError>() => {
            let detail = format!("found all {} Wasm instances in use; try again", slots());
            return Failure::new(FailureKind::Overloaded, detail);
        }
        _ => return Failure::host(format_args!("{error:#}")),
    };
    let frames = error.downcast_ref().map_or(&[][..], WasmBacktrace::frames).iter();
    let names = frames.map(|frame| {
        frame.func_name().map_or_else(|| format!("function {}", frame.func_index()), quoted)
    });
    let place = names.reduce(|inner, outer| format!("{inner}, called by {outer}"));
    let place = place.map(|place| format!(" (in {place})")).unwrap_or_default();
    Failure::new(FailureKind::Fault(cause), what + &place)
}

fn describe_trap(trap: Trap) -> (Cause, String) {
    let (cause, what) = match trap {
        Trap::StackOverflow => {
            let stack = Size::of(STACK);
            let what = format!("overflowed its stack of {stack}; look for endless recursion");
            return (Cause::StackOverflow, what);
        }
        Trap::MemoryOutOfBounds => {
            (Cause::Read, "reached outside its memory, or overflowed the stack that lies in it")
        }
        Trap::UnreachableCodeReached => (Cause::Signal, "aborted, or ran `unreachable`"),
        Trap::IntegerDivisionByZero => (Cause::Signal, "divided by zero"),
        Trap::IntegerOverflow => (Cause::Signal, "overflowed a division or a conversion"),
        Trap::BadConversionToInteger => (Cause::Signal, "converted a NaN to an integer"),
        Trap::TableOutOfBounds => (Cause::Jump, "reached outside its table of functions"),
        Trap::IndirectCallToNull | Trap::NullReference => (Cause::Jump, "called a null pointer"),
        Trap::BadSignature => (Cause::Jump, "called a function through a pointer of another type"),
        other => return (Cause::Signal, format!("was stopped by a {other}")),
    };
    (cause, what.into())
}
