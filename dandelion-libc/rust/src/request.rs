//! Calls of other functions. `abi/src/message.rs` defines their encoding.

use std::fmt::Display;
use std::str::FromStr;
use std::{hint, mem};

use crate::{Error, Item, Result, Set, calls};

/// One input of a call: anything that makes an [`Item`], or several items. `None` is an empty set.
pub trait Input {
    /// Its items.
    fn into_items(self) -> Vec<Item>;
}

impl<T: Into<Item>> Input for T {
    fn into_items(self) -> Vec<Item> {
        vec![self.into()]
    }
}

impl Input for Vec<Item> {
    fn into_items(self) -> Vec<Item> {
        self
    }
}

impl Input for Option<Item> {
    fn into_items(self) -> Vec<Item> {
        Vec::from_iter(self)
    }
}

impl Input for Set {
    fn into_items(self) -> Vec<Item> {
        self.iter().cloned().collect()
    }
}

/// All the inputs of a call: one [`Input`], a tuple of up to eight, or a `Vec` of sets.
pub trait Inputs {
    /// The items of each input.
    fn into_sets(self) -> Vec<Vec<Item>>;
}

impl<T: Input> Inputs for T {
    fn into_sets(self) -> Vec<Vec<Item>> {
        vec![self.into_items()]
    }
}

impl Inputs for Vec<Vec<Item>> {
    fn into_sets(self) -> Vec<Vec<Item>> {
        self
    }
}

impl Inputs for () {
    fn into_sets(self) -> Vec<Vec<Item>> {
        Vec::new()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Input, $($rest: Input),*> Inputs for ($first, $($rest),*) {
            #[allow(non_snake_case, reason = "each value is named after its type")]
            fn into_sets(self) -> Vec<Vec<Item>> {
                let ($first, $($rest),*) = self;
                vec![$first.into_items(), $($rest.into_items()),*]
            }
        }
        tuples!($($rest)*);
    };
}
tuples!(A B C D E F G H);

/// Calls an I/O function, a function or a composition that the setting `calls` names, and waits.
///
/// ```no_run
/// let page = dandelion::call("system_HTTPGet", "https://example.com/")?;
/// let visits: i64 = dandelion::call("system_JSONIncrement", ("visits", "", "1"))?.parse()?;
/// println!("{visits}: {}", page.text()?);
/// # Ok::<(), dandelion::Error>(())
/// ```
pub fn call(name: &str, inputs: impl Inputs) -> Result<Reply> {
    start(name, inputs).wait()
}

/// Starts a [`call`], and returns at once. All that have been started are made concurrently at the next wait.
pub fn start(name: &str, inputs: impl Inputs) -> Pending {
    let descriptor = encode(name, &inputs.into_sets()).ok_or(EFBIG).and_then(|request| {
        let descriptor = calls::start(&request);
        wipe(request);
        descriptor
    });
    Pending { name: name.into(), descriptor }
}

const EBADF: usize = 9;
const EFBIG: usize = 27;

/// A call that is under way. Dropping it cancels the call, though what that has changed stays changed.
#[derive(Debug)]
#[must_use = "dropping it cancels the call"]
pub struct Pending {
    name: String,
    /// Or the `errno` with which it has failed to start.
    descriptor: Result<usize, usize>,
}

impl Pending {
    /// Waits for the call. Other threads run meanwhile.
    pub fn wait(mut self) -> Result<Reply> {
        let bytes = self.receive().map_err(|errno| self.refusal(errno))?;
        let message = decode(&bytes);
        wipe(bytes);
        let (code, outputs) = message.ok_or_else(|| self.refusal(EBADF))?;
        if code.is_empty() {
            return Ok(Reply { name: mem::take(&mut self.name), outputs });
        }
        let mut texts = outputs.iter().flatten().map(|it| String::from_utf8_lossy(it.data()));
        let mut text = || texts.next().unwrap_or_default().into();
        Err(Error::of_call(&code, text(), text()))
    }

    fn receive(&mut self) -> Result<Vec<u8>, usize> {
        let mut bytes = vec![0; calls::reply(self.descriptor?, &mut [])?];
        calls::reply(self.descriptor?, &mut bytes)?;
        self.descriptor = Err(EBADF);
        Ok(bytes)
    }

