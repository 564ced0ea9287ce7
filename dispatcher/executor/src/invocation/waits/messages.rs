//! Reads the requests that a function makes, which are untrusted, and writes their replies.

use std::borrow::Cow;

use dandelion_abi::Data;
use dandelion_abi::message::{self, ITEM_HEADER, Message};
use dandelion_data::units::Size;
use dandelion_data::wording::{listed, quoted, suggestion};
use dandelion_data::{Bytes, Code, Error, Item, MAX_NAME, Outputs, Set};
use dandelion_io_functions::state::TRANSACT;
use dandelion_registry::{Catalog, Entry};

/// Looking for a similar name is slow, so only a call's first requests get that.
const SUGGESTIONS: usize = 16;

/// The callee and the inputs of the request with this `number` by `caller`, whose `memory` bounds them. The error is the reply.
pub(super) fn read_request<'a>(
    bytes: &Bytes,
    number: usize,
    caller: &Entry,
    memory: usize,
    catalog: &'a Catalog,
) -> Result<(&'a Entry, Outputs), Error> {
    let invalid = |detail: String| Error::new(Code::InvalidRequest, detail);
    let message =
        Message::parse(bytes).ok_or_else(|| invalid("the request is not a message".into()))?;
    let name = name_in(message.name);
    check_allowed(&name, number, caller)?;
    let callee = catalog.get(&name).ok_or_else(|| catalog.not_found("function", &name))?;
    if message.set_count > callee.inputs.len() {
        let names = listed(callee.inputs.iter().map(|port| port.name.as_str()));
        return Err(invalid(format!(
            "`{name}` is given {} inputs, but its inputs are: {names}",
            message.set_count
        )));
    } else if bytes.len() + message.item_count * Item::OVERHEAD > memory {
        let detail = format!(
            "the {} items for `{name}` are more than the `memory` of `{}` allows; pass fewer, or raise that",
            message.item_count, caller.name
        );
        return Err(Error::new(Code::TooLarge, detail));
    }
    let item = |item: dandelion_abi::ItemRef<'_>| {
        let name = str::from_utf8(item.name)
            .map_err(|_| invalid("the name of an item is not UTF-8".into()))?;
        let data =
            if let Data::Here(data) = item.data { bytes.slice_ref(data) } else { Bytes::new() };
        Ok(item.key.into_iter().fold(Item::new(data).with_name(name), Item::with_key))
    };
    let sets =
        message.sets().map(|set| set.map(item).collect::<Result<Vec<_>, Error>>().map(Set::from));
    let mut inputs: Outputs = sets.collect::<Result<_, _>>()?;
    inputs.resize(callee.inputs.len(), Set::default());
    if name == TRANSACT {
        let mut steps = inputs.iter().take(1).flatten().map(|it| it.data().trim_ascii());
        steps.try_for_each(|step| check_allowed(&name_in(step), number, caller))?;
    }
    Ok((callee, inputs))
}

fn name_in(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME + 1)])
}

fn check_allowed(name: &str, number: usize, caller: &Entry) -> Result<(), Error> {
    let allowed = || caller.callees().iter().map(String::as_str);
    if allowed().any(|it| it == name) {
        return Ok(());
    }
    let hint =
        (number < SUGGESTIONS).then(|| suggestion(name, allowed())).filter(|it| !it.is_empty());
    let fix = hint.unwrap_or_else(|| "; add that to its `calls`".into());
    Err(Error::new(
        Code::InvalidRequest,
        format!("`{}` may not call {}{fix}", caller.name, quoted(name)),
    ))
}

/// Fails if `outputs` could never fit in `memory`. It does not need their bytes.
pub(super) fn check_size(outputs: &[Set], memory: usize) -> Result<(), Error> {
    let size = size_of_reply(outputs);
    if size <= memory {
        return Ok(());
    }
    let (size, memory) = (Size::of(size), Size::of(memory));
    let detail = format!(
        "the reply takes {size}, and the function has {memory}; ask for less, or raise its `memory`"
    );
    Err(Error::new(Code::TooLarge, detail))
}

fn size_of_reply(outputs: &[Set]) -> usize {
    let items = outputs.iter().flatten().map(|item| ITEM_HEADER + item.name().len() + item.size());
    8 + 4 * outputs.len() + items.sum::<usize>()
}

/// The reply for `result`, which holds no references.
pub(super) fn write_reply(result: Result<&[Set], &Error>) -> Bytes {
    match result {
        Ok(outputs) => write("", outputs),
        Err(error) => {
            let texts = [error.detail(), error.stderr().unwrap_or_default()];
            write(
                error.code().as_str(),
                &[texts.into_iter().map(|text| Item::new(text.to_owned())).collect()],
            )
        }
    }
}

fn write(name: &str, sets: &[Set]) -> Bytes {
    let mut bytes = Vec::with_capacity(name.len() + size_of_reply(sets));
    let sets = sets
        .iter()
        .map(|set| set.iter().map(|it| (it.name().as_bytes(), it.own_key(), &it.data()[..])));
    message::write(name.as_bytes(), sets, |piece| bytes.extend_from_slice(piece));
    bytes.into()
}

/// A hash of some requests.
pub(super) fn digest(bytes: &[u8]) -> u128 {
    u128::from_le_bytes(blake3::hash(bytes).as_bytes().as_chunks().0[0])
}
