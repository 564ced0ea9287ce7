//! An executable as it will be mapped: a bare function as it is, and a program joined with the library OS.

use std::ops::Range;

use dandelion_abi::layout::{EXECUTE, Libos, MAX_MEMORY, READ, WRITE};
use dandelion_abi::morello::{CAPABILITY, GATE, RETURN_SYMBOL};
use dandelion_abi::paging::{EXCEPTION_SYMBOL, PAGING_SYMBOL, REQUEST_SYMBOL};
use dandelion_abi::program::SYSTEM_CALL_SYMBOL;
use dandelion_abi::tables::{STDERR_SIZE, STDERR_SYMBOL, SYSTEM_DATA_SYMBOL, SystemData};
use dandelion_rewrite::{Patch, Rewrite, aarch64, go, x86};
use serde::{Deserialize, Serialize};

use super::elf::{BinaryError, Elf, Load};
use super::{Machine, overlay, scan};

/// The properties of a binary that decide which backends can run it. They are stored with its registration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    /// What it is built for.
    #[serde(default, skip_serializing_if = "Machine::is_default")]
    pub machine: Machine,
    /// Why it cannot share an address space with others, if it cannot.
    pub unshareable: Option<String>,
    /// Whether it is a program, and not a bare function.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_program: bool,
    /// Whether it is dynamically linked. Only its snapshot then shows whether it can share an address space.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_dynamic: bool,
    /// Whether it is for AArch64 and linked at a fixed address, so that its addresses must count from
    /// the base of its capabilities.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_base_offsets: bool,
}

/// A checked executable. Addresses are those that it was linked at.
#[derive(Debug)]
pub struct Binary<'a> {
    loads: Vec<Load<'a>>,
    /// The address and the target of each relative relocation. A program applies its own, but not the library OS.
    pointers: Vec<(usize, usize)>,
    pub(super) patches: Vec<Patch>,
    pub(super) parts: Vec<Part>,
    /// How much of the span came from the user's file.
    pub(super) own_len: usize,
    pub(super) machine: Machine,
    pub(super) is_movable: bool,
    pub(super) entry: usize,
    pub(super) system_data: usize,
    pub(super) stderr: Option<usize>,
    /// Where it wants the capability that ends its call.
    pub(super) return_slot: Option<usize>,
    pub(super) program: Option<Program>,
}

/// What only a program has. To an engine, the function is the library OS, which then starts the program.
#[derive(Clone, Copy, Debug)]
pub(super) struct Program {
    pub entry: usize,
    pub headers: usize,
    pub header_count: usize,
    pub is_dynamic: bool,
    pub has_go_hooks: bool,
    /// Its `own` addresses are those of the library OS's binary alone.
    pub libos: Libos,
}

/// Whole pages with the same rights.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub range: Range<usize>,
    pub rights: usize,
    /// `false` for writable pages that are all zeros.
    pub has_contents: bool,
}

impl<'a> Binary<'a> {
    /// Checks everything about `file` that does not depend on a function's settings. Unless it is a
    /// bare function, it is joined with the executable that `libos` gives for its machine.
    pub fn parse(
        file: &'a [u8],
        libos: fn(Machine) -> Option<&'static [u8]>,
    ) -> Result<Self, BinaryError> {
        let elf = Elf::parse(file)?;
        require(&elf.loads, "the entry point", elf.entry(), 1, EXECUTE)?;
        let mut binary = match elf.symbols.object(SYSTEM_DATA_SYMBOL).filter(|_| !elf.is_dynamic())
        {
            Some(system_data) => Self::bare(elf, system_data)?,
            None => {
                let libos = libos(elf.machine).ok_or(BinaryError::NoLibos(elf.machine))?;
                Self::program(elf, Elf::parse(libos)?)?
            }
        };
        if binary.span().len() > MAX_MEMORY {
            return Err(BinaryError::TooLarge);
        }
        binary.parts = binary.cut_into_parts();
        Ok(binary)
    }

    fn bare(elf: Elf<'a>, system_data: usize) -> Result<Self, BinaryError> {
        let stderr = elf.symbols.object(STDERR_SYMBOL);
        require(&elf.loads, SYSTEM_DATA_SYMBOL, system_data, SystemData::SIZE, WRITE)?;
        stderr.map_or(Ok(()), |address| {
            require(&elf.loads, STDERR_SYMBOL, address, STDERR_SIZE, WRITE)
        })?;
        let return_slot =
            elf.symbols.object(RETURN_SYMBOL).filter(|_| elf.machine == Machine::Aarch64);
        if let Some(address) = return_slot {
            require(&elf.loads, RETURN_SYMBOL, address, CAPABILITY, WRITE)?;
            if address % CAPABILITY != 0 {
                return Err(BinaryError::Damaged(format!(
                    "{RETURN_SYMBOL} is not aligned to 16 bytes"
                )));
            }
        }
        let mut binary = Self {
            pointers: elf.pointers()?,
            patches: Vec::new(),
            parts: Vec::new(),
            own_len: span(&elf.loads, elf.machine).len(),
            machine: elf.machine,
            is_movable: elf.is_movable(),
            entry: elf.entry(),
            system_data,
            stderr,
            return_slot,
            program: None,
            loads: elf.loads,
        };
        binary.append_code(gate(binary.machine), 0);
        Ok(binary)
    }

