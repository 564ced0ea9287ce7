//! Reads an ELF file, which is untrusted.

use std::borrow::Cow;
use std::ops::Range;

use dandelion_abi::PAGE;
use dandelion_abi::layout::{EXECUTE, MAX_MEMORY, READ, WRITE};
use dandelion_data::units::Size;
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, Sym};

use super::Machine;

/// The most `PT_LOAD` headers. Linkers write two to five, and `patchelf` adds more.
const MAX_LOADS: usize = 32;

/// Where a fixed-address binary may lie: above the pages that catch null pointers, and below the
/// engine with room to spare.
const FIXED: Range<usize> = 0x1_0000..0x1000_0000_0000;

/// On Morello its addresses count from the base of a capability, which covers all below it too.
const RELATIVE: Range<usize> = 0..MAX_MEMORY;

/// In the header's flags: pointers are capabilities.
const PURE_CAPABILITY: u32 = 0x1_0000;

const NO_RELOCATION: u32 = 0;

/// Why a file cannot be a function.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum BinaryError {
    #[error("it is {0}, not an ELF executable or a Wasm module; build one with `dandelion cc`")]
    NotElf(&'static str),
    #[error("it is not a 64-bit little-endian ELF file; build it with `dandelion cc`")]
    WrongClass,
    #[error(
        "it is built for ELF machine {0}, not for x86-64 or AArch64; build it with `dandelion cc`"
    )]
    WrongMachine(u16),
    #[error(
        "its pointers are capabilities, and the tables of a function hold integers; build it with `-mabi=aapcs`, as `dandelion cc --target morello` does"
    )]
    PureCapability,
    #[error("it is an {0} program, and this worker was built without a library OS for those; {fix}", fix = if *.0 == Machine::Aarch64 { "run `rustup component add rust-src`, and build the worker again" } else { "run it on an x86-64 worker" })]
    NoLibos(Machine),
    #[error("it is an object file or a core dump, not an executable; link it with `dandelion cc`")]
    NotExecutable,
    #[error("it is a shared library, not a program; name the executable that uses it")]
    Library,
    #[error("it has {0}, which the loader does not apply; build it with `dandelion cc`")]
    Relocation(String),
    #[error("it is linked at {0:#x}, outside {1:#x?}; link it there, or with `-static-pie`")]
    Address(usize, Range<usize>),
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

/// A segment to load, at its link address.
#[derive(Debug)]
pub(super) struct Load<'a> {
    pub range: Range<usize>,
    pub rights: usize,
    pub bytes: Cow<'a, [u8]>,
}

/// An executable.
pub(super) struct Elf<'a> {
    file: &'a [u8],
    header: &'a FileHeader64<Le>,
    headers: &'a [ProgramHeader64<Le>],
    pub machine: Machine,
    pub loads: Vec<Load<'a>>,
    pub symbols: Symbols<'a>,
}

impl<'a> Elf<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, BinaryError> {
        let (header, machine) = identify(file)?;
        let headers = header.program_headers(Le, file)?;
        let elf = Self {
            file,
            header,
            headers,
            machine,
            loads: loads(headers, file)?,
            symbols: Symbols::read(header, file)?,
        };
        if !elf.is_dynamic() && elf.dynamic()?.any(|(tag, _)| tag == elf::DT_NEEDED) {
            return Err(BinaryError::Library);
        }
        let start = elf.loads[0].range.start;
        let allowed = if machine == Machine::Aarch64 { RELATIVE } else { FIXED };
        if elf.is_movable() || allowed.contains(&start) {
            Ok(elf)
        } else {
            Err(BinaryError::Address(start, allowed))
        }
    }

    pub fn is_movable(&self) -> bool {
        self.header.e_type(Le) == elf::ET_DYN
    }

    /// Whether it names a dynamic linker.
    pub fn is_dynamic(&self) -> bool {
        self.headers.iter().any(|header| header.p_type(Le) == elf::PT_INTERP)
    }

    pub fn entry(&self) -> usize {
        word(self.header.e_entry(Le))
    }

    /// Its read-only executable segments, each with its address.
    pub fn code_segments(&self) -> Vec<(usize, &[u8])> {
        let code = self.loads.iter().filter(|load| load.rights == READ | EXECUTE);
        code.map(|load| (load.range.start, &*load.bytes)).collect()
    }

    /// The parts of those that hold instructions alone, as far as it says which those are.
    pub fn code_sections(&self) -> Vec<(usize, &[u8])> {
        let sections = self.header.section_headers(Le, self.file).unwrap_or_default().iter();
        let code =
            sections.filter(|section| section.sh_flags(Le) & u64::from(elf::SHF_EXECINSTR) != 0);
        let loaded = code.filter_map(|section| {
            let (start, len) = (word(section.sh_addr(Le)), word(section.sh_size(Le)));
            let mut loads = self.loads.iter().filter(|load| load.rights == READ | EXECUTE);
            Some((start, loads.find_map(|load| load.get(start, len))?))
        });
        loaded.take(MAX_LOADS).collect()
    }

    /// The address and number of its program headers, which a C library looks at as it starts. The
    /// number is 0 if they are not loaded.
    pub fn loaded_headers(&self) -> (usize, usize) {
        let offset = self.header.e_phoff(Le);
        let mut loads = self.headers.iter().filter(|header| header.p_type(Le) == elf::PT_LOAD);
        let address = loads.find_map(|load| {
            let inside = offset
                .checked_sub(load.p_offset(Le))
                .filter(|&inside| inside < load.p_filesz(Le))?;
            load.p_vaddr(Le).checked_add(inside)
        });
        address.map_or((0, 0), |address| (word(address), self.headers.len()))
    }

    /// The address and the target of each relative relocation, for a binary that does not relocate itself.
    pub fn pointers(&self) -> Result<Vec<(usize, usize)>, BinaryError> {
        let (mut address, mut len) = (0, 0);
        for (tag, value) in self.dynamic()? {
            match tag {
                elf::DT_RELA => address = value,
                elf::DT_RELASZ => len = value,
                elf::DT_RELR => return Err(BinaryError::Relocation("packed relocations".into())),
                elf::DT_RELSZ | elf::DT_PLTRELSZ if value > 0 => {
                    return Err(BinaryError::Relocation("relocations for a linkage table".into()));
                }
                _ => {}
            }
        }
        let bytes = if len == 0 {
            Some(&[][..])
        } else {
            self.loads.iter().find_map(|load| load.get(address, len))
        };
        let table: &[Rela64<Le>] = bytes
            .and_then(|bytes| object::pod::slice_from_all_bytes(bytes).ok())
            .ok_or_else(|| BinaryError::Damaged("its relocations lie outside it".into()))?;
        let relative = match self.machine {
            Machine::X86_64 => elf::R_X86_64_RELATIVE,
            Machine::Wasm => NO_RELOCATION,
            Machine::Aarch64 => elf::R_AARCH64_RELATIVE,
        };
        let pointer = |relocation: &Rela64<Le>| {
            let (kind, address) = (relocation.r_type(Le, false), word(relocation.r_offset.get(Le)));
            if kind != relative {
                Err(BinaryError::Relocation(format!("a relocation of type {kind}")))
            } else if !self
                .loads
                .iter()
                .any(|load| load.rights & WRITE != 0 && load.get(address, 8).is_some())
            {
                Err(BinaryError::Relocation(format!(
                    "a relocation outside its data, at {address:#x}"
                )))
            } else {
                Ok((address, word(relocation.r_addend.get(Le).cast_unsigned())))
            }
        };
        table
            .iter()
            .filter(|relocation| relocation.r_type(Le, false) != NO_RELOCATION)
            .map(pointer)
            .collect()
    }

    fn dynamic(&self) -> Result<impl Iterator<Item = (i64, usize)>, BinaryError> {
        let entries = self
            .headers
            .iter()
            .find_map(|header| header.dynamic(Le, self.file).transpose())
            .transpose()?;
        let pairs =
            entries.unwrap_or_default().iter().map(|entry| (entry.tag(Le), word(entry.d_val(Le))));
        Ok(pairs.take_while(|&(tag, _)| tag != elf::DT_NULL))
    }
}

