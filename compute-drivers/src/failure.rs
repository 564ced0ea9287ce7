//! Why a call failed, in words that its author can act on.

use std::time::Duration;

use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::layout::MAX_RUNS;
use dandelion_abi::program::{ASKED_SOCKET, GRANTED};
use dandelion_abi::tables::low_half;
use dandelion_data::units::{Size, Span};
use dandelion_data::wording::end_of;
use dandelion_data::{Code, Error, NoRoom};
use dandelion_memory_domains::{Diagnostics, Image};

use crate::asked::Asked;
use crate::host;

/// A call that gave no outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Who or what is to blame.
    pub kind: FailureKind,
    /// What happened, as the rest of a sentence that begins with the function's name.
    pub detail: String,
    /// The end of what it has printed, and then of its standard error.
    pub stderr: String,
    /// What it had asked for by then.
    pub asked: Asked,
}

/// Who or what is to blame for a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The function ended with this exit code.
    Exit(i32),
    /// The function broke a rule.
    Fault(Cause),
    /// The function cannot take the inputs that it was given.
    BadInput,
    /// The call needed more than the function's memory limit.
    OutOfMemory,
    /// The call ran past the function's deadline.
    Timeout,
    /// The call was cancelled.
    Cancelled,
    /// The process that ran it was lost, perhaps through no fault of this call. It is pure, so it
    /// can be tried again.
    Lost,
    /// The worker could not load the function or start an engine.
    Host,
    /// There was no room for it, or for its outputs, just now.
    Overloaded,
    /// Its outputs are larger than the whole budget.
    TooMuch,
    /// The host had no memory to spare for it.
    HostFull {
        /// Whether the call itself had most of that memory, so that waiting would not help.
        is_final: bool,
    },
}

/// Why the worker stops a running call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Deadline,
    Cancel,
}

impl Failure {
    /// The error that users see for this failure of `function`.
    pub fn into_error(self, function: &str) -> Error {
        let Self { kind, detail, stderr, .. } = self;
        let (code, exit_code) = match kind {
            FailureKind::Exit(exit_code) => (Code::FunctionExit, Some(exit_code)),
            FailureKind::Fault(_) | FailureKind::Lost => (Code::FunctionFault, None),
            FailureKind::BadInput => (Code::InvalidRequest, None),
            FailureKind::OutOfMemory | FailureKind::HostFull { is_final: true } => {
                (Code::OutOfMemory, None)
            }
            FailureKind::Overloaded | FailureKind::HostFull { is_final: false } => {
                (Code::Overloaded, None)
            }
            FailureKind::TooMuch => (Code::LimitExceeded, None),
            FailureKind::Timeout => (Code::Timeout, None),
            FailureKind::Cancelled | FailureKind::Host => (Code::Internal, None),
        };
        Error::new(code, format!("`{function}` {detail}"))
            .of_function(function)
            .with_exit_code(exit_code)
            .with_stderr(end_of(&stderr).into())
    }

    pub(crate) fn new(kind: FailureKind, detail: String) -> Box<Self> {
        Box::new(Self { kind, detail, stderr: String::new(), asked: Asked::default() })
    }

    pub(crate) fn host(reason: impl std::fmt::Display) -> Box<Self> {
        let mut detail = format!("could not be started: {reason}");
        // Nearly any step can meet this one.
        if detail.ends_with(&std::io::Error::from_raw_os_error(libc::EMFILE).to_string()) {
            detail += "; raise `ulimit -n`";
        }
        Self::new(FailureKind::Host, detail)
    }

    pub(crate) fn lost(reason: impl std::fmt::Display) -> Box<Self> {
        Self::new(FailureKind::Lost, format!("brought down the process that ran it ({reason})"))
    }

    /// The host ran out of memory when the call had `used` this much.
    pub(crate) fn host_full(used: usize) -> Box<Self> {
        let limit = host::memory_limit().unwrap_or(usize::MAX);
        let sizes = format!(
            "{} of the worker's {}",
            Size::of(used >> 20 << 20),
            Size::of(limit >> 20 << 20)
        );
        let is_final = host::is_most_of(used, limit);
        let detail = if is_final {
            format!(
                "ran out of memory with {sizes}; give the worker more, or have the function use less"
            )
        } else {
            format!(
                "found no more memory free, with {sizes}; try again shortly, or give the worker more"
            )
        };
        Self::new(FailureKind::HostFull { is_final }, detail)
    }

    pub(crate) fn no_room(error: NoRoom) -> Box<Self> {
        let kind = match &error {
            NoRoom::Memory(exhausted) if exhausted.is_final() => FailureKind::TooMuch,
            NoRoom::Ever(_) => FailureKind::TooMuch,
            _ => FailureKind::Overloaded,
        };
        Self::new(kind, format!("gave an output that cannot be kept: {error}"))
    }

    pub(crate) fn stdin_items() -> Box<Self> {
        let detail = "was given several items on `stdin`; call it in a `for each`, or set its `join` to `lines` or `bytes`";
        Self::new(FailureKind::BadInput, detail.into())
    }

    pub(crate) fn stopped(stop: Stop, timeout: Duration) -> Box<Self> {
        match stop {
            Stop::Cancel => Self::new(FailureKind::Cancelled, "was cancelled".into()),
            Stop::Deadline => Self::new(
                FailureKind::Timeout,
                format!(
                    "did not finish within {}; look for an endless loop, or raise its `timeout`",
                    Span(timeout)
                ),
            ),
        }
    }

