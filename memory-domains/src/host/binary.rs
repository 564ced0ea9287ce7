//! Reads a static ELF file, which may be hostile, into pages with rights.

use std::ops::Range;

use dandelion_abi::layout::{EXECUTE, MAX_MEMORY, READ, WRITE};
use dandelion_abi::tables::{STDERR_SIZE, STDERR_SYMBOL, SYSTEM_DATA_SYMBOL, SystemData};
use dandelion_abi::{PAGE, WORD};
use dandelion_data::units::Size;
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, Sym};
use serde::{Deserialize, Serialize};

use super::scan;

/// The most `PT_LOAD` headers. Linkers write two to five.
const MAX_LOADS: usize = 8;

/// Where a fixed-address binary may lie: above the pages that catch null pointers, and below the
/// engine with room to spare.
const FIXED: Range<usize> = 0x1_0000..0x1000_0000_0000;

const DT_RELR: u32 = 36;

/// Why a file cannot be a function.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum BinaryError {
    #[error("it is {0}, not an ELF executable; build one with `dandelion cc`")]
    NotElf(&'static str),
    #[error("it is not a 64-bit little-endian ELF file; build it for x86-64 with `dandelion cc`")]
    WrongClass,
    #[error("it is built for {0}, and this worker runs x86-64; build it with `dandelion cc`")]
    WrongMachine(String),
    #[error("it is an object file or a core dump, not an executable; link it with `dandelion cc`")]
    NotExecutable,
    #[error(
        "it is dynamically linked; build it with `dandelion cc`, or link it with `-static-pie`"
    )]
    Dynamic,
    #[error(
        "it has no symbol `{SYSTEM_DATA_SYMBOL}`; build it with `dandelion cc`, and do not strip it"
    )]
    NoSystemData,
    #[error("it has {0}, which the loader does not apply; build it with `dandelion cc`")]
    Relocation(String),
    #[error(
        "it is linked at {0:#x}, outside {start:#x}..{end:#x}; link it there, or with `-static-pie`",
        start = FIXED.start, end = FIXED.end
    )]
    Address(usize),
    #[error("its segments span more than the limit of {}", Size::of(MAX_MEMORY))]
    TooLarge,
    #[error("the ELF file is damaged ({0}); build or upload it again")]
    Damaged(String),
}

impl From<object::Error> for BinaryError {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// What decides which backends can hold a binary. Kept with its registration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    /// Why it cannot share an address space with others under protection keys, if it cannot.
    pub unshareable: Option<String>,
}

/// Whole pages with the same rights, at their link addresses.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub range: Range<usize>,
    pub rights: usize,
    /// `false` for writable pages that are all zeros.
    pub has_contents: bool,
}

#[derive(Debug)]
struct Load<'a> {
    range: Range<usize>,
    rights: usize,
    bytes: &'a [u8],
}

/// A checked executable. Addresses are those that it was linked at.
#[derive(Debug)]
pub struct Binary<'a> {
    loads: Vec<Load<'a>>,
    relocations: &'a [Rela64<Le>],
    pub(super) runs: Vec<Run>,
    pub(super) is_movable: bool,
    pub(super) entry: usize,
    pub(super) system_data: usize,
    pub(super) stderr: Option<usize>,
}

impl<'a> Binary<'a> {
    /// Checks everything about `file` that does not depend on a function's settings.
    pub fn parse(file: &'a [u8]) -> Result<Self, BinaryError> {
        let header = identify(file)?;
        let headers = header.program_headers(Le, file)?;
        if headers.iter().any(|header| header.p_type(Le) == elf::PT_INTERP) {
            return Err(BinaryError::Dynamic);
        }
        let is_movable = header.e_type(Le) == elf::ET_DYN;
        let loads = loads(headers, file)?;
        let relocations = relocations(headers, file, &loads)?;
        let symbols = Symbols::read(header, file)?;
        let mut binary = Self {
            loads,
            relocations,
            runs: Vec::new(),
            is_movable,
            entry: word(header.e_entry(Le)),
            system_data: symbols.object(SYSTEM_DATA_SYMBOL).ok_or(BinaryError::NoSystemData)?,
            stderr: symbols.object(STDERR_SYMBOL),
        };
        binary.check_addresses()?;
        binary.runs = binary.cut_into_runs();
        Ok(binary)
    }