impl Load<'_> {
    fn get(&self, address: usize, len: usize) -> Option<&[u8]> {
        self.bytes.get(address.checked_sub(self.range.start)?..)?.get(..len)
    }
}

pub(super) struct Symbols<'a> {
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

    /// The address of a symbol. Names are compared in place, since one may lack its NUL.
    pub fn object(&self, name: &str) -> Option<usize> {
        let is_it = |symbol: &&elf::Sym64<Le>| {
            let text = self.names.get(symbol.st_name(Le) as usize..).unwrap_or_default();
            !symbol.is_undefined(Le) && matches!(text.strip_prefix(name.as_bytes()), Some([0, ..]))
        };
        // Global symbols come last.
        self.entries.iter().rfind(is_it).map(|symbol| word(symbol.st_value(Le)))
    }
}

fn identify(file: &[u8]) -> Result<(&FileHeader64<Le>, Machine), BinaryError> {
    match file {
        [0x7F, b'E', b'L', b'F', elf::ELFCLASS64, elf::ELFDATA2LSB, ..] => {}
        [0x7F, b'E', b'L', b'F', ..] => return Err(BinaryError::WrongClass),
        [] => return Err(BinaryError::NotElf("empty")),
        [b'M', b'Z', ..] => return Err(BinaryError::NotElf("a Windows program")),
        [0xCF, 0xFA, 0xED, 0xFE, ..] => return Err(BinaryError::NotElf("a macOS program")),
        _ if str::from_utf8(file).is_ok() => return Err(BinaryError::NotElf("text")),
        _ => return Err(BinaryError::NotElf("of an unknown format")),
    }
    let header = FileHeader64::<Le>::parse(file)?;
    let machine = match header.e_machine(Le) {
        elf::EM_X86_64 => Machine::X86_64,
        elf::EM_AARCH64 if header.e_flags(Le) & PURE_CAPABILITY == 0 => Machine::Aarch64,
        elf::EM_AARCH64 => return Err(BinaryError::PureCapability),
        other => return Err(BinaryError::WrongMachine(other)),
    };
    matches!(header.e_type(Le), elf::ET_EXEC | elf::ET_DYN)
        .then_some((header, machine))
        .ok_or(BinaryError::NotExecutable)
}

/// The `PT_LOAD` segments. There is at least one; they ascend, do not overlap, and are far enough from the
/// end of the address space that sums cannot overflow.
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
            return Err(BinaryError::Address(start, FIXED));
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
        loads.push(Load { range: start..start + len, rights, bytes: bytes.into() });
    }
    // Otherwise the loader would scan the same bytes many times.
    if loads.iter().map(|load| load.bytes.len()).sum::<usize>() > file.len() + MAX_LOADS * PAGE {
        return Err(damaged("its segments overlap in the file"));
    }
    if loads.is_empty() { Err(damaged("it has no segments")) } else { Ok(loads) }
}

fn word(value: u64) -> usize {
    usize::from_ne_bytes(value.to_ne_bytes())
}