    pub(crate) fn fault(fault: Fault, image: &Image) -> Box<Self> {
        let Fault { cause, value, instruction } = fault;
        let memory = Size::of(image.layout().memory);
        let place = |address: usize| match image.link_address(address) {
            Some(linked) => format!("{linked:#x} in its binary"),
            None => format!("{address:#x}"),
        };
        let out_of_memory =
            |what| Self::new(FailureKind::OutOfMemory, format!("{what}; raise its `memory`"));
        let capability =
            |kind, how| format!("reached for {}, {how} (capability {kind} fault)", place(value));
        let what = match cause {
            Cause::Exit => {
                let code = low_half(value).cast_signed();
                let hint = if code == -1 {
                    ", which is also what it is if the function never sets it"
                } else {
                    ""
                };
                return Self::new(
                    FailureKind::Exit(code),
                    format!("exited with code {code}{hint}"),
                );
            }
            Cause::StdinItems => return Self::stdin_items(),
            Cause::HeapFull if image.facts().is_program => {
                return out_of_memory(format!(
                    "used up its {memory} of memory, which also holds its inputs, its outputs and /tmp"
                ));
            }
            Cause::HeapFull => return out_of_memory(format!("used up its {memory} of memory")),
            Cause::InputsTooLarge => {
                let room = image.layout().heap().len().min(image.layout().room);
                return out_of_memory(format!(
                    "was given inputs that take {value} bytes, and has room for {room} in its {memory} of memory"
                ));
            }
            Cause::OutputsTooLarge => {
                return out_of_memory(format!("gave outputs larger than its {memory} of memory"));
            }
            Cause::Scattered => {
                let detail = format!("touched its memory in more than {MAX_RUNS} separate places; keep its data closer together");
                return Self::new(FailureKind::OutOfMemory, detail);
            }
            Cause::HostFull => return Self::host_full(value),
            Cause::ForgedOutput => {
                format!("gave an output that reaches outside its memory, from {}", place(value))
            }
            Cause::ForgedWait => "has overwritten the library OS, and cannot be resumed".into(),
            Cause::OutputName => "gave an output whose name is not UTF-8".into(),
            Cause::Read => format!("read from {}, outside its memory", place(value)),
            Cause::Write => format!("wrote to {}, outside its writable memory", place(value)),
            Cause::Jump => format!("jumped to {}, outside its code", place(value)),
            Cause::CapabilityBounds => capability("bounds", "beyond its memory or its code"),
            Cause::CapabilityTag => {
                capability("tag", "through something that is not a valid capability")
            }
            Cause::CapabilitySealed => capability("seal", "through a sealed capability"),
            Cause::CapabilityPermission => {
                capability("permission", "in a way that its capability does not permit")
            }
            Cause::StackOverflow if value == 0 => {
                "overflowed the stack of a thread; look for endless recursion, or give the thread a larger stack".into()
            }
            Cause::StackOverflow => format!(
                "overflowed its stack of {}; look for endless recursion, or move large arrays to the heap",
                Size::of(value)
            ),
            Cause::SystemCall => format!(
                "made system call {value}, which a pure function cannot; leave I/O to the composition"
            ),
            Cause::Signal => match i32::try_from(value) {
                Ok(libc::SIGILL) => "ran an illegal instruction, or aborted".into(),
                Ok(libc::SIGFPE) => "divided by zero, or overflowed a division".into(),
                Ok(libc::SIGTRAP) => "hit a breakpoint".into(),
                _ => {
                    "ran a privileged instruction, or used an invalid or misaligned address".into()
                }
            },
            Cause::Gate => "jumped into the engine, other than to its exit".into(),
            Cause::NeedsCopies => "wrote to an input that it shares".into(),
            Cause::NeedsWritableCode => {
                "ran code that it had written or loaded during the call, which only `mmu` allows; use the backend `auto`".into()
            }
            Cause::NeedsAddresses => "used up its address space; reserve less".into(),
            Cause::Interrupted => "was interrupted by a signal".into(),
        };
        let at =
            image.link_address(instruction).map(|linked| format!(" (instruction at {linked:#x})"));
        Self::new(FailureKind::Fault(cause), what + &at.unwrap_or_default())
    }

    pub(crate) fn with_diagnostics(
        mut self: Box<Self>,
        Diagnostics { stderr, printed, asked }: Diagnostics<'_>,
    ) -> Box<Self> {
        // Output with a NUL is binary data, which would not help in an error message.
        let printed = if printed.contains(&0) { &[] } else { printed };
        let gap: &[u8] =
            if printed.last().is_some_and(|&last| last != b'\n') { b"\n" } else { b"" };
        self.stderr = String::from_utf8_lossy(&[printed, gap, stderr].concat()).into();
        self.asked = Asked(asked);
        let refused: Vec<_> = Asked(asked & !GRANTED).words().collect();
        if !refused.is_empty() {
            let fix = if asked & ASKED_SOCKET == 0 {
                ""
            } else {
                "; for HTTP, give it `calls = [\"system_HTTP\"]`"
            };
            self.detail += &format!(
                " (it had asked for {}, which a pure function cannot have{fix})",
                refused.join(" and ")
            );
        }
        self
    }
}