    /// After the program come its gate, the trampolines of its system calls, and then the library OS. A dynamically
    /// linked program gets only its addresses here, and the library OS maps it there.
    fn program(elf: Elf<'a>, libos: Elf<'a>) -> Result<Self, BinaryError> {
        let (own, page) = (span(&elf.loads, elf.machine), elf.machine.page_size());
        let (gate, is_dynamic) = (gate(elf.machine), elf.is_dynamic());
        let segments = |rights| elf.loads.iter().filter(move |load| load.rights & rights != 0);
        let [all, data] = [READ, WRITE]
            .map(|rights| Vec::from_iter(segments(rights).map(|it| (it.range.start, &*it.bytes))));
        let go = (elf.machine == Machine::X86_64).then(|| go::Plan::new(&all, &data)).flatten();
        let rewrite: Box<dyn Rewrite> = match elf.machine {
            // A Go program makes its own system calls, even beside a C library.
            _ if is_dynamic && go.is_none() => Box::new(x86::Plan::new(&[])),
            Machine::Aarch64 => Box::new(aarch64::Plan::new(&elf.code_sections())),
            Machine::X86_64 | Machine::Wasm => Box::new(x86::Plan::new(&elf.code_segments())),
        };
        let hooks_start = own.end + gate.len() + rewrite.trampolines_len();
        let base =
            (hooks_start + go.as_ref().map_or(0, go::Plan::trampolines_len)).next_multiple_of(page);
        let symbol = |name| {
            let missing =
                || BinaryError::Damaged(format!("this build's library OS has no `{name}`"));
            libos.symbols.object(name).map(|address| base + address).ok_or_else(missing)
        };
        let entries = Libos {
            system_call: symbol(SYSTEM_CALL_SYMBOL)?,
            exception: symbol(EXCEPTION_SYMBOL)?,
            request: symbol(REQUEST_SYMBOL)?,
            paging: symbol(PAGING_SYMBOL)?,
            own: [base, base + span(&libos.loads, elf.machine).end],
        };
        let (mut trampolines, mut patches) =
            rewrite.build(own.end + gate.len(), entries.system_call);
        let has_drawn = symbol(go::HAS_DRAWN_SYMBOL)?;
        let hooks = go.and_then(|go| go.build(hooks_start, entries.system_call, has_drawn));
        let has_go_hooks = hooks.is_some();
        if let Some((code, more)) = hooks {
            trampolines.extend(code);
            patches.extend(more);
        }
        let mut pointers: Vec<_> =
            libos.pointers()?.into_iter().map(|(at, to)| (base + at, base + to)).collect();
        if elf.machine == Machine::Aarch64 && !is_dynamic {
            // The trampolines jump through this address, which moves with the binary.
            pointers.push((own.end + gate.len() + aarch64::ENTRY_OFFSET, entries.system_call));
        }

        let (headers, header_count) = elf.loaded_headers();
        let reserved =
            || vec![Load { range: own.clone(), rights: READ | WRITE, bytes: Vec::new().into() }];
        let mut binary = Self {
            pointers,
            patches,
            parts: Vec::new(),
            own_len: own.len(),
            machine: elf.machine,
            is_movable: elf.is_movable(),
            entry: base + libos.entry(),
            system_data: symbol(SYSTEM_DATA_SYMBOL)?,
            stderr: Some(symbol(STDERR_SYMBOL)?),
            return_slot: None,
            program: Some(Program {
                entry: elf.entry(),
                headers,
                header_count,
                is_dynamic,
                has_go_hooks,
                libos: entries,
            }),
            loads: if is_dynamic { reserved() } else { elf.loads },
        };
        binary.append_code([gate, trampolines].concat(), base - own.end);
        let moved =
            |load: Load<'a>| Load { range: base + load.range.start..base + load.range.end, ..load };
        binary.loads.extend(libos.loads.into_iter().map(moved));
        Ok(binary)
    }

    /// Whether it is a dynamically linked program.
    pub fn is_dynamic(&self) -> bool {
        self.program.is_some_and(|program| program.is_dynamic)
    }

    /// Adds pages of at least `len` bytes after its own.
    fn append_code(&mut self, code: Vec<u8>, len: usize) {
        let (start, len) = (self.span().end, len.max(code.len()));
        if len > 0 {
            self.loads.push(Load {
                range: start..start + len,
                rights: READ | EXECUTE,
                bytes: code.into(),
            });
        }
    }

