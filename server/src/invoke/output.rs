//! The two forms in which outputs leave.

use std::io::{self, BufWriter, Write};
use std::slice;

use dandelion_data::{Item, LARGE, NoRoom};
use dandelion_dispatcher::{Error, Join, Outcome, StepTime, Target};
use dandelion_memory_domains::Draft;
use http::header::{ACCEPT, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::lane::SMALL;
use crate::query::choose;
use crate::reply::{Content, add_trace};
use crate::share::Share;
use crate::tenant::Tenancy;
use crate::wire::{JOINS, Raw, SETS_TYPE, write_sets};
use crate::wording::{choose_from, invalid, tamed};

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
        let join = join.map(|join| choose("join", join, JOINS)).transpose()?;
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
    pub fn describe(self, target: &Target, outcome: &Outcome, headers: &mut HeaderMap) {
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
            headers.insert(const { HeaderName::from_static("dandelion-backend") }, backends);
        }
        add_trace(headers, outcome.trace());
        if let Some(is_hit) = outcome.is_cache_hit() {
            let word = HeaderValue::from_static(if is_hit { "hit" } else { "miss" });
            headers.insert(const { HeaderName::from_static("dandelion-cache") }, word);
        }
        if let Some(steps) = list(outcome.steps().iter().take(MAX_TIMINGS).map(timing), ", ") {
            headers.insert(const { HeaderName::from_static("server-timing") }, steps);
        }
    }

    /// The reply's body, paid for by `share`.
    pub async fn encode(
        self,
        tenant: &Tenancy,
        outcome: Outcome,
        mut share: Share,
    ) -> Result<Content, Error> {
        if let Self::Raw(Raw { index, join }) = self
            && let Some((name, set)) = outcome.outputs().nth(index)
        {
            match (&**set, join) {
                ([item], None | Some(Join::Bytes)) => {
                    // A buffer pays for itself.
                    share.resize(if item.place().is_some() { 0 } else { item.size() })?;
                    return Ok(Content::paid(item.data().clone(), share));
                }
                (_, None) => return Err(not_one_item(name, set.len())),
                _ => {}
            }
        }
        // The run has stopped paying for its outputs.
        let weight = outcome.outputs().map(|(_, set)| set.weight()).sum();
        share.resize(weight)?;
        let size = outcome.outputs().flat_map(|(_, set)| set).map(Item::size).sum::<usize>();
        let buffers = (size >= LARGE).then(|| tenant.dispatcher.buffers().clone());
        let encode = move || match (self, buffers) {
            (Self::Json, None) => {
                let json = share.collect(|out| write_sets(out, outcome.outputs()))?;
                Ok(Content::paid(json, share))
            }
            (Self::Json, Some(buffers)) => {
                let json = large_json(&outcome, Draft::new(&buffers, size));
                let json = json.map_err(|error| share.refuse(error))?;
                share.resize(0)?;
                Ok(Content::paid(json.data().clone(), share))
            }
            (Self::Raw(raw), _) => {
                let set = outcome.outputs().nth(raw.index).map(|(_, set)| &**set);
                joined(raw, set.unwrap_or_default(), share)
            }
        };
        Box::pin(tenant.codings.run_sized(size.max(weight), encode)).await
    }
}

/// Copies the small `items` together, and leaves each large one in its buffer.
fn joined(raw: Raw, items: &[Item], mut share: Share) -> Result<Content, Error> {
    let mut large = Vec::new();
    let small = share.collect(|out| {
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
        return Ok(Content::paid(small, share));
    }
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (at, bytes) in large {
        pieces.extend([small.slice(done..at), bytes.clone()]);
        done = at;
    }
    pieces.push(small.slice(done..));
    Ok(Content::joined(pieces, share))
}

/// The JSON is no shorter than the items, so it ends up in a buffer too.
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

fn not_one_item(name: &str, count: usize) -> Error {
    invalid(format!(
        "the output `{name}` has {count} items, and raw bytes are one; add `join=lines` or \
         `join=bytes`, or ask for JSON with `Accept: {SETS_TYPE}`"
    ))
}

/// A header with these entries, unless there are none.
fn list(entries: impl Iterator<Item = String>, separator: &str) -> Option<HeaderValue> {
    entries.reduce(|list, entry| list + separator + &entry)?.try_into().ok()
}

/// Names need no escaping here (see [`dandelion_data::is_name`]), and the description has no comma,
/// so that splitting the header is easy.
fn timing(step: &StepTime) -> String {
    let StepTime { function, calls, .. } = step;
    let milliseconds = step.total.as_secs_f64() * 1000.0;
    let backend = step.backend.unwrap_or("io");
    let caller = step.caller.as_ref().map(|(name, line)| format!(" at={name}:{line}"));
    let caller = caller.unwrap_or_default();
    let mut description = format!("calls={calls} backend={backend}{caller}");
    if !step.asked.is_empty() {
        description += &format!(" asked={}", step.asked.join("+").replace(' ', "_"));
    }
    format!("{function};dur={milliseconds:.4};desc=\"{description}\"")
}
