//! `system_Transact`: optimistic concurrency control over JSON objects. It reads them, lets a pure step
//! decide what to write, and writes that unless any of them has changed meanwhile.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use dandelion_data::wording::quoted;
use dandelion_data::{Bytes, Code, Error, Item, Set};
use dandelion_store::state::{Effect, Reply, StateError, parse_json};
use tokio::sync::{Mutex, MutexGuard};

use super::{Call, json, unpack};
use crate::function::{IoCall, IoError, IoFunction, IoFuture, Properties};
use crate::handle::Callee;

/// The name of the function that makes a transaction.
pub const TRANSACT: &str = "system_Transact";

/// How often a step is run before the transaction gives up.
const MAX_TRIES: usize = 1000;

const STRIPES: usize = 256;

#[derive(Default)]
pub(super) struct Transact {
    locks: StripedLocks,
}

/// Transactions that have met a conflict queue on these, or each of N would be run N times. They only save
/// work: the check of versions is what makes a transaction correct.
struct StripedLocks(RandomState, Box<[Mutex<()>]>);

impl Default for StripedLocks {
    fn default() -> Self {
        Self(RandomState::new(), (0..STRIPES).map(|_| Mutex::new(())).collect())
    }
}

impl StripedLocks {
    /// The locks of these objects, in one global order, so that taking them cannot deadlock.
    fn of(&self, names: &[String]) -> Vec<&Mutex<()>> {
        let index = |name| usize::from(self.0.hash_one(name).to_le_bytes()[0]) % STRIPES;
        names.iter().map(index).collect::<BTreeSet<_>>().into_iter().map(|it| &self.1[it]).collect()
    }
}

impl IoFunction for Transact {
    fn name(&self) -> &str {
        TRANSACT
    }

    fn inputs(&self) -> &[&str] {
        &["step", "names", "arguments"]
    }

    fn outputs(&self) -> &[&str] {
        &["result"]
    }

    fn properties(&self) -> Properties {
        Properties { uses_state: true, calls_by_name: true, ..Properties::default() }
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(
            async move { self.transact(Call::new(self, &call)?).await.map_err(IoError::Coded) },
        )
    }
}

impl Transact {
    async fn transact(&self, call: Call<'_>) -> Result<Vec<Set>, Error> {
        let step = call.text(0)?;
        check_step(&call, &step)?;
        let names = json::names(&call, 1)?;
        let locks = self.locks.of(&names);
        let mut is_contended = locks.iter().any(|it| it.try_lock().is_err());
        let mut held: Vec<MutexGuard<'_, ()>> = Vec::new();
        for _ in 0..MAX_TRIES {
            for lock in &locks[held.len()..] {
                if is_contended {
                    held.push(lock.lock().await);
                }
            }
            let (values, read) = json::read(&call, &names).await?;
            let inputs = vec![values, call.inputs[2].clone()];
            let mut outputs = call.run.call(&step, inputs).await?.into_iter();
            let [writes, result] = [(); 2].map(|()| outputs.next().unwrap_or_default());
            let writes = writes.iter().map(|item| write(&step, item)).collect::<Result<_, _>>()?;
            let result = vec![result];
            match call.run.commit(Effect::Write { read, writes }, Some(&result)).await? {
                Err(StateError::Stale) => is_contended = true,
                Ok(Reply::Repeated(step)) => return unpack(call.run.objects(), step.result?).await,
                reply => return Ok(reply.map(|_| result)?),
            }
        }
        let detail = format!(
            "others changed its objects under it {MAX_TRIES} times in a row; try again shortly"
        );
        Err(Error::new(Code::Overloaded, detail))
    }
}

/// No other name is suggested: as with `system_Call`, the name may come from a caller who may not list names.
fn check_step(call: &Call<'_>, name: &str) -> Result<(), Error> {
    let Callee { inputs, outputs, effect } = call.run.find(name).ok_or_else(|| {
        let detail = format!(
            "there is no function or composition called {}; register it, or correct the name",
            quoted(name)
        );
        Error::new(Code::NotFound, detail)
    })?;
    let problem = if !(1..=2).contains(&inputs) || !(1..=2).contains(&outputs) {
        "must take the values and perhaps arguments, and give the writes and perhaps a result"
            .into()
    } else if let Some(callee) = effect {
        format!("may be run several times, so it cannot call `{callee}`; do that before or after")
    } else {
        return Ok(());
    };
    Err(Error::new(Code::InvalidComposition, format!("the step `{name}` {problem}")))
}

fn write(step: &str, item: &Item) -> Result<(String, Option<Bytes>), Error> {
    if item.name().is_empty() {
        let detail = format!("`{step}` gave a write with no name; name each after its object");
        return Err(Error::new(Code::InvalidRequest, detail));
    }
    Ok((item.name().into(), parse_json(item.name(), item.data())?))
}
