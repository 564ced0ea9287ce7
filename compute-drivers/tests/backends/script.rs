//! Scripts for `script.c`, a program that does what a function could do in place of its library OS.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use dandelion_abi::PAGE;
use dandelion_abi::engine::EXIT;
use dandelion_abi::paging::Request;
use dandelion_compute_drivers::{Code, Failure, Function, Interface, Machine, file_in_memory};
use dandelion_data::archive::Files;
use dandelion_data::{Bytes, Item, Set};
use dandelion_memory_domains::{Binary, Image};
use memchr::memmem;

use crate::rig::{Build, MIB, Rig, interface};

/// The pages of each area that [`Action::Check`] reads.
pub const AREA: usize = 32;
pub const AREAS: [Base; 6] =
    [Base::Data, Base::Zeros, Base::Early, Base::Late, Base::Heap, Base::Stack];

/// What [`Action::Check`] notes in a pristine context: no dirt, and the sum of its ones.
pub const PRISTINE: [usize; 2] = [0, AREA * PAGE / 8 + 1];

/// As in `script.c`.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Note = 1,
    Load,
    Store,
    Soil,
    Check,
    Request,
    Protect,
    Unmap,
    Reserve,
    Sweep,
    Catch,
    Run,
    Pause,
    Wait,
}

/// What a word counts from, as in `script.c`.
#[derive(Clone, Copy, Debug)]
pub enum Base {
    None,
    Data,
    Zeros,
    /// Mapped during start-up.
    Early,
    /// Mapped in the call.
    Late,
    Heap,
    Stack,
    Archive,
    Paging,
    System,
    Binary = 12,
    /// The library OS's table of mappings.
    Table,
}

pub type Word = (Base, usize);

#[derive(Clone, Debug)]
pub struct Step(pub Action, pub Vec<Word>);

pub fn number(value: usize) -> Word {
    (Base::None, value)
}

pub fn request(request: Request, words: &[Word]) -> Step {
    Step(Action::Request, [&[number(request.number())], words].concat())
}

fn encode(script: &[Step]) -> Vec<u8> {
    let words = script.iter().flat_map(|Step(action, given)| {
        let mut words = [*action as usize, 0, 0, 0, 0, 0, 0];
        for (index, &(base, word)) in given.iter().enumerate() {
            words[1] |= (base as usize) << (8 * index);
            words[2 + index] = word;
        }
        words
    });
    words.flat_map(usize::to_le_bytes).collect()
}

pub fn input(script: &[Step]) -> Set {
    Item::new(encode(script)).into()
}

/// What a script has noted.
pub fn notes(outputs: &[Set]) -> Vec<usize> {
    let words = outputs[0].iter().flat_map(|item| item.data().as_chunks().0);
    words.copied().map(usize::from_le_bytes).collect()
}

/// A program with one archive.
#[derive(Debug)]
struct WithArchive(Bytes, Bytes);

impl Code for WithArchive {
    fn read(&self) -> io::Result<Bytes> {
        Ok(self.0.clone())
    }

    fn archives(&self) -> io::Result<Vec<File>> {
        Ok(vec![file_in_memory(&self.1)?])
    }

    fn fingerprint(&self) -> usize {
        self.0.len()
    }
}

fn libos(machine: Machine) -> Option<&'static [u8]> {
    Some(match machine {
        #[cfg(target_arch = "x86_64")]
        Machine::X86_64 => include_bytes!(concat!(env!("OUT_DIR"), "/libos-x86_64")),
        _ => include_bytes!(concat!(env!("OUT_DIR"), "/libos-aarch64")),
    })
}

/// An archive whose one file is `contents`.
pub fn archive(contents: Vec<u8>) -> Bytes {
    let mut files = Files::default();
    files.add("file", contents).unwrap();
    let mut bytes = Vec::new();
    files.write("app", &mut bytes).unwrap();
    bytes.into()
}

pub fn settings() -> Interface {
    Interface {
        inputs: vec!["stdin".into()],
        outputs: vec!["stdout".into()],
        arguments: vec!["script".into()],
        snapshot: true,
        ..interface(0, 8 * MIB)
    }
}

/// The image of `script.c` with `archive`, outside any engine.
pub fn image(build: Build, archive: &[u8], settings: &Interface) -> Image {
    let (file, archives) = (build.program("script.c"), vec![file_in_memory(archive).unwrap()]);
    Image::load(&Arc::default(), &Binary::parse(&file, libos).unwrap(), settings, archives, 0)
        .unwrap()
}

/// `script.c`, which follows `start_up` before its snapshot. Its heap's area begins `memory` into the heap.
pub fn program(build: Build, settings: Interface, start_up: &[Step]) -> Arc<Function> {
    let archive = archive(vec![0xA7; AREA * PAGE]);
    let image = image(build, &archive, &settings);
    let (layout, start) = (image.layout(), image.layout().span().start);
    let file = image.segments().iter().find(|it| it.archive().is_some()).unwrap();
    let places = [
        layout.heap().start + layout.memory,
        layout.stack().start,
        file.start,
        layout.libos.paging,
        layout.system_data,
        layout.libos.request,
    ];
    // Only the gate of a compartment moves with the binary.
    let gate = if build.is_morello { layout.compartment.gate - start } else { EXIT };
    let given = places.map(|place| (place - start).to_le_bytes());
    let given = [given.as_flattened(), &gate.to_le_bytes(), &encode(start_up)].concat();
    let mut binary = build.program("script.c").to_vec();
    let at = memmem::find(&binary, b"GIVEN...").unwrap() + 8;
    binary[at..][..given.len()].copy_from_slice(&given);
    let code = Arc::new(WithArchive(binary.into(), archive));
    Arc::new(Function::new(code, settings, Duration::from_secs(60)))
}

impl Rig {
    /// What `program` notes as it follows `script`.
    pub fn follow(
        &mut self,
        program: &Arc<Function>,
        script: &[Step],
    ) -> Result<Vec<usize>, Box<Failure>> {
        self.call(program.latest(), [input(script)]).map(|outputs| notes(&outputs))
    }
}