    /// Looks at all of its code.
    pub fn facts(&self) -> Facts {
        Facts { unshareable: self.unshareable() }
    }

    pub(super) fn span(&self) -> Range<usize> {
        let (first, last) = (&self.loads[0], &self.loads[self.loads.len() - 1]);
        first.range.start / PAGE * PAGE..last.range.end.next_multiple_of(PAGE)
    }

    /// Copies what belongs at `start` into `pages`, which are zeros, moved up by `shift`.
    pub(super) fn copy(&self, start: usize, pages: &mut [u8], shift: usize) {
        let mut put = |address: usize, bytes: &[u8]| {
            let (from, to) = (address.max(start), (address + bytes.len()).min(start + pages.len()));
            if from < to {
                pages[from - start..to - start]
                    .copy_from_slice(&bytes[from - address..to - address]);
            }
        };
        for load in &self.loads {
            put(load.range.start, load.bytes);
        }
        for (address, target) in self.pointers() {
            put(address, &target.wrapping_add(shift).to_le_bytes());
        }
    }

    /// Where each pointer lies, and what it points to.
    fn pointers(&self) -> impl Iterator<Item = (usize, usize)> {
        let relative =
            self.relocations.iter().filter(|r| r.r_type(Le, false) == elf::R_X86_64_RELATIVE);
        relative.map(|r| (word(r.r_offset.get(Le)), word(r.r_addend.get(Le).cast_unsigned())))
    }

    fn check_addresses(&self) -> Result<(), BinaryError> {
        let span = self.span();
        if span.len() > MAX_MEMORY {
            return Err(BinaryError::TooLarge);
        }
        if !self.is_movable && !FIXED.contains(&span.start) {
            return Err(BinaryError::Address(span.start));
        }
        let require = |what: &str, address: usize, len: usize, rights: usize| {
            let holds = |load: &Load| {
                load.rights & rights != 0
                    && load.range.contains(&address)
                    && len <= load.range.end - address
            };
            let kind = if rights == WRITE { "writable data" } else { "code" };
            let error =
                || BinaryError::Damaged(format!("{what} at {address:#x} is not in its {kind}"));
            self.loads.iter().any(holds).then_some(()).ok_or_else(error)
        };
        require("the entry point", self.entry, 1, EXECUTE)?;
        require(SYSTEM_DATA_SYMBOL, self.system_data, SystemData::SIZE, WRITE)?;
        self.stderr
            .map_or(Ok(()), |address| require(STDERR_SYMBOL, address, STDERR_SIZE, WRITE))?;
        self.pointers().try_for_each(|(address, _)| {
            let holds = |load: &Load| {
                let offset = address.checked_sub(load.range.start);
                load.rights & WRITE != 0
                    && offset.and_then(|at| load.bytes.get(at..)?.get(..WORD)).is_some()
            };
            let error = || {
                BinaryError::Relocation(format!("a relocation outside its data, at {address:#x}"))
            };
            self.loads.iter().any(holds).then_some(()).ok_or_else(error)
        })
    }

