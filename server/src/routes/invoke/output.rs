//! Encodes an invocation's outputs as raw bytes or as JSON, and adds the reply's headers.

use std::io::{BufWriter, Write};
use std::{io, slice};

use dandelion_buffers::Draft;
use dandelion_data::wording::{choose_from, tamed};
use dandelion_data::{Item, LARGE, NoRoom};
use dandelion_dispatcher::{Error, Join, Outcome, Target};
use dandelion_service::DispatcherExt;
use http::header::{ACCEPT, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};

use crate::blocking_pool::SMALL;
use crate::charge::Charge;
use crate::error::invalid;
use crate::reply::{Content, add_trace};
use crate::tenant::TenantState;
use crate::wire::headers::{BACKEND, CACHE, SERVER_TIMING};
use crate::wire::{Raw, SETS_TYPE, StepTiming, write_sets};

/// The most steps in `Server-Timing`. Clients and proxies refuse headers that are too long.
const MAX_TIMINGS: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Output {
    Json,
    Raw(Raw),
}

impl Output {
    /// The form that the request asks for, checked before anything runs.
    pub fn choose(
        target: &Target,
        headers: &HeaderMap,
        picked: Option<&str>,
        join: Option<&str>,
    ) -> Result<Self, Error> {
        let join = join.map(str::parse).transpose().map_err(invalid)?;
        let picked = picked.map(|name| position(target, name)).transpose()?;
        let output = match Raw::choose(target.outputs(), picked, join) {
            Some(raw) => Self::Raw(raw),
            None if join.is_some() => {
                return Err(invalid("`join` applies to one output; pick it with `output=NAME`"));
            }
            None => Self::Json,
        };
        let accept = headers.get(ACCEPT).map_or(&[][..], HeaderValue::as_bytes);
        Ok(if accept.eq_ignore_ascii_case(SETS_TYPE.as_bytes()) { Self::Json } else { output })
    }

    /// Adds the reply's headers.
    pub fn add_headers(self, target: &Target, outcome: &Outcome, headers: &mut HeaderMap) {
        let content_type = match self {
            Self::Json => const { HeaderValue::from_static(SETS_TYPE) },
            Self::Raw(Raw { index, .. }) => {
                let declared = target.content_type(&target.outputs()[index].name);
                match declared.and_then(|declared| HeaderValue::from_str(declared).ok()) {
                    Some(declared) => {
                        // A page that a function made must not act with this server's origin.
                        let sandbox = const { HeaderValue::from_static("sandbox") };
                        headers.insert(CONTENT_SECURITY_POLICY, sandbox);
                        declared
                    }
                    None => const { HeaderValue::from_static("application/octet-stream") },
                }
            }
        };
        headers.insert(CONTENT_TYPE, content_type);
        let backends = match outcome.backends() {
            [only] => Some(HeaderValue::from_static(only)),
            others => list(others.iter().map(|&name| name.into()), ","),
        };
        if let Some(backends) = backends {
            headers.insert(BACKEND, backends);
        }
        add_trace(headers, outcome.trace());
        if let Some(is_hit) = outcome.is_cache_hit() {
            let word = HeaderValue::from_static(if is_hit { "hit" } else { "miss" });
            headers.insert(CACHE, word);
        }
        let steps = outcome.steps().iter().take(MAX_TIMINGS);
        if let Some(steps) = list(steps.map(|step| StepTiming::from(step).to_string()), ", ") {
            headers.insert(SERVER_TIMING, steps);
        }
    }

    /// The reply's body, which takes over `charge`.
    pub async fn encode(
        self,
        tenant: &TenantState,
        outcome: Outcome,
        mut charge: Charge,
    ) -> Result<Content, Error> {
        if let Self::Raw(Raw { index, join }) = self
            && let Some((name, set)) = outcome.outputs().nth(index)
        {
            match (&**set, join) {
                ([item], None | Some(Join::Bytes)) => {
                    // A large item is in a buffer, which does its own accounting.
                    charge.resize(if item.place().is_some() { 0 } else { item.size() })?;
                    return Ok(Content::charged(item.data().clone(), charge));
                }
                (_, None) => return Err(Raw::not_one_item(name, set.len())),
                _ => {}
            }
        }
        // The run released its outputs' charge when it ended.
        let weight = outcome.outputs().map(|(_, set)| set.weight()).sum();
        charge.resize(weight)?;
        let size = outcome.outputs().flat_map(|(_, set)| set).map(Item::size).sum::<usize>();
        let buffers = (size >= LARGE).then(|| tenant.dispatcher.executor().buffers.clone());
        let encode = move || match (self, buffers) {
            (Self::Json, None) => {
                let json = charge.collect(|out| write_sets(out, outcome.outputs()))?;
                Ok(Content::charged(json, charge))
            }
            (Self::Json, Some(buffers)) => {
                let json = large_json(&outcome, Draft::new(&buffers, size));
                let json = json.map_err(|error| charge.no_room(error))?;
                charge.resize(0)?;
                Ok(Content::charged(json.data().clone(), charge))
            }
            (Self::Raw(raw), _) => {
                let set = outcome.outputs().nth(raw.index).map(|(_, set)| &**set);
                joined(raw, set.unwrap_or_default(), charge)
            }
        };
        Box::pin(tenant.cpu_pool.run_sized(size.max(weight), encode)).await
    }
}

/// Copies the small `items` together, and leaves each large one in its buffer.
fn joined(raw: Raw, items: &[Item], mut charge: Charge) -> Result<Content, Error> {
    let mut large = Vec::new();
    let small = charge.collect(|out| {
        for item in items {
            if item.place().is_some() {
                large.push((out.size(), item.data()));
                out.write_all(raw.ending(item))?;
            } else {
                raw.write(out, slice::from_ref(item))?;
            }
        }
        Ok(())
    })?;
    if large.is_empty() {
        return Ok(Content::charged(small, charge));
    }
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (at, bytes) in large {
        pieces.extend([small.slice(done..at), bytes.clone()]);
        done = at;
    }
    pieces.push(small.slice(done..));
    Ok(Content::joined(pieces, charge))
}

/// Writes the JSON of large outputs to a buffer, which may spill to disk as they did.
fn large_json(outcome: &Outcome, draft: Draft) -> Result<Item, NoRoom> {
    struct Out(Draft);
    impl Write for Out {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.append(bytes).map(|()| bytes.len()).map_err(io::Error::other)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut out = BufWriter::with_capacity(SMALL, Out(draft));
    let written = write_sets(&mut out, outcome.outputs()).and_then(|()| out.flush());
    let Out(draft) = out.into_parts().0;
    written.map_err(|error| error.downcast().unwrap_or_else(|it| NoRoom::Now(it.to_string())))?;
    draft.finish()
}

fn position(target: &Target, name: &str) -> Result<usize, Error> {
    let names = || target.outputs().iter().map(|port| port.name.as_str());
    names().position(|output| output == name).ok_or_else(|| {
        let hint = choose_from(name, &names().collect::<Vec<_>>());
        invalid(format!("`{}` has no output `{}`; {hint}", target.name(), tamed(name)))
    })
}

/// A header with these entries, unless there are none.
fn list(entries: impl Iterator<Item = String>, separator: &str) -> Option<HeaderValue> {
    entries.reduce(|list, entry| list + separator + &entry)?.try_into().ok()
}
