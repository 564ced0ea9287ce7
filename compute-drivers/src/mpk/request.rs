//! Encodes a trip, and keeps count of the contexts that the engine has.

use std::sync::Arc;

use dandelion_abi::wire::{OVERHEAD, Writer};
use dandelion_abi::x86::mpk::{INLINE, LONG, MAX_CONTEXTS, PREVIOUS, PREVIOUS_ITEM};
use dandelion_abi::{Sink, WORD};
use dandelion_memory_domains::Image;

use crate::call::borrow;
use crate::residents::Residents;
use crate::{Call, Cause, Chain, Failure, Function, Input};

/// The other half of the numbers is for what one trip loads.
const CAPACITY: usize = MAX_CONTEXTS / 2;

/// The page tables and mappings of a context.
const KERNEL_BYTES: usize = 24 << 10;

struct Resident {
    number: usize,
    image: Arc<Image>,
}

/// The worker's view of an engine's contexts. The engine loads one when it is first called.
pub(super) struct Contexts {
    residents: Residents<Resident>,
    /// Numbers that have been used and are free again; none from `next_number` on has been used.
    free: Vec<usize>,
    next_number: usize,
    /// Numbers that the engine has yet to be told to unload.
    evicted: Vec<usize>,
}

/// A request that is ready to go.
pub(super) struct Encoded {
    pub len: usize,
    pub calls: usize,
    /// Why the very first call could not be encoded. A later one just ends the trip.
    pub failure: Option<Box<Failure>>,
}

impl Contexts {
    pub fn new(budget: usize) -> Self {
        Self {
            residents: Residents::new(budget, CAPACITY),
            free: Vec::new(),
            next_number: 0,
            evicted: Vec::new(),
        }
    }

    pub fn is_light(&self, function: &Function) -> bool {
        self.residents.is_light(function)
    }

    /// Records what a context takes after a call, and gives its image.
    pub fn resize(&mut self, function: &Function, open_bytes: usize) -> Option<&Image> {
        let resident = self.residents.resize(function, |_| open_bytes)?;
        Some(&resident.image)
    }

    /// Evicts what an idle engine should not keep, and says whether the engine needs to be told.
    pub fn shrink(&mut self) -> bool {
        self.evicted.extend(self.residents.needless().into_iter().map(|resident| resident.number));
        !self.evicted.is_empty()
    }

    /// For a new engine process.
    pub fn clear(&mut self) {
        self.residents.clear();
        self.free.clear();
        self.evicted.clear();
        self.next_number = 0;
    }

    pub fn encode(&mut self, chains: &[Chain], buffer: &mut [u8]) -> Encoded {
        // Only here, so that nothing in this trip is evicted. Images may go at once: the engine
        // unloads before it runs anything.
        while let Some(resident) = self.residents.abandoned().or_else(|| self.residents.excess()) {
            self.evicted.push(resident.number);
        }
        let mut writer = Writer::new(buffer);
        writer.words([self.evicted.len()]);
        self.evicted.iter().for_each(|&number| writer.words([number]));
        self.free.append(&mut self.evicted);

        let (mut calls, mut failure) = (0, None);
        for call in chains.iter().flatten() {
            if writer.written() > LONG || self.free.is_empty() && self.next_number == MAX_CONTEXTS {
                break;
            }
            if let Err(error) = self.encode_call(call, &mut writer) {
                failure = (calls == 0).then_some(error);
                break;
            }
            calls += 1;
        }
        Encoded { len: writer.written(), calls, failure }
    }

    fn encode_call(&mut self, call: &Call, writer: &mut Writer<'_>) -> Result<(), Box<Failure>> {
        let Resident { number, image } = match self.residents.get(&call.function) {
            Some(resident) => resident,
            None => self.load(&call.function)?,
        };
        // What could never fit in the context may not fit in the channel either.
        let mut size = 0;
        for input in &call.inputs {
            if let Input::Set(set) = input {
                size += set
                    .iter()
                    .map(|item| OVERHEAD + item.name().len() + item.data().len())
                    .sum::<usize>();
            }
        }
        if size > image.layout().memory {
            return Err(Failure::fault(Cause::InputsTooLarge.with(size), image));
        }

        writer.words([*number, image.addresses().start, image.addresses().len(), 0]);
        let start = writer.written();
        for input in &call.inputs {
            match *input {
                Input::Previous { output, is_item } => {
                    writer.words([if is_item { PREVIOUS_ITEM } else { PREVIOUS }, output])
                }
                Input::Set(ref set) => {
                    writer.words([INLINE]);
                    writer.begin_set(set.len());
                    set.iter().for_each(|item| writer.item(borrow(item)));
                    writer.end_set();
                }
            }
        }
        writer.patch(start - WORD, [writer.written() - start]);
        Ok(())
    }

    #[cold]
    fn load(&mut self, function: &Arc<Function>) -> Result<&mut Resident, Box<Failure>> {
        let image = function.image()?;
        // Whatever the record says: these are the bytes that would run.
        if let Some(reason) = &image.facts().unshareable {
            return Err(Failure::host(format!("`mpk` cannot hold it: {reason}")));
        }
        let number = self.free.pop().unwrap_or_else(|| {
            self.next_number += 1;
            self.next_number - 1
        });
        let bytes = image.cost() + KERNEL_BYTES;
        Ok(self.residents.insert(function, Resident { number, image }, bytes))
    }
}
