//! Reads what an ELF file asks of the dynamic linker. Only its headers are read, and none is trusted.

use std::fs::File;
use std::io::Cursor;
use std::ops::Range;
use std::path::Path;

use dandelion_data::archive::Contents;
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as Le, ReadCache, ReadRef, StringTable};

/// The processors that functions can be built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Processor {
    X86_64,
    Aarch64,
}

#[derive(Clone, Debug)]
pub(super) struct Elf {
    pub processor: Processor,
    pub interpreter: Option<String>,
    pub needed: Vec<String>,
    /// Empty if there is a `runpath`, which replaces it.
    pub rpath: Vec<String>,
    pub runpath: Option<Vec<String>>,
    /// Where in the file its constant strings are.
    pub constants: Range<u64>,
}

impl Processor {
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }
}

/// The path of the dynamic linker that `binary` asks for, if it is a dynamically linked program.
pub fn interpreter_of(binary: &[u8]) -> Option<String> {
    let header = FileHeader64::<Le>::parse(binary).ok()?;
    interpreter(header.program_headers(Le, binary).ok()?, binary)
}

/// Whether the file at `path` is a dynamically linked program.
pub fn is_dynamic(path: &Path) -> bool {
    let elf = File::open(path).ok().and_then(|file| Elf::parse(&ReadCache::new(file)));
    elf.is_some_and(|elf| elf.interpreter.is_some())
}

impl Elf {
    /// `None` unless `contents` are a program or a library for one of the processors.
    pub fn read(contents: &Contents) -> Option<Self> {
        match contents {
            Contents::Bytes(bytes) => Self::parse(&ReadCache::new(Cursor::new(bytes))),
            Contents::Disk(path, _) => Self::parse(&ReadCache::new(File::open(path).ok()?)),
        }
    }

    fn parse<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        let header = FileHeader64::<Le>::parse(data).ok()?;
        let processor = match (header.e_type(Le), header.e_machine(Le)) {
            (elf::ET_EXEC | elf::ET_DYN, elf::EM_X86_64) => Processor::X86_64,
            (elf::ET_EXEC | elf::ET_DYN, elf::EM_AARCH64) => Processor::Aarch64,
            _ => return None,
        };
        let segments = header.program_headers(Le, data).ok()?;
        let dynamic = segments.iter().find_map(|it| it.dynamic(Le, data).ok()?).unwrap_or_default();
        let values = |tag| {
            let entries = dynamic.iter().take_while(|entry| entry.d_tag(Le) != elf::DT_NULL);
            entries.filter(move |entry| entry.d_tag(Le) == tag).map(|entry| entry.d_val(Le))
        };
        let offset = |address: u64| {
            segments.iter().filter(|it| it.p_type(Le) == elf::PT_LOAD).find_map(|load| {
                let within = address.checked_sub(load.p_vaddr(Le))?;
                load.p_offset(Le).checked_add(within).filter(|_| within < load.p_filesz(Le))
            })
        };
        let start = values(elf::DT_STRTAB).next().and_then(offset).unwrap_or(0);
        let end = start.checked_add(values(elf::DT_STRSZ).next().unwrap_or(0))?;
        let strings = StringTable::new(data, start, end);
        let texts = |tag| {
            let text = |at: u64| str::from_utf8(strings.get(at.try_into().ok()?).ok()?).ok();
            values(tag).filter_map(text).map(String::from).collect::<Vec<_>>()
        };
        let folders = |tag| Some(texts(tag).pop()?.split(':').map(String::from).collect());
        let runpath = folders(elf::DT_RUNPATH);
        let constants = header.sections(Le, data).ok().and_then(|sections| {
            let (start, size) = sections.section_by_name(Le, b".rodata")?.1.file_range(Le)?;
            Some(start..start.checked_add(size)?)
        });
        Some(Self {
            processor,
            interpreter: interpreter(segments, data),
            needed: texts(elf::DT_NEEDED),
            rpath: folders(elf::DT_RPATH).filter(|_| runpath.is_none()).unwrap_or_default(),
            runpath,
            constants: constants.unwrap_or_default(),
        })
    }
}

fn interpreter<'a>(
    segments: &[elf::ProgramHeader64<Le>],
    data: impl ReadRef<'a>,
) -> Option<String> {
    let path = segments.iter().find_map(|segment| segment.interpreter(Le, data).ok()?)?;
    // Linux refuses a longer one.
    Some(String::from_utf8_lossy(&path[..path.len().min(4096)]).into_owned())
}