    /// A page that two segments share has the rights of both.
    fn cut_into_runs(&self) -> Vec<Run> {
        let pages = |start: usize, end: usize| start / PAGE * PAGE..end.next_multiple_of(PAGE);
        let mut parts = Vec::new();
        for load in &self.loads {
            let filled = load.range.start + load.bytes.len();
            let all = pages(load.range.start, load.range.end);
            let filled = if load.rights == READ | WRITE {
                pages(load.range.start, filled)
            } else {
                all.clone()
            };
            parts.push(Run { range: filled, rights: load.rights, has_contents: true });
            parts.push(Run { range: all, rights: load.rights, has_contents: false });
        }
        let mut edges: Vec<_> =
            parts.iter().flat_map(|part| [part.range.start, part.range.end]).collect();
        edges.sort_unstable();
        edges.dedup();

        let mut runs: Vec<Run> = Vec::new();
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
                _ if rights != 0 => runs.push(Run { range: start..end, rights, has_contents }),
                _ => {}
            }
        }
        runs
    }

    fn unshareable(&self) -> Option<String> {
        if !self.is_movable {
            return Some("it is linked at a fixed address (link it with `-static-pie`)".into());
        }
        if let Some(run) = self.runs.iter().find(|run| run.rights == READ | WRITE | EXECUTE) {
            return Some(format!(
                "its page at {:#x} is both writable and executable",
                run.range.start
            ));
        }
        // What is left is scanned as it will be mapped. Neighbouring code is one run, so nothing
        // hides across an edge; and a page of code holds no pointer, so its place changes nothing.
        self.runs.iter().filter(|run| run.rights & EXECUTE != 0).find_map(|run| {
            let mut code = vec![0; run.range.len()];
            self.copy(run.range.start, &mut code, 0);
            let hit = scan::key_changes(&code).next()?;
            let address = run.range.start + hit.offset;
            Some(format!("its code holds the bytes of `{}` at {address:#x}", hit.instruction))
        })
    }
}

struct Symbols<'a> {
    entries: &'a [elf::Sym64<Le>],
    names: &'a [u8],
}

impl<'a> Symbols<'a> {
    fn read(header: &FileHeader64<Le>, file: &'a [u8]) -> Result<Self, BinaryError> {
        let sections = header.sections(Le, file)?;
        let table = sections.symbols(Le, file, elf::SHT_SYMTAB)?;
        let names = sections.section(table.string_section()).and_then(|names| names.data(Le, file));
        Ok(Self { entries: table.symbols(), names: names.unwrap_or_default() })
    }

    /// The address of a data object. Names are compared in place, in case they never end.
    fn object(&self, name: &str) -> Option<usize> {
        let is_it = |symbol: &&elf::Sym64<Le>| {
            let text = self.names.get(symbol.st_name(Le) as usize..).unwrap_or_default();
            !symbol.is_undefined(Le) && matches!(text.strip_prefix(name.as_bytes()), Some([0, ..]))
        };
        // Global symbols come last.
        self.entries.iter().rfind(is_it).map(|symbol| word(symbol.st_value(Le)))
    }
}

fn identify(file: &[u8]) -> Result<&FileHeader64<Le>, BinaryError> {
    match file {
        [0x7F, b'E', b'L', b'F', elf::ELFCLASS64, elf::ELFDATA2LSB, ..] => {}
        [0x7F, b'E', b'L', b'F', ..] => return Err(BinaryError::WrongClass),
        [] => return Err(BinaryError::NotElf("empty")),
        [0, b'a', b's', b'm', ..] => return Err(BinaryError::NotElf("a Wasm module")),
        [b'M', b'Z', ..] => return Err(BinaryError::NotElf("a Windows program")),
        [0xCF, 0xFA, 0xED, 0xFE, ..] => return Err(BinaryError::NotElf("a macOS program")),
        _ if str::from_utf8(file).is_ok() => return Err(BinaryError::NotElf("text")),
        _ => return Err(BinaryError::NotElf("of an unknown format")),
    }
    let header = FileHeader64::<Le>::parse(file)?;
    match header.e_machine(Le) {
        elf::EM_X86_64 => {}
        elf::EM_AARCH64 => return Err(BinaryError::WrongMachine("AArch64".into())),
        other => return Err(BinaryError::WrongMachine(format!("ELF machine {other}"))),
    }
    matches!(header.e_type(Le), elf::ET_EXEC | elf::ET_DYN)
        .then_some(header)
        .ok_or(BinaryError::NotExecutable)
}

