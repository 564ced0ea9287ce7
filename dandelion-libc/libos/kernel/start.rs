//! Starts the program as Linux's `execve` would: maps it and its dynamic linker, and fills its stack.

use alloc::vec::Vec;
use core::ops::Range;

use dandelion_abi::layout::{EXECUTE, READ, WRITE};
use dandelion_abi::program::IS_RUNTIME;
use dandelion_vfs::NodeId;

use crate::arch::{self, Frame};
use crate::errno::{EINVAL, ENOENT, Result, require};
use crate::kernel::Kernel;
use crate::kernel::go;
use crate::kernel::process::USER_ID;
use crate::platform::{self, has_flag, manifest, page_size};
use crate::user;

const PT_LOAD: usize = 1;
const PT_INTERP: usize = 3;
const HEADER_SIZE: usize = 56;

/// The word of `N` bytes at `offset`, or 0 beyond the end.
fn field<const N: usize>(file: &[u8], offset: usize) -> usize {
    let bytes = file.get(offset..).and_then(<[u8]>::first_chunk::<N>).unwrap_or(&[0; N]);
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | usize::from(byte))
}

/// A program header.
struct Header {
    kind: usize,
    rights: usize,
    in_file: Range<usize>,
    in_memory: Range<usize>,
}

fn headers(file: &[u8]) -> impl Iterator<Item = Header> + Clone {
    (0..field::<2>(file, 56)).map(move |index| {
        let at = field::<8>(file, 32) + index * HEADER_SIZE;
        let [offset, address, _, filled, len] =
            [8, 16, 24, 32, 40].map(|offset| field::<8>(file, at + offset));
        let right = |flag, right| if field::<4>(file, at + 4) & flag != 0 { right } else { 0 };
        let rights = READ | right(2, WRITE) | right(1, EXECUTE);
        Header {
            kind: field::<4>(file, at),
            rights,
            in_file: offset..offset + filled,
            in_memory: address..address + len,
        }
    })
}

/// Where an ELF file has its sections of instructions.
#[cfg(target_arch = "aarch64")]
pub fn code_sections(file: &[u8]) -> impl Iterator<Item = Range<usize>> {
    const INSTRUCTIONS: usize = 4;
    let sections = (0..field::<2>(file, 60)).map(|index| field::<8>(file, 40) + index * 64);
    let code = sections.filter(|at| field::<8>(file, at + 8) & INSTRUCTIONS != 0);
    code.map(|at| field::<8>(file, at + 24)..field::<8>(file, at + 24) + field::<8>(file, at + 32))
}

impl Kernel {
    pub fn start(&mut self, frame: &mut Frame) {
        let features = arch::features(manifest().features);
        let (linker, entry) =
            if manifest().binary == 0 { (0, manifest().entry) } else { self.load_dynamic() };
        let stack_pointer = self.fill_stack(linker, features).unwrap_or_else(|_| platform::fail(1));
        frame.start(entry, stack_pointer);
    }

    /// Returns where the dynamic linker is, and its entry point.
    fn load_dynamic(&mut self) -> (usize, usize) {
        let binary = platform::binary();
        let name =
            headers(binary).find(|it| it.kind == PT_INTERP).and_then(|it| binary.get(it.in_file));
        let name = name.unwrap_or_default().split(|&byte| byte == 0).next().unwrap_or_default();
        let mut load = || {
            self.map_segments(binary, manifest().shift, b"")?;
            self.apply_patches(platform::patches().collect())?;
            self.prepare_tree();
            let node = self.vfs.lookup(NodeId::ROOT, name, true)?;
            let linker = self.fixed_contents(node)?.ok_or(ENOENT)?;
            require(
                linker.starts_with(b"\x7fELF")
                    && field::<2>(linker, 18) == arch::ELF_MACHINE.into(),
                EINVAL,
            )?;
            let end = headers(linker)
                .filter(|it| it.kind == PT_LOAD)
                .map(|it| it.in_memory.end)
                .max()
                .ok_or(EINVAL)?;
            let base = self.space().find_free(end.next_multiple_of(page_size()))?.start;
            self.map_segments(linker, base, name)?;
            Ok::<_, crate::errno::Halt>((base, base + field::<8>(linker, 24)))
        };
        load().unwrap_or_else(|_| {
            let advice =
                b"; deploy the program with the command line, which bundles its libraries\n";
            platform::log(&[b"dandelion: cannot load the dynamic linker ", name, advice].concat());
            platform::fail(127)
        })
    }

