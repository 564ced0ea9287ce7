//! What becomes the output sets: items handed over directly, the files under `/out`, and standard output.

use dandelion_abi::tables::STDERR_KEPT;
use dandelion_data::{Item, Outputs, Set};
use smallvec::SmallVec;

use super::guest::Guest;
use super::meter::Buffer;
use super::names::{item_name, natural_order};
use super::tree::{Body, Id, OUT};
use super::{Answer, End, Errno, System};

/// A flag of `item_add`: the key counts. Without it, the result of a loop takes that of the loop's item.
const KEYED: u32 = 1;

#[derive(Default)]
pub struct Output {
    stdout: Buffer,
    stderr: Vec<u8>,
    /// Each with its set.
    items: SmallVec<[(usize, Item); 1]>,
    /// Whether the set `stdout` has been filled other than by printing.
    is_stdout_filled: bool,
    /// Whether a file under `/out` could not be made.
    pub is_incomplete: bool,
}

impl Output {
    pub fn log(&mut self, text: &[u8]) {
        // Twice what is kept, so that it seldom slides.
        if self.stderr.len() > 2 * STDERR_KEPT {
            self.stderr.drain(..self.stderr.len() - STDERR_KEPT);
        }
        self.stderr.extend_from_slice(tail(text));
    }

    pub fn stderr(&self) -> &[u8] {
        tail(&self.stderr)
    }

    pub fn printed(&self) -> &[u8] {
        tail(&self.stdout.bytes)
    }
}

fn tail(text: &[u8]) -> &[u8] {
    &text[text.len().saturating_sub(STDERR_KEPT)..]
}

impl System {
    /// Without an output of that name, what is printed is kept with standard error.
    pub(super) fn write_stdout(&mut self, data: &[u8]) -> Result<(), Errno> {
        if self.module.stdout.is_none() {
            self.output.log(data);
            return Ok(());
        }
        self.output.stdout.write(self.output.stdout.bytes.len(), data, &mut self.meter)
    }

    /// The set and key that `/out/name` stands for, where the name is `set` or `set@key`.
    pub(super) fn output_folder(&self, name: &[u8]) -> Option<(usize, u32)> {
        let name = str::from_utf8(name).ok()?;
        let (name, key) = name.split_once('@').unwrap_or((name, "0"));
        let set = self.module.interface.outputs.iter().position(|output| output == name)?;
        Some((set, key.parse().ok().filter(|_| !key.starts_with('+'))?))
    }

    /// Adds a copy of the `dandelion_item` at `item`. With null it adds none, but the set counts as filled.
    pub(super) fn item_add(
        &mut self,
        guest: &mut Guest,
        set: u32,
        item: u32,
        flags: u32,
    ) -> Answer {
        let set = set as usize;
        self.module.interface.outputs.get(set).ok_or(Errno::Invalid)?;
        self.output.is_stdout_filled |= self.module.stdout == Some(set);
        if item == 0 {
            return Ok(());
        }
        let key = u32::from_le_bytes(guest.get(item, 20)?.as_chunks().0[4]);
        let field = |index| guest.buffer(item, index).and_then(|(at, len)| guest.get(at, len));
        let (name, data) = (str::from_utf8(field(0)?).map_err(|_| End::OutputName)?, field(1)?);
        self.meter.demand(2 * Item::OVERHEAD + name.len() + data.len())?;
        let item = Item::new(data.to_vec()).with_name(name);
        self.output.items.push((set, if flags & KEYED == 0 { item } else { item.with_key(key) }));
        Ok(())
    }

    pub fn gather_outputs(&mut self) -> Result<Outputs, End> {
        let printed = self.output.stdout.finish(&mut self.meter)?;
        if self.output.is_incomplete {
            return Err(End::OutOfMemory);
        } else if self.tree.is_initialised() {
            self.gather_files()?;
        }
        match self.module.stdout.filter(|_| !self.output.is_stdout_filled) {
            Some(set) => self.output.items.push((set, Item::new(printed))),
            // The module has filled that set itself, so what it printed was for its author.
            None => self.output.log(&printed),
        }
        let items = &mut self.output.items;
        items.sort_by_key(|&(set, _)| set);
        let mut items = items.drain(..).peekable();
        let sets = (0..self.module.interface.outputs.len()).map(|set| {
            let mut next = || Some(items.next_if(|&(other, _)| other == set)?.1);
            match (next(), next()) {
                (Some(a), Some(b)) => [a, b].into_iter().chain(std::iter::from_fn(next)).collect(),
                (only, _) => only.map(Set::from).unwrap_or_default(),
            }
        });
        Ok(sets.collect())
    }

    fn gather_files(&mut self) -> Result<(), End> {
        let entries = |system: &Self, id: Id| -> Vec<_> {
            system.tree.folder(id).iter().flat_map(|it| it.entries.values().cloned()).collect()
        };
        let first = self.output.items.len();
        for (name, top) in entries(self, OUT) {
            let Some((set, key)) = self.output_folder(&name) else { continue };
            // For each open folder, the length of its path and the entries that are left.
            let (mut path, mut stack) = (Vec::new(), vec![(0, entries(self, top))]);
            while let Some((len, left)) = stack.last_mut() {
                let Some((name, id)) = left.pop() else {
                    stack.pop();
                    continue;
                };
                path.truncate(*len);
                path.extend_from_slice(&name);
                if self.tree.folder(id).is_some() {
                    path.push(b'/');
                    stack.push((path.len(), entries(self, id)));
                } else if let Some(item) = self.take_file(id, &path)? {
                    self.output.is_stdout_filled |= self.module.stdout == Some(set);
                    self.output.items.push((set, item.with_key(key)));
                }
            }
        }
        self.output.items[first..].sort_by(|(_, a), (_, b)| {
            let by_name = || natural_order(a.name().as_bytes(), b.name().as_bytes());
            a.key().cmp(&b.key()).then_with(by_name)
        });
        Ok(())
    }

    fn take_file(&mut self, id: Id, path: &[u8]) -> Result<Option<Item>, End> {
        let data = match &mut self.tree[id].body {
            Body::File(buffer) => buffer.finish(&mut self.meter)?.into(),
            // It has had another name, and counts for each.
            Body::Fixed(data) => self.meter.demand(data.len()).map(|()| data.clone())?,
            _ => return Ok(None),
        };
        let name = item_name(path);
        self.meter.demand(2 * Item::OVERHEAD + name.len())?;
        self.tree[id].body = Body::Fixed(data.clone());
        Ok(Some(Item::new(data).with_name(&name)))
    }
}
