//! The deterministic state machine. Each command is atomic, and the same commands always lead to
//! the same state.

use std::ops::{Deref, DerefMut};

use super::keys::Table;
use super::view::Changes;
use super::{Command, Effect, Event, Reply, Result, RunStep, StateError, View};

/// A transaction: a view that commands are applied to.
pub(super) struct Machine {
    view: View,
    /// The time of the current command.
    pub time: u64,
    /// The bytes that are charged to the quota, now and at the start of the transaction.
    pub bytes: u64,
    stored_bytes: u64,
    pub events: Vec<Event>,
    /// Whether an import has begun, and not ended.
    pub is_importing: bool,
}

impl View {
    pub(super) fn bytes(&self) -> Result<u64> {
        self.meta("bytes")
    }

    pub(super) fn meta(&self, name: &str) -> Result<u64> {
        bounded(self.get(&Table::Meta.name(name))?.unwrap_or(0))
    }
}

/// Rejects an implausibly large count, size or time that was stored or received. Sums of numbers
/// that pass cannot overflow, so they need no checks of their own.
pub(super) fn bounded(number: u64) -> Result<u64> {
    match number >> 60 {
        0 => Ok(number),
        _ => Err(StateError::Invalid(format!("the state is damaged: it has the number {number}"))),
    }
}

impl Machine {
    pub fn new(view: View) -> Result<Self> {
        let (bytes, is_importing) = (view.bytes()?, view.meta("importing")? == 1);
        Ok(Self { view, time: 0, bytes, stored_bytes: bytes, events: Vec::new(), is_importing })
    }

    pub fn apply(&mut self, Command { time, room, effect, step }: Command) -> Result<Reply> {
        let is_for_import =
            matches!(effect, Effect::Import { .. } | Effect::Objects(_) | Effect::Register { .. });
        if self.is_importing && !is_for_import {
            return Err(StateError::Busy(
                "`dandelion cluster import` has not finished; if it broke off, repeat it".into(),
            ));
        }
        let (bytes, events) = (self.bytes, self.events.len());
        // A cluster's objects are charged together with its state.
        let room = if room == u64::MAX { room } else { room.saturating_sub(self.object_bytes()?) };
        let is_recorded = step.is_some() || matches!(effect, Effect::Keyed(_));
        let room =
            if effect.is_always_allowed() && !is_recorded { u64::MAX } else { room.max(bytes) };
        self.time = bounded(time)?;
        let reply = match step {
            Some(step) => self.execute_step(effect, *step),
            None => self.execute(effect),
        };
        let reply = reply.and_then(|reply| match self.bytes.saturating_sub(room) {
            0 => Ok(reply),
            excess => Err(StateError::Quota(excess)),
        });
        if reply.is_err() {
            self.view.rollback();
            self.events.truncate(events);
            self.bytes = bytes;
        }
        self.view.savepoint();
        reply
    }

    pub fn finish(mut self) -> Result<(Changes, Vec<Event>)> {
        if self.bytes != self.stored_bytes {
            self.view.put(&Table::Meta.name("bytes"), &self.bytes)?;
        }
        Ok((self.view.into_changes(), self.events))
    }

    pub fn emit(&mut self, event: Event) {
        if self.events.last() != Some(&event) {
            self.events.push(event);
        }
    }

    fn execute_step(&mut self, effect: Effect, of: RunStep) -> Result<Reply> {
        let RunStep { run, owner, id, mut step, takes_reply } = of;
        self.check_owner(run, owner)?;
        if let Some(logged) = self.step(run, id)? {
            return Ok(Reply::Repeated(logged.into()));
        }
        let reply = self.execute(effect)?;
        if takes_reply {
            step.result = Ok(reply.outputs());
        }
        self.log_step(run, id, &step).map(|()| reply)
    }

    pub fn execute(&mut self, effect: Effect) -> Result<Reply> {
        Ok(match effect {
            Effect::Nothing => Reply::Numbers(Vec::new()),
            Effect::Append { book, tags, records, if_last } => {
                let tag = tags.first().map(String::as_str);
                let is_met =
                    if_last.map_or(Ok(true), |last| self.tail(&book, tag).map(|it| it == last))?;
                Reply::Numbers(if is_met {
                    self.append(&book, &tags, &records)?.collect()
                } else {
                    Vec::new()
                })
            }
            Effect::Trim { book, before } => Reply::Numbers(vec![self.trim(&book, before)?]),
            Effect::Write { read, writes } => Reply::Numbers(self.write(&read, writes)?),
            Effect::Increment { name, path, by } => Reply::Value(self.increment(&name, &path, by)?),
            Effect::Push { queue, messages } => Reply::Numbers(self.push(&queue, &messages)?),
            Effect::Pop { queue, options } => Reply::Messages(self.pop(&queue, options)?),
            Effect::Acknowledge { queue, receipts } => {
                let acknowledge = |receipt| self.acknowledge(&queue, receipt).map(u64::from);
                Reply::Numbers(receipts.into_iter().map(acknowledge).collect::<Result<_>>()?)
            }
            Effect::Start(start) => self.start(*start)?,
            Effect::End { run, owner, result } => {
                self.check_owner(run, owner)?;
                self.end(run, Some(result), Self::settle)?
            }
            Effect::EndV1 { run, owner, result } => {
                self.check_owner(run, owner)?;
                self.end(run, Some(result), Self::settle_v1)?
            }
            Effect::Cancel(run) => self.end(run, None, Self::settle)?,
            Effect::CancelV1(run) => self.end(run, None, Self::settle_v1)?,
            Effect::Adopt { from, to } => Reply::Numbers(vec![self.adopt(from, to)?]),
            Effect::Register { version, records } => {
                self.register(version, records).map(|()| Reply::Numbers(Vec::new()))?
            }
            Effect::Objects(changes) => Reply::Numbers(self.change_objects(changes)?),
            Effect::Import { entries, is_last } => {
                self.import(entries, is_last).map(|()| Reply::Numbers(Vec::new()))?
            }
            Effect::Keyed(keyed) => self.execute_keyed(&keyed)?,
            Effect::Signal { run, name, payload } => {
                self.send_signal(run, &name, payload).map(|()| Reply::Numbers(Vec::new()))?
            }
            Effect::TakeSignal { run, name, by } => self.take_signal(run, name, by)?,
            Effect::PutSignalBack { run, owner, step } => {
                self.check_owner(run, owner)?;
                self.put_signal_back(run, step).map(|()| Reply::Numbers(Vec::new()))?
            }
            Effect::Await { run, owner, names } => {
                self.check_owner(run, owner)?;
                self.set_awaited(run, &names).map(|()| Reply::Numbers(Vec::new()))?
            }
            Effect::Tried { run, owner, of, tries } => {
                self.check_owner(run, owner)?;
                self.set_tries(run, of, tries).map(|()| Reply::Numbers(Vec::new()))?
            }
            Effect::Record { start, steps, error } => self.record_failure(*start, &steps, error)?,
            Effect::Redeliver { queue, position, count } => {
                Reply::Numbers(self.redeliver(&queue, position, count)?)
            }
            Effect::Purge { before } => {
                self.expire_keys()?;
                self.expire(before)?;
                self.sweep_some().map(|()| Reply::Numbers(Vec::new()))?
            }
        })
    }
}

impl Deref for Machine {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl DerefMut for Machine {
    fn deref_mut(&mut self) -> &mut View {
        &mut self.view
    }
}