    /// Works out its [`Facts`], which scans all of its code.
    pub fn facts(&self) -> Facts {
        Facts {
            machine: self.machine,
            unshareable: self.unshareable(),
            is_program: self.program.is_some(),
            is_dynamic: self.is_dynamic(),
            needs_base_offsets: self.machine == Machine::Aarch64 && !self.is_movable,
        }
    }

    pub(super) fn span(&self) -> Range<usize> {
        span(&self.loads, self.machine)
    }

    /// Copies what belongs at `start` into `pages`, which are zeros, moved up by `shift`.
    pub(super) fn copy(&self, start: usize, pages: &mut [u8], shift: usize) {
        self.loads.iter().for_each(|load| overlay(start, pages, load.range.start, &load.bytes));
        // The library OS patches a binary that it maps.
        self.patches
            .iter()
            .filter(|_| !self.is_dynamic())
            .for_each(|(address, bytes)| overlay(start, pages, *address, bytes));
        for &(address, target) in &self.pointers {
            overlay(start, pages, address, &target.wrapping_add(shift).to_le_bytes());
        }
    }

    /// A page that two segments share has the rights of both.
    fn cut_into_parts(&self) -> Vec<Part> {
        let page = self.machine.page_size();
        let pages = |start: usize, end: usize| start / page * page..end.next_multiple_of(page);
        let mut parts = Vec::new();
        for load in &self.loads {
            let filled = load.range.start + load.bytes.len();
            let all = pages(load.range.start, load.range.end);
            let filled = if load.rights == READ | WRITE {
                pages(load.range.start, filled)
            } else {
                all.clone()
            };
            parts.push(Part { range: filled, rights: load.rights, has_contents: true });
            parts.push(Part { range: all, rights: load.rights, has_contents: false });
        }
        let mut edges: Vec<_> =
            parts.iter().flat_map(|part| [part.range.start, part.range.end]).collect();
        edges.sort_unstable();
        edges.dedup();

        let mut runs: Vec<Part> = Vec::new();
        for &[start, end] in edges.array_windows() {
            let here = || parts.iter().filter(|part| part.range.contains(&start));
            let rights = here().fold(0, |rights, part| rights | part.rights);
            let has_contents = here().any(|part| part.has_contents);
            match runs.last_mut() {
                Some(last)
                    if (last.range.end, last.rights, last.has_contents)
                        == (start, rights, has_contents) =>
                {
                    last.range.end = end;
                }
                _ if rights != 0 => runs.push(Part { range: start..end, rights, has_contents }),
                _ => {}
            }
        }
        runs
    }

    fn unshareable(&self) -> Option<String> {
        let has_capabilities = self.machine == Machine::Aarch64;
        if !self.is_movable && !has_capabilities {
            return Some("it is linked at a fixed address (link it with `-static-pie`)".into());
        }
        if let Some(run) = self.parts.iter().find(|run| run.rights == READ | WRITE | EXECUTE) {
            return Some(format!(
                "its page at {:#x} is both writable and executable",
                run.range.start
            ));
        }
        if has_capabilities {
            return None;
        }
        // The code is scanned as it will be mapped. Adjacent code is one run, so no instruction can hide
        // across a boundary. Code has no relocations, so its load address does not change its bytes.
        self.parts.iter().filter(|run| run.rights & EXECUTE != 0).find_map(|run| {
            let mut code = vec![0; run.range.len()];
            self.copy(run.range.start, &mut code, 0);
            let hit = scan::key_changes(&code).next()?;
            let address = run.range.start + hit.offset;
            Some(format!("its code holds the bytes of `{}` at {address:#x}", hit.instruction))
        })
    }
}

/// The exit gate of a Morello compartment must lie inside it, with room for its capability.
fn gate(machine: Machine) -> Vec<u8> {
    match machine {
        Machine::X86_64 | Machine::Wasm => Vec::new(),
        Machine::Aarch64 => [GATE.map(u32::to_le_bytes).as_flattened(), &[0; CAPABILITY]].concat(),
    }
}

fn span(loads: &[Load<'_>], machine: Machine) -> Range<usize> {
    let page = machine.page_size();
    loads[0].range.start / page * page..loads[loads.len() - 1].range.end.next_multiple_of(page)
}

fn require(
    loads: &[Load<'_>],
    what: &str,
    address: usize,
    len: usize,
    rights: usize,
) -> Result<(), BinaryError> {
    let holds = |load: &Load| {
        load.rights & rights != 0
            && load.range.contains(&address)
            && len <= load.range.end - address
    };
    let kind = if rights == WRITE { "writable data" } else { "code" };
    let error = || BinaryError::Damaged(format!("{what} at {address:#x} is not in its {kind}"));
    loads.iter().any(holds).then_some(()).ok_or_else(error)
}
