//! Idempotency keys. The reply is stored in the same commit as the change, and is returned again
//! for a repeated request.

use dandelion_data::Bytes;
use serde::{Deserialize, Serialize};

use crate::state::keys::{Key, Table, name_at};
use crate::state::machine::Machine;
use crate::state::{Effect, Order, Reply, Result, StateError, View};

const MAX_KEY: usize = 255;

/// A key's lifetime in milliseconds. Replicas must agree on it, so it is part of the stored format.
const LIFETIME: u64 = 24 * 60 * 60 * 1000;

/// One command removes at most this many keys, and no more once it has freed this many bytes.
const MAX_EXPIRED: usize = 1024;
const MAX_FREED: u64 = 1 << 20;

/// The bytes that a key is charged, besides its text and its reply.
const OVERHEAD: usize = 96;

/// A change and its idempotency key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keyed {
    key: String,
    /// An encoded [`Effect`]. Encoding it keeps a damaged command from nesting without bound.
    change: Bytes,
}

#[derive(Serialize, Deserialize)]
struct StoredReply {
    time: u64,
    /// The hash of the change.
    hash: [u8; 32],
    /// An encoded [`Reply`].
    reply: Bytes,
}

/// Fails unless `key` can be an idempotency key.
pub fn check_key(key: &str) -> Result {
    if (1..=MAX_KEY).contains(&key.len()) && !key.contains(char::is_control) {
        return Ok(());
    }
    Err(StateError::Invalid(format!("an idempotency key is one line of 1 to {MAX_KEY} bytes")))
}

impl Effect {
    /// Wraps a change to a book, a JSON object or a queue, or a signal, so that it is applied at
    /// most once for `key`.
    pub fn keyed(&self, key: &str) -> Result<Self> {
        check_key(key).and_then(|()| self.check())?;
        Ok(Self::Keyed(Keyed { key: key.into(), change: postcard::to_stdvec(self)?.into() }))
    }
}

impl Keyed {
    pub(super) fn weight(&self) -> usize {
        self.key.len() + self.change.len()
    }

    /// Whether the change is allowed on a full disk. A pop is not, as its messages are stored again
    /// with the key.
    pub(super) fn frees_space(&self) -> bool {
        self.change().is_ok_and(|it| it.is_always_allowed() && !matches!(it, Effect::Pop { .. }))
    }

    fn change(&self) -> Result<Effect> {
        match postcard::from_bytes(&self.change) {
            Ok(
                change @ (Effect::Append { .. }
                | Effect::Trim { .. }
                | Effect::Write { .. }
                | Effect::Increment { .. }
                | Effect::Push { .. }
                | Effect::Pop { .. }
                | Effect::Acknowledge { .. }
                | Effect::Redeliver { .. }
                | Effect::Signal { .. }),
            ) => Ok(change),
            _ => Err(StateError::Invalid("that change cannot have an idempotency key".into())),
        }
    }
}

impl View {
    pub(in crate::state) fn has_expired_keys(&self, now: u64) -> Result<bool> {
        Ok(self.first_key(expired(now), Order::Forward)?.is_some())
    }
}

impl Machine {
    /// Applies the change or repeats its reply. A failed change stores nothing, so its key may be
    /// reused.
    pub fn execute_keyed(&mut self, keyed @ Keyed { key, change }: &Keyed) -> Result<Reply> {
        check_key(key)?;
        let hash = blake3::hash(change).into();
        if let Some(stored) = self.get::<StoredReply>(&Table::Replies.name(key))? {
            if stored.time < self.time.saturating_sub(LIFETIME) {
                self.forget(key, &stored);
            } else if stored.hash == hash {
                return Ok(postcard::from_bytes(&stored.reply)?);
            } else {
                let detail = "that idempotency key was given with another request; use a new key";
                return Err(StateError::Conflict(detail.into()));
            }
        }
        let reply = self.execute(keyed.change()?)?;
        let stored =
            StoredReply { time: self.time, hash, reply: postcard::to_stdvec(&reply)?.into() };
        self.bytes += charge(key, &stored);
        self.put(&Table::Replies.name(key), &stored)?;
        self.put(&index_key(key, &stored), &()).map(|()| reply)
    }

