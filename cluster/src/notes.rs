//! A few small values, each under a name. A read sees every write that was acknowledged before it.

use async_nats::jetstream::stream::Config;
use futures_util::TryStreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::nats::{
    ClusterError, Nats, PATIENCE, Result, Stream, decode, encode, persist, random, silent,
};

const BARRIER: &str = "dandelion.note.barrier";

#[derive(Clone)]
pub(crate) struct Notes {
    nats: Nats,
    stream: Stream,
}

impl Notes {
    pub async fn open(nats: &Nats) -> Result<Self> {
        let (name, subjects) = ("dandelion_notes".into(), vec![subject(">")]);
        let stream = nats
            .stream(Config { name, subjects, max_messages_per_subject: 1, ..Config::default() })
            .await?;
        Ok(Self { nats: nats.clone(), stream })
    }

    /// A value, after its revision.
    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<(u64, T)>> {
        let subject = subject(name);
        let message = persist(PATIENCE, || self.nats.last(&self.stream, &subject, BARRIER));
        message.await?.map(|it| Ok((it.sequence, decode(&it.payload)?))).transpose()
    }

    /// What follows `GROUP.` in the names that begin so.
    pub async fn list(&self, group: &str) -> Result<Vec<String>> {
        let prefix = subject(&format!("{group}."));
        persist(PATIENCE, || async {
            let barrier = self.nats.put(BARRIER, encode(&()), None).await?;
            let all = self.stream.info_with_subjects(format!("{prefix}*")).await.map_err(silent)?;
            if Some(all.info.state.last_sequence) < barrier {
                return Err(silent("a server that is behind has answered"));
            }
            let names = all.map_ok(|(subject, _)| subject.replacen(&prefix, "", 1));
            names.try_collect().await.map_err(silent)
        })
        .await
    }

    /// Sets it, if it has that revision, 0 being none. A `false` may follow an attempt that did set it.
    pub async fn set(
        &self,
        name: &str,
        value: &impl Serialize,
        if_revision: Option<u64>,
    ) -> Result<bool> {
        let (subject, payload) = (subject(name), encode(value));
        Ok(persist(PATIENCE, || self.nats.put(&subject, payload.clone(), if_revision))
            .await?
            .is_some())
    }

    /// Makes one attempt to set it.
    pub async fn set_once(&self, name: &str, value: &impl Serialize) -> Result {
        self.nats.put(&subject(name), encode(value), None).await.map(drop)
    }

    /// Removes it, unless it has a later revision.
    pub async fn remove(&self, name: &str, up_to: Option<u64>) -> Result {
        // To JetStream, 0 means all.
        let before = up_to.map_or(0, |revision| revision + 1);
        persist(PATIENCE, || async {
            self.stream
                .purge()
                .filter(subject(name))
                .sequence(before)
                .await
                .map(drop)
                .map_err(silent)
        })
        .await
    }

    /// The number that the first worker has drawn.
    pub async fn cluster_id(&self) -> Result<u64> {
        self.set("id", &random()?, Some(0)).await?;
        Ok(self.get("id").await?.ok_or(ClusterError::Missing)?.1)
    }
}

fn subject(name: &str) -> String {
    format!("dandelion.note.{name}")
}
