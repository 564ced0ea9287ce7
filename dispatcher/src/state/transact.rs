//! `system_Transact`: reads JSON objects, lets a pure step decide, and writes unless any has changed.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use dandelion_data::{Item, Set};
use dandelion_store::state::{Effect, Reply, StateError, parse_json};
use tokio::sync::{Mutex, MutexGuard};

use super::{Call, Verb, json};
use crate::durable::unpack;
use crate::invocation::{Invocation, Reach};
use crate::registry::{Entry, Kind};
use crate::{Code, Error};
use dandelion_data::wording::quoted;

/// How often a step is run before the transaction gives up.
const MAX_TRIES: usize = 1000;

const TURNSTILES: usize = 256;

pub(crate) static TRANSACT: Verb = Verb {
    name: "system_Transact",
    inputs: &["step", "names", "arguments"],
    outputs: &["result"],
    call: |call| Box::pin(transact(call)),
};

/// Transactions that have met a conflict take turns, or each of a crowd would be run once for every
/// other. What keeps them right is only the check of versions.
pub(crate) struct Turnstiles(RandomState, Box<[Mutex<()>]>);

impl Default for Turnstiles {
    fn default() -> Self {
        Self(RandomState::new(), (0..TURNSTILES).map(|_| Mutex::new(())).collect())
    }
}

impl Turnstiles {
    /// In one order for everybody.
    fn of(&self, names: &[String]) -> Vec<&Mutex<()>> {
        let index = |name| usize::from(self.0.hash_one(name).to_le_bytes()[0]) % TURNSTILES;
        names.iter().map(index).collect::<BTreeSet<_>>().into_iter().map(|it| &self.1[it]).collect()
    }
}

async fn transact(call: Call<'_>) -> Result<Vec<Set>, Error> {
    let (step, names) = (find_step(&call)?, json::names(&call, 1)?);
    let turnstiles = call.shared.turnstiles.of(&names);
    let mut is_contended = turnstiles.iter().any(|it| it.try_lock().is_err());
    let mut turns: Vec<MutexGuard<'_, ()>> = Vec::new();
    for _ in 0..MAX_TRIES {
        for turnstile in &turnstiles[turns.len()..] {
            if is_contended {
                turns.push(turnstile.lock().await);
            }
        }
        let (values, read) = json::read(&call, &names).await?;
        let inputs = [values, call.inputs[2].clone()].into_iter().take(step.inputs.len()).collect();
        let mut outputs =
            Invocation::within(call.shared, call.catalog, step, inputs, Reach::HereIfAble, None)
                .await?
                .0?
                .into_iter();
        let [writes, result] = [(); 2].map(|()| outputs.next().unwrap_or_default());
        let writes = writes.iter().map(|item| write(step, item)).collect::<Result<_, _>>()?;
        let (effect, result) = (Effect::Write { read, writes }, vec![result]);
        let reply = match call.entry {
            Some(entry) => {
                let packed = entry.pack(&result).await?;
                entry.log(effect, Some(Ok(packed.parcel.clone()))).await
            }
            None => call.shared.state.change(effect).await,
        };
        match reply {
            Err(StateError::Stale) => is_contended = true,
            Ok(Reply::Repeated(step)) => return unpack(call.shared, step.result?).await,
            reply => return Ok(reply.map(|_| result)?),
        }
    }
    let detail = format!(
        "others changed its objects under it {MAX_TRIES} times in a row; try again shortly"
    );
    Err(Error::new(Code::Overloaded, detail))
}

/// As with `system_Call`, the name may come from a caller who may not list names.
fn find_step<'a>(call: &Call<'a>) -> Result<&'a Entry, Error> {
    let name = call.text(0)?;
    let step = call.catalog.get(&name).filter(|step| step.kind() != Kind::Io).ok_or_else(|| {
        let detail = format!(
            "there is no function or composition called {}; register it, or correct the name",
            quoted(&name)
        );
        Error::new(Code::NotFound, detail)
    })?;
    let problem = if !(1..=2).contains(&step.inputs.len()) || !(1..=2).contains(&step.outputs.len())
    {
        "must take the values and perhaps arguments, and give the writes and perhaps a result"
            .into()
    } else if let Some(callee) = call.catalog.effect_of(step) {
        format!("may be run several times, so it cannot call `{callee}`; do that before or after")
    } else {
        return Ok(step);
    };
    Err(Error::new(Code::InvalidComposition, format!("the step `{name}` {problem}")))
}

fn write(step: &Entry, item: &Item) -> Result<(String, Option<crate::Bytes>), Error> {
    if item.name().is_empty() {
        let detail =
            format!("`{}` gave a write with no name; name each after its object", step.name);
        return Err(Error::new(Code::InvalidRequest, detail));
    }
    Ok((item.name().into(), parse_json(item.name(), item.data())?))
}
