//! Tests a native backend's isolation with a real function before anybody relies on it.

use std::sync::Arc;
use std::time::Duration;

use dandelion_abi::engine::ENGINE;
use dandelion_data::{Bytes, Item};
use smallvec::smallvec;

use crate::{Backend, Call, Cause, FailureKind, Function, Input, Interface, Machine};

#[cfg(target_arch = "x86_64")]
const PROBE_X86: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe_x86"));
#[cfg(not(target_arch = "x86_64"))]
const PROBE_X86: &[u8] = &[];
const PROBE_AARCH64: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe_aarch64"));

/// What a probe in `engines/` can be asked to try.
#[derive(Clone, Copy)]
enum Action {
    Nothing,
    Read,
    Write,
    SystemCall,
    Mark,
}

/// What stops a function that reaches outside its context.
pub(crate) enum Boundary {
    #[cfg(target_os = "linux")]
    Pages,
    Capabilities,
}

/// `if_lost` is the likely cause, if the backend knows one, of a fault that takes the engine down with it.
pub(crate) fn check_isolation(
    backend: &dyn Backend,
    boundary: Boundary,
    if_lost: Option<&str>,
) -> Result<(), String> {
    let (machine, mut engine) = (backend.machine(), backend.engine(usize::MAX.into()));
    let [function, neighbour] = [(); 2].map(|()| probe_function(machine, false));
    let mut expect = |function: &Arc<Function>,
                      what: &str,
                      action: Action,
                      address: usize,
                      cause: Option<Cause>| {
        let input = Item::new([action as usize, address].map(usize::to_le_bytes).concat());
        let call = Call::new(function.clone(), [Input::Set(input.into())]);
        let failure =
            engine.run(&[smallvec![call]]).pop().ok_or("an engine gave no answer")?.failure;
        match failure {
            _ if failure.as_ref().map(|failure| failure.kind) == cause.map(FailureKind::Fault) => {
                Ok(())
            }
            Some(failure) if cause.is_some() && failure.kind == FailureKind::Lost => {
                let hint = if_lost.map(|hint| format!("; {hint}")).unwrap_or_default();
                Err(format!("a test function that {what} {}{hint}", failure.detail))
            }
            Some(failure) if failure.kind == FailureKind::Host => {
                Err(format!("its engine {}", failure.detail))
            }
            Some(failure) => Err(format!("a test function that {what} {}", failure.detail)),
            None => Err(format!("a test function that {what} was not stopped")),
        }
    };
    expect(&neighbour, "does nothing", Action::Nothing, 0, None)?;
    let image = neighbour.load().map_err(|failure| failure.detail)?;
    let neighbour_heap = image.ok_or("its probe does not load")?.layout().heap().start;
    let [read, write] = match boundary {
        #[cfg(target_os = "linux")]
        Boundary::Pages => [Cause::Read, Cause::Write],
        Boundary::Capabilities => {
            // If the neighbour's pages were out of reach anyway, the next check would say nothing about capabilities.
            let control = probe_function(machine, true);
            expect(
                &control,
                "is allowed to read its neighbour",
                Action::Read,
                neighbour_heap,
                None,
            )?;
            [Cause::CapabilityBounds; 2]
        }
    };
    expect(&function, "reads its neighbour", Action::Read, neighbour_heap, Some(read))?;
    expect(&function, "reads the engine", Action::Read, ENGINE + machine.page_size(), Some(read))?;
    expect(&function, "writes to the engine", Action::Write, ENGINE, Some(write))?;
    expect(&function, "makes a system call", Action::SystemCall, 0, Some(Cause::SystemCall))?;
    expect(&function, "leaves a mark", Action::Mark, 0, None)?;
    expect(&function, "looks for an earlier call's mark", Action::Mark, 0, None)
}

fn probe_function(machine: Machine, is_unbounded: bool) -> Arc<Function> {
    let interface = Interface {
        inputs: vec!["try".into()],
        outputs: vec![],
        memory: 1 << 20,
        ok_exit: vec![0],
        is_unbounded,
        ..Interface::default()
    };
    let binary = if machine == Machine::Aarch64 { PROBE_AARCH64 } else { PROBE_X86 };
    Arc::new(Function::new(
        Arc::new(Bytes::from_static(binary)),
        interface,
        Duration::from_secs(10),
    ))
}