/// At least one segment, ascending, none overlapping and none near the end of the addresses.
fn loads<'a>(
    headers: &[ProgramHeader64<Le>],
    file: &'a [u8],
) -> Result<Vec<Load<'a>>, BinaryError> {
    let damaged = |what: &str| BinaryError::Damaged(what.into());
    let mut loads: Vec<Load> = Vec::new();
    for header in headers.iter().filter(|h| h.p_type(Le) == elf::PT_LOAD && h.p_memsz(Le) > 0) {
        let bytes = header.data(Le, file).map_err(|()| damaged("it ends inside a segment"))?;
        let (start, len) = (word(header.p_vaddr(Le)), word(header.p_memsz(Le)));
        if start >= FIXED.end {
            return Err(BinaryError::Address(start));
        } else if len > MAX_MEMORY {
            return Err(BinaryError::TooLarge);
        } else if bytes.len() > len || loads.last().is_some_and(|last| last.range.end > start) {
            return Err(damaged("its segments overlap or are out of order"));
        } else if loads.len() == MAX_LOADS {
            return Err(damaged(&format!("it has more than {MAX_LOADS} segments")));
        }
        let has = |flag, right| if header.p_flags(Le) & flag != 0 { right } else { 0 };
        let rights = READ | has(elf::PF_W, WRITE) | has(elf::PF_X, EXECUTE);
        if rights != READ | WRITE && len - bytes.len() > PAGE {
            return Err(damaged(
                "a segment that is not plain data is mostly missing from the file",
            ));
        }
        loads.push(Load { range: start..start + len, rights, bytes });
    }
    if loads.is_empty() { Err(damaged("it has no segments")) } else { Ok(loads) }
}

fn relocations<'a>(
    headers: &[ProgramHeader64<Le>],
    file: &'a [u8],
    loads: &[Load<'a>],
) -> Result<&'a [Rela64<Le>], BinaryError> {
    let Some(dynamic) = headers.iter().find_map(|header| header.dynamic(Le, file).transpose())
    else {
        return Ok(&[]);
    };
    let (mut address, mut len) = (0, 0);
    for entry in dynamic? {
        let value = word(entry.d_val(Le));
        match entry.tag32(Le) {
            Some(elf::DT_NULL) => break,
            Some(elf::DT_NEEDED) => return Err(BinaryError::Dynamic),
            Some(elf::DT_RELA) => address = value,
            Some(elf::DT_RELASZ) => len = value,
            Some(DT_RELR) => return Err(BinaryError::Relocation("packed relocations".into())),
            Some(elf::DT_RELSZ | elf::DT_PLTRELSZ) if value > 0 => {
                return Err(BinaryError::Relocation("relocations for a linkage table".into()));
            }
            _ => {}
        }
    }
    if len == 0 {
        return Ok(&[]);
    }
    let table: &[Rela64<Le>] = loads
        .iter()
        .find_map(|load| load.bytes.get(address.checked_sub(load.range.start)?..)?.get(..len))
        .and_then(|bytes| object::pod::slice_from_all_bytes(bytes).ok())
        .ok_or_else(|| BinaryError::Damaged("its relocations lie outside it".into()))?;
    let mut kinds = table.iter().map(|relocation| relocation.r_type(Le, false));
    match kinds.find(|&kind| !matches!(kind, elf::R_X86_64_NONE | elf::R_X86_64_RELATIVE)) {
        Some(kind) => Err(BinaryError::Relocation(format!("a relocation of type {kind}"))),
        None => Ok(table),
    }
}

fn word(value: u64) -> usize {
    usize::from_ne_bytes(value.to_ne_bytes())
}
