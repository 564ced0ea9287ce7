//! Searches the logs and traces of all the workers of a cluster, or of the only one.

use std::io;
use std::sync::Arc;

use dandelion_compute_drivers::wall_clock;
use dandelion_data::{Bytes, Code, Error};

use crate::executor::Executor;
use crate::logs::{Page, Query, TraceKey};
use crate::peers::Question;
use crate::trace::Trace;

impl Executor {
    /// The lines that `query` asks for.
    pub async fn read_logs(self: &Arc<Self>, query: Query) -> Result<Page, Error> {
        let (now, own) = (wall_clock(), query.clone());
        let own = self.search(move |it| it.tracer.logs.search(&own));
        let (own, others) =
            futures_lite::future::zip(own, self.ask_others(Question::Lines(query.clone()))).await;
        let (mut found, mut silent) = (vec![own?], Vec::new());
        for (worker, answer) in others {
            match answer.and_then(|it| postcard::from_bytes(&it).ok()) {
                Some(lines) => found.push(lines),
                None => silent.push(worker),
            }
        }
        Ok(query.merge(found, silent, now))
    }

    /// The trace with this `key`.
    pub async fn find_trace(self: &Arc<Self>, key: TraceKey) -> Result<Option<Trace>, Error> {
        if let Some(trace) = self.search(move |it| it.tracer.find(key)).await? {
            return Ok(Some(trace));
        }
        let answers = self.ask_others(Question::Trace(key)).await;
        Ok(answers
            .into_iter()
            .filter_map(|(_, it)| Trace::decode(&it?))
            .max_by_key(|it| it.started))
    }

    /// Answers another worker.
    pub async fn answer(self: &Arc<Self>, question: Question) -> Result<Bytes, Error> {
        let answer = self.search(move |Self { tracer, .. }| match question {
            Question::Lines(query) => {
                postcard::to_stdvec(&tracer.logs.search(&query)?).map_err(io::Error::other)
            }
            Question::Trace(key) => Ok(tracer.find(key)?.map(|it| it.encode()).unwrap_or_default()),
        });
        answer.await.map(Bytes::from)
    }

    async fn ask_others(&self, question: Question) -> Vec<(u64, Option<Bytes>)> {
        let Some(peers) = &self.peers else { return Vec::new() };
        peers.ask_others(question).await
    }

    /// A search may read the whole log, so a tenant's take turns.
    async fn search<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (turn, executor) = (self.searches.clone().lock_owned().await, self.clone());
        let found = self
            .state
            .background()
            .run(move || {
                let _turn = turn;
                work(&executor)
            })
            .await;
        found.map_err(|error| Error::new(Code::Internal, format!("cannot read the logs: {error}")))
    }
}