    /// Maps the segments of the ELF `file` at `path`, moved up by `shift`.
    fn map_segments(&mut self, file: &[u8], shift: usize, path: &[u8]) -> Result<()> {
        let loads = headers(file).filter(|it| it.kind == PT_LOAD && !it.in_memory.is_empty());
        let mut code = Vec::new();
        for Header { rights, in_file, in_memory, .. } in loads {
            let start = in_memory.start.wrapping_add(shift);
            let (pages, lead) = (
                start / page_size() * page_size()
                    ..(start + in_memory.len()).next_multiple_of(page_size()),
                start % page_size(),
            );
            let offset = in_file.start.checked_sub(lead).ok_or(EINVAL)?;
            // What follows the data in the file must not show in the zeros after it.
            let contents =
                if rights & WRITE == 0 { file } else { file.get(..in_file.end).ok_or(EINVAL)? };
            self.space().remove(&pages);
            self.map_contents(pages.clone(), rights, contents, offset)?;
            code.extend((rights & EXECUTE != 0).then_some((pages, offset)));
        }
        code.into_iter()
            .try_for_each(|(pages, offset)| self.rewrite_library(path, pages, file, offset))
    }

    /// Returns the stack pointer.
    fn fill_stack(&mut self, linker: usize, features: usize) -> Result {
        let manifest = manifest();
        // Clear of where each call's exit address goes.
        let mut top = manifest.stack_end - 64;
        let mut push = |bytes: &[u8]| {
            top -= bytes.len() + 1;
            user::put(top, bytes).map(|_| top)
        };
        // Before `main`, a program's random bytes would only end its start-up. A runtime's have a use.
        let mut random = [0xA5; 16];
        if has_flag(IS_RUNTIME) {
            self.world().random_bytes(&mut random);
        }
        let (random, machine) = (push(&random)?, push(arch::MACHINE.as_bytes())?);
        self.process.random_address = random;
        // The strings follow each other in order, as programs that overwrite them expect.
        let mut strings: Vec<_> =
            platform::strings().skip(manifest.input_count + manifest.output_count).collect();
        let memory_limit = go::memory_limit(&strings[manifest.argument_count..]);
        strings.extend(memory_limit.as_deref());
        let mut strings = strings.into_iter().rev().map(push).collect::<Result<Vec<_>>>()?;
        strings.reverse();
        let (arguments, variables) = strings.split_at(manifest.argument_count);
        let auxiliary = [
            [3, manifest.headers],
            [4, HEADER_SIZE],
            [5, manifest.header_count],
            [6, page_size()],
            [7, linker],
            [9, manifest.entry],
            [11, USER_ID],
            [12, USER_ID],
            [13, USER_ID],
            [14, USER_ID],
            [15, machine],
            [16, features],
            // `AT_CLKTCK`, `AT_SECURE`, `AT_RANDOM`, `AT_EXECFN` and `AT_MINSIGSTKSZ`.
            [17, 100],
            [23, 0],
            [25, random],
            [31, arguments.first().copied().unwrap_or(machine)],
            [51, 5120],
            [0, 0],
        ];
        let words =
            [&[arguments.len()], arguments, &[0], variables, &[0], auxiliary.as_flattened()]
                .concat();
        let start = (top - size_of_val(&words[..])) & !15;
        self.process.auxiliary = start + size_of_val(&words[..]) - size_of_val(&auxiliary)
            ..start + size_of_val(&words[..]);
        (start..)
            .step_by(8)
            .zip(words)
            .try_for_each(|(address, word)| user::write(address, word).map(drop))?;
        Ok(start)
    }
}
