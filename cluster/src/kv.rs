//! A key-value store for a few small values. Reads are linearizable: each sees every write that was
//! acknowledged before it.

use async_nats::jetstream::stream::Config;
use futures_util::TryStreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::nats::{
    ClusterError, Nats, RETRY_TIMEOUT, Result, Stream, decode, encode, random, retry, unavailable,
};

const BARRIER: &str = "dandelion.note.barrier";

#[derive(Clone)]
pub(crate) struct KvStore {
    nats: Nats,
    stream: Stream,
}

impl KvStore {
    pub async fn open(nats: &Nats) -> Result<Self> {
        let (name, subjects) = ("dandelion_notes".into(), vec![subject(">")]);
        let stream = nats
            .stream(Config { name, subjects, max_messages_per_subject: 1, ..Config::default() })
            .await?;
        Ok(Self { nats: nats.clone(), stream })
    }

    /// A key's revision and value.
    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<(u64, T)>> {
        let subject = subject(name);
        let message = retry(RETRY_TIMEOUT, || self.nats.last(&self.stream, &subject, BARRIER));
        message.await?.map(|it| Ok((it.sequence, decode(&it.payload)?))).transpose()
    }

    /// The rest of each key that starts with `GROUP.`.
    pub async fn list(&self, group: &str) -> Result<Vec<String>> {
        let prefix = subject(&format!("{group}."));
        retry(RETRY_TIMEOUT, || async {
            let barrier = self.nats.put(BARRIER, encode(&()), None).await?;
            let all =
                self.stream.info_with_subjects(format!("{prefix}*")).await.map_err(unavailable)?;
            if Some(all.info.state.last_sequence) < barrier {
                return Err(unavailable("a server that is behind has answered"));
            }
            let names = all.map_ok(|(subject, _)| subject.replacen(&prefix, "", 1));
            names.try_collect().await.map_err(unavailable)
        })
        .await
    }

    /// Compare-and-set: writes the value if the key has that revision, where 0 means absent. The
    /// write is retried, so `false` may follow an attempt that succeeded.
    pub async fn set(
        &self,
        name: &str,
        value: &impl Serialize,
        if_revision: Option<u64>,
    ) -> Result<bool> {
        let (subject, payload) = (subject(name), encode(value));
        Ok(retry(RETRY_TIMEOUT, || self.nats.put(&subject, payload.clone(), if_revision))
            .await?
            .is_some())
    }

    /// Writes the value, without retrying.
    pub async fn set_once(&self, name: &str, value: &impl Serialize) -> Result {
        self.nats.put(&subject(name), encode(value), None).await.map(drop)
    }

    /// Removes the key, unless its revision is later than `up_to`.
    pub async fn remove(&self, name: &str, up_to: Option<u64>) -> Result {
        // To JetStream, 0 means all.
        let before = up_to.map_or(0, |revision| revision + 1);
        retry(RETRY_TIMEOUT, || async {
            self.stream
                .purge()
                .filter(subject(name))
                .sequence(before)
                .await
                .map(drop)
                .map_err(unavailable)
        })
        .await
    }

    /// The cluster's id, which the first worker has drawn at random.
    pub async fn cluster_id(&self) -> Result<u64> {
        self.set("id", &random()?, Some(0)).await?;
        Ok(self.get("id").await?.ok_or(ClusterError::Missing)?.1)
    }
}

fn subject(name: &str) -> String {
    format!("dandelion.note.{name}")
}