    fn refusal(&self, errno: usize) -> Error {
        let (code, reason) = match errno {
            1 => ("invalid_request", "this function has no `calls`; name it in that setting"),
            12 => ("out_of_memory", "there is no room for it; pass less, or raise `memory`"),
            24 => ("limit_exceeded", "too many calls and files are open; make fewer at once"),
            EFBIG => ("too_large", "its inputs are 4 GiB or more; pass less"),
            38 => ("invalid_request", "this is outside Dandelion; use `dandelion run`"),
            _ => ("internal", "its descriptor has been closed or changed"),
        };
        Error::of_call(code, format!("cannot call `{}`: {reason}", self.name), String::new())
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Ok(descriptor) = self.descriptor {
            calls::cancel(descriptor);
        }
    }
}

/// The outputs of a call.
#[derive(Clone, Debug)]
pub struct Reply {
    name: String,
    outputs: Vec<Vec<Item>>,
}

impl Reply {
    /// The items of an output, by its place among the callee's. There are none beyond the last.
    pub fn output(&self, index: usize) -> &[Item] {
        self.outputs.get(index).map_or(&[], Vec::as_slice)
    }

    /// The items of each output.
    pub fn into_outputs(self) -> Vec<Vec<Item>> {
        self.outputs
    }

    /// The items of its first output.
    pub fn into_items(self) -> Vec<Item> {
        self.outputs.into_iter().next().unwrap_or_default()
    }

    /// The only item of its first output. To have none, or several, is an error.
    pub fn item(&self) -> Result<&Item> {
        match self.output(0) {
            [item] => Ok(item),
            items => Err(Error::new(format!(
                "`{}` has returned {} items, and not one; read them with `output`",
                self.name,
                items.len()
            ))),
        }
    }

    /// The [text](Item::text) of that item.
    pub fn text(&self) -> Result<&str> {
        self.item()?.text()
    }

    /// [Parses](Item::parse) that item.
    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.item()?.parse()
    }

    /// Reads that item as [JSON](Item::json).
    #[cfg(feature = "serde")]
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T> {
        self.item()?.json()
    }
}

/// Frees bytes that would otherwise be a part of every later continuation.
fn wipe(mut bytes: Vec<u8>) {
    bytes.fill(0);
    hint::black_box(&bytes);
}

/// Returns `None` if the request is too long.
fn encode(name: &str, sets: &[Vec<Item>]) -> Option<Vec<u8>> {
    let items = sets.iter().flatten().map(|it| 16 + it.name.len() + it.data.len());
    let size = items.chain([8 + name.len() + 4 * sets.len()]).try_fold(0, usize::checked_add)?;
    u32::try_from(size).ok()?;
    let number = |number: usize| u32::try_from(number).unwrap_or(u32::MAX).to_le_bytes();
    let mut bytes = Vec::with_capacity(size);
    bytes.extend(number(name.len()));
    bytes.extend(name.as_bytes());
    bytes.extend(number(sets.len()));
    for set in sets {
        bytes.extend(number(set.len()));
        for item in set {
            let header = [item.name.len(), item.data.len(), item.key.is_some().into()];
            bytes.extend(header.map(number).as_flattened());
            bytes.extend(item.key().to_le_bytes());
            bytes.extend(item.name.as_bytes());
            bytes.extend(item.data());
        }
    }
    Some(bytes)
}

/// The code of a reply, which is empty for success, and its sets.
fn decode(bytes: &[u8]) -> Option<(String, Vec<Vec<Item>>)> {
    let mut reader = Reader(bytes);
    let len = reader.number()?;
    let code = String::from_utf8_lossy(reader.take(len)?).into();
    let sets =
        (0..reader.number()?).map(|_| (0..reader.number()?).map(|_| reader.item()).collect());
    Some((code, sets.collect::<Option<_>>()?))
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: u32) -> Option<&'a [u8]> {
        let taken;
        (taken, self.0) = self.0.split_at_checked(len as usize)?;
        Some(taken)
    }

    fn number(&mut self) -> Option<u32> {
        self.take(4)?.try_into().ok().map(u32::from_le_bytes)
    }

    fn item(&mut self) -> Option<Item> {
        let [name, data, _, key] = [self.number()?, self.number()?, self.number()?, self.number()?];
        let name = String::from_utf8_lossy(self.take(name)?);
        Some(Item::from(self.take(data)?).with_name(name).with_key(key))
    }
}
