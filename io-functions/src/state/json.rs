//! `system_JSON…`.

use dandelion_data::{Error, Item, Set};
use dandelion_store::state::{Effect, View, check_name, parse_json};

use super::{Call, Operation, field_path};

/// Up to this many objects are read on the thread that asks.
const FEW: usize = 16;

/// How many names of a list are read before they are charged.
const PAGE: usize = 1000;

pub(super) static OPERATIONS: [Operation; 4] = [
    Operation {
        name: "system_JSONGet",
        inputs: &["names"],
        outputs: &["values"],
        call: |call| Box::pin(async move { Ok(vec![read(&call, &names(&call, 0)?).await?.0]) }),
    },
    Operation {
        name: "system_JSONList",
        inputs: &["prefix"],
        outputs: &["names"],
        call: |call| Box::pin(list(call)),
    },
    Operation {
        name: "system_JSONSet",
        inputs: &["names", "values"],
        outputs: &["versions"],
        call: |call| Box::pin(set(call)),
    },
    Operation {
        name: "system_JSONIncrement",
        inputs: &["name", "field", "by"],
        outputs: &["sum"],
        call: |call| Box::pin(increment(call)),
    },
];

pub(super) fn names(call: &Call<'_>, input: usize) -> Result<Vec<String>, Error> {
    let names = call.lines(input)?;
    names.iter().try_for_each(|name| check_name("JSON object", name))?;
    Ok(names)
}

/// The objects as they all were at one moment, and their versions.
pub(super) async fn read(
    call: &Call<'_>,
    names: &[String],
) -> Result<(Set, Vec<(String, u64)>), Error> {
    let (state, mut held) = (call.run.state(), call.budget.reservation());
    let (is_few, names) = (names.len() <= FEW, names.to_vec());
    let look = move |view: &View| {
        let (mut values, mut versions) = (Vec::new(), Vec::new());
        for name in names {
            let (value, version) =
                view.json(&name)?.map_or(("null".into(), 0), |it| (it.data, it.position));
            if let Err(exhausted) = held.grow(value.len()) {
                return Ok(Err(Error::from(exhausted)));
            }
            values.push(Item::new(value).with_name(&name));
            versions.push((name, version));
        }
        Ok(Ok((values.into(), versions)))
    };
    if is_few { state.read(look).await? } else { state.read_large(look).await? }
}

/// The names that begin with a prefix, as they all were at one moment.
async fn list(call: Call<'_>) -> Result<Vec<Set>, Error> {
    let (prefix, mut held) = (call.prefix(0)?, call.budget.reservation());
    let look = move |view: &View| {
        let (mut names, mut after) = (Vec::new(), None);
        loop {
            let page = view.json_names(&prefix, after.as_deref(), PAGE)?;
            let size = page.iter().map(|name| Item::OVERHEAD + name.len()).sum();
            if let Err(exhausted) = held.grow(size) {
                return Ok(Err(Error::from(exhausted)));
            }
            after = page.get(PAGE - 1).cloned();
            names.extend(page.into_iter().map(Item::new));
            if after.is_none() {
                return Ok(Ok(vec![names.into()]));
            }
        }
    };
    call.run.state().read_large(look).await?
}

async fn set(call: Call<'_>) -> Result<Vec<Set>, Error> {
    let (names, values) = (names(&call, 0)?, &call.inputs[1]);
    if names.len() != values.len() {
        let problem =
            format!("has {} items for {} names; give one for each", values.len(), names.len());
        return Err(call.invalid(1, problem));
    }
    let write =
        |(name, value): (String, &Item)| parse_json(&name, value.data()).map(|json| (name, json));
    let writes = names.into_iter().zip(values).map(write).collect::<Result<_, _>>()?;
    call.change(Effect::Write { read: Vec::new(), writes }).await
}

async fn increment(call: Call<'_>) -> Result<Vec<Set>, Error> {
    let (name, path, by) =
        (call.text(0)?.into(), field_path(&call.text(1)?), call.number(2, None)?);
    call.change(Effect::Increment { name, path, by }).await
}
