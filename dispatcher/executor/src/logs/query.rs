//! Finds lines in one worker's log, and merges those of several workers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};
use std::{fmt, io};

use dandelion_store::ring::Segment;
use serde::{Deserialize, Serialize};

use super::record::{Record, TraceIds, TraceKey};

/// A page ends once its lines have this many bytes.
const MAX_BYTES: usize = 8 << 20;

/// Which lines are wanted. Times are in nanoseconds since 1970.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Query {
    /// Only those of these functions, and of the runs of these names, unless there are none.
    pub names: BTreeSet<String>,
    /// Only those of this trace.
    pub trace: Option<TraceKey>,
    /// Only those that contain this.
    pub text: String,
    /// Only those from this time on.
    pub since: u64,
    /// The most lines.
    pub limit: usize,
    /// Whether it wants the first lines after `cursor`, and not the last before it.
    pub is_forward: bool,
    /// Where it goes on from.
    pub cursor: Cursor,
}

/// A position in each worker's log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Where a worker that has no position is read forward from.
    pub time: u64,
    positions: BTreeMap<u64, u64>,
}

/// A line that a call has printed, or a note of the worker's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    position: u64,
    /// The id of the worker that has it, which is 0 outside a cluster.
    pub worker: u64,
    /// When the worker got it, which is when the call ended or waited.
    pub time: u64,
    /// What was invoked.
    pub name: String,
    /// What printed it.
    pub function: String,
    /// The trace of the run, unless it is a note.
    pub ids: Option<TraceIds>,
    /// The line, without its end.
    pub text: String,
    /// In a note, how many lines were dropped here.
    pub dropped: Option<u64>,
}

/// What one worker has found.
#[derive(Serialize, Deserialize)]
pub struct Found {
    worker: u64,
    /// In the order of the search.
    lines: VecDeque<Line>,
    /// Where its log ended.
    end: u64,
    /// Whether the search stopped at a limit. The last of the `lines` is then not for this page.
    has_more: bool,
}

/// The answer to a [`Query`].
pub struct Page {
    /// The oldest first.
    pub lines: Vec<Line>,
    /// Whether a further page in the same direction has lines already.
    pub has_more: bool,
    /// Where to go on from in the same direction.
    pub next: Cursor,
    /// The end of the logs.
    pub end: Cursor,
    /// The workers that did not answer.
    pub silent: Vec<u64>,
}

/// A line that is still in its segment.
struct Candidate<'a> {
    position: u64,
    time: u64,
    names: [&'a str; 2],
    content: Content<'a>,
}

enum Content<'a> {
    Printed(TraceIds, &'a str),
    Dropped(u64),
    Damaged,
}

impl Query {
    /// Searches the log of `worker`. This blocks.
    pub(super) fn search(&self, worker: u64, mut segments: Vec<Segment>) -> io::Result<Found> {
        let end = segments.last().map_or(0, |last| last.range().end);
        let (range, since) = match (self.is_forward, self.cursor.positions.get(&worker)) {
            (true, Some(&position)) => (position..end, self.since),
            (true, None) => (0..end, self.since.max(self.cursor.time)),
            (false, position) => (0..position.map_or(end, |&it| it), self.since),
        };
        // A file's time is coarser than a line's.
        let oldest =
            UNIX_EPOCH + Duration::from_nanos(since).saturating_sub(Duration::from_secs(2));
        segments.retain(|it| {
            it.range().end > range.start && it.range().start < range.end && it.modified >= oldest
        });
        if !self.is_forward {
            segments.reverse();
        }
        let (mut lines, mut size) = (VecDeque::new(), 0);
        for segment in segments {
            let bytes = segment.read()?;
            let modified = segment.modified.duration_since(UNIX_EPOCH).unwrap_or_default();
            let all = segment.blocks(&bytes, range.start).flat_map(|(position, block)| {
                let time = modified.as_nanos().try_into().unwrap_or(0);
                let damaged =
                    Candidate { position, time, names: [""; 2], content: Content::Damaged };
                self.lines_in(position, block.unwrap_or_default())
                    .chain(block.is_none().then_some(damaged))
            });
            let (wanted, mut found) = (self.limit + 1 - lines.len(), VecDeque::new());
            for candidate in all.filter(|it| range.contains(&it.position) && it.time >= since) {
                match self.is_forward {
                    true if found.len() == wanted => break,
                    true => found.push_back(candidate),
                    false => found.push_front(candidate),
                }
                found.truncate(wanted);
            }
            for line in found.into_iter().map(|it| it.into_line(worker)) {
                let has_more = lines.len() == self.limit || size >= MAX_BYTES;
                size += line.text.len();
                lines.push_back(line);
                if has_more {
                    return Ok(Found { worker, lines, end, has_more });
                }
            }
        }
        Ok(Found { worker, lines, end, has_more: false })
    }