    /// Removes a batch of expired keys.
    pub fn expire_keys(&mut self) -> Result {
        let goal = self.bytes.saturating_sub(MAX_FREED);
        for entry in self.keys(expired(self.time), Order::Forward, MAX_EXPIRED)? {
            let key = name_at(&entry, 1 + size_of::<u64>());
            self.get(&Table::Replies.name(&key))?.inspect(|stored| self.forget(&key, stored));
            self.remove(entry);
            if self.bytes < goal {
                break;
            }
        }
        Ok(())
    }

    /// Rebuilds a stored reply's entry in the expiry index, and returns the bytes that it is
    /// charged.
    pub fn index_reply(&mut self, key: &str) -> Result<u64> {
        let Some(stored) = self.get::<StoredReply>(&Table::Replies.name(key))? else {
            return Ok(0);
        };
        self.put(&index_key(key, &stored), &()).map(|()| charge(key, &stored))
    }

    fn forget(&mut self, key: &str, stored: &StoredReply) {
        self.remove(Table::Replies.name(key));
        self.remove(index_key(key, stored));
        self.bytes = self.bytes.saturating_sub(charge(key, stored));
    }
}

fn index_key(key: &str, stored: &StoredReply) -> Key {
    Table::Replied.key().number(stored.time).name(key)
}

fn expired(now: u64) -> std::ops::Range<Key> {
    Table::Replied.key()..Table::Replied.key().number(now.saturating_sub(LIFETIME))
}

fn charge(key: &str, stored: &StoredReply) -> u64 {
    (OVERHEAD + 2 * key.len() + stored.reply.len()) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Command;

    fn add(by: i64, key: &str) -> Effect {
        Effect::Increment { name: "n".into(), path: Vec::new(), by }.keyed(key).unwrap()
    }

    #[test]
    fn an_idempotency_key_lasts_a_day_and_then_frees_its_space() {
        let mut machine = Machine::new(View::default()).unwrap();
        let mut apply = |time, effect| {
            let reply = machine.apply(Command { time, room: u64::MAX, effect, step: None });
            (reply, machine.bytes, machine.has_expired_keys(time).unwrap())
        };
        let sum = |sum: &'static str| Ok(Reply::Value(sum.into()));
        let purge = || Effect::Purge { before: u64::MAX };
        let plain = apply(0, Effect::Increment { name: "n".into(), path: Vec::new(), by: 0 }).1;
        assert_eq!(apply(0, add(1, "a")).0, sum("1"));
        assert_eq!(apply(1, add(1, "b")).0, sum("2"));
        assert!(matches!(apply(2, add(i64::MAX, "c")).0, Err(StateError::Invalid(_))));
        assert_eq!(apply(2, add(1, "c")).0, sum("3"));
        apply(LIFETIME, purge()).0.unwrap();
        assert_eq!(apply(LIFETIME, add(1, "a")).0, sum("1"));
        assert!(matches!(apply(LIFETIME, add(2, "a")).0, Err(StateError::Conflict(_))));

        assert_eq!(apply(LIFETIME + 1, add(2, "a")).0, sum("5"));
        assert!(apply(LIFETIME + 9, Effect::Nothing).2 && !apply(LIFETIME + 9, purge()).2);
        assert_eq!(apply(LIFETIME + 9, add(2, "a")).0, sum("5"));
        assert_eq!(apply(3 * LIFETIME, purge()).1, plain);
    }

    #[test]
    fn keys_count_against_the_quota_and_replies_repeat_when_it_is_spent() {
        let mut machine = Machine::new(View::default()).unwrap();
        let mut apply = |room, effect| machine.apply(Command { time: 1, room, effect, step: None });
        let first = apply(u64::MAX, add(1, "a")).unwrap();
        assert_eq!(apply(0, add(1, "a")), Ok(first));
        let idle = Effect::Trim { book: "b".into(), before: 1 }.keyed("b").unwrap();
        assert!(matches!(apply(0, idle), Err(StateError::Quota(_))));
    }
}