    /// The lines of the block at `start` that pass the filters.
    fn lines_in<'a>(&'a self, start: u64, block: &'a [u8]) -> impl Iterator<Item = Candidate<'a>> {
        let is_named = |names: [&str; 2]| {
            self.names.is_empty() || names.iter().any(|&it| self.names.contains(it))
        };
        Record::all_in(block).flat_map(move |(end, record)| {
            let end = start + end as u64;
            let (printed, note) = match record {
                Record::Printed { time, ids, name, function, text }
                    if is_named([name, function])
                        && self.trace.is_none_or(|it| it.matches(ids, None)) =>
                {
                    (Some((time, ids, [name, function], text)), None)
                }
                Record::Dropped { time, name, function, lines }
                    if is_named([name, function]) && self.trace.is_none() =>
                {
                    let content = Content::Dropped(lines);
                    (
                        None,
                        Some(Candidate {
                            position: end - 1,
                            time,
                            names: [name, function],
                            content,
                        }),
                    )
                }
                _ => (None, None),
            };
            let lines = printed.into_iter().flat_map(move |(time, ids, names, text)| {
                text.lines().filter(|line| line.contains(&self.text)).map(move |line| {
                    let position =
                        end - (text.as_ptr().addr() + text.len() - line.as_ptr().addr()) as u64;
                    Candidate { position, time, names, content: Content::Printed(ids, line) }
                })
            });
            lines.chain(note)
        })
    }

    /// Passes on the lines of one block. Together they could take hundreds of times its size.
    pub(super) fn for_each_in(block: &[u8], worker: u64, take: impl Fn(Line)) {
        Self::default().lines_in(0, block).for_each(|it| take(it.into_line(worker)));
    }

    /// Merges by time what the workers have found, at the time `now`. Each worker's lines keep their order.
    pub(crate) fn merge(&self, mut found: Vec<Found>, silent: Vec<u64>, now: u64) -> Page {
        let (mut lines, mut size) = (Vec::new(), 0);
        while lines.len() < self.limit && size < MAX_BYTES {
            let rank = |it: &&mut Found| {
                it.lines.front().map(|it| if self.is_forward { it.time } else { !it.time })
            };
            let first = found.iter_mut().filter(|it| !it.lines.is_empty()).min_by_key(rank);
            let line = first
                .filter(|it| it.lines.len() > usize::from(it.has_more))
                .and_then(|it| it.lines.pop_front());
            let Some(line) = line else { break };
            size += line.text.len();
            lines.push(line);
        }
        let (mut next, mut end) = (self.cursor.clone(), Cursor { time: now, ..Cursor::default() });
        next.time = next.time.max(self.since);
        for Found { worker, lines, end: last, .. } in &found {
            let position = match (self.is_forward, lines.front()) {
                (true, left) => left.map_or(*last, |it| it.position),
                (false, left) => left.map_or(0, |it| it.position + 1),
            };
            next.positions.insert(*worker, position);
            end.positions.insert(*worker, *last);
        }
        if !self.is_forward {
            lines.reverse();
        }
        Page { lines, has_more: found.iter().any(|it| !it.lines.is_empty()), next, end, silent }
    }
}

impl Candidate<'_> {
    fn into_line(self, worker: u64) -> Line {
        let Self { position, time, names: [name, function], content } = self;
        let (ids, text, dropped) = match content {
            Content::Printed(ids, text) => (Some(ids), text.into(), None),
            Content::Dropped(lines) => {
                let text = format!(
                    "dandelion: dropped {lines} lines that came faster than they could be written"
                );
                (None, text, Some(lines))
            }
            Content::Damaged => {
                (None, "dandelion: the log is damaged here, and lines are missing".into(), None)
            }
        };
        Line {
            position,
            worker,
            time,
            name: name.into(),
            function: function.into(),
            ids,
            text,
            dropped,
        }
    }
}

/// The time, and then each worker and its position, in hexadecimal with dots between them.
impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.time)?;
        self.positions
            .iter()
            .try_for_each(|(worker, position)| write!(f, ".{worker:x}.{position:x}"))
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let numbers: Result<Vec<_>, _> =
            text.split('.').map(|it| u64::from_str_radix(it, 16)).collect();
        let numbers = numbers.map_err(drop)?;
        let (&time, rest) = numbers.split_first().ok_or(())?;
        let (pairs, []) = rest.as_chunks() else { return Err(()) };
        Ok(Self {
            time,
            positions: pairs.iter().map(|&[worker, position]| (worker, position)).collect(),
        })
    }
}
