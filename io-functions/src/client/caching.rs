//! Answers one request, or one step of its redirects, with the help of the cache.

use http::header::SET_COOKIE;

use super::{Accept, Answer, Client, Failure, Meter, Progress, Request, Response, location};
use crate::cache::{Entry, Key, Verdict};

impl Client {
    pub(super) async fn answer(
        &self,
        request: &Request,
        progress: &Progress<'_>,
        accept: Accept,
        meter: &Meter,
    ) -> Result<Answer, Failure> {
        let echoes = &progress.echoes;
        let ask = || self.persist(request, progress, accept, meter);
        let Some(cache) = &self.cache else { return ask().await };
        if !request.method().is_safe() {
            // Before too, in case no answer comes (RFC 9111, 4.4).
            cache.forget(request);
            let answer = ask().await;
            cache.forget(request);
            return answer;
        }
        let Some(key) = Key::of(request, echoes).filter(|_| accept == Accept::Success) else {
            return ask().await;
        };
        let reuse = |entry: &Entry| -> Result<Answer, Failure> {
            let head = entry.head();
            let kept = || Response::kept(&head, entry.body.clone(), echoes, meter);
            Ok(Answer { response: location(&head).is_none().then(kept).transpose()?, head })
        };
        let answer = match cache.find(&key).map(|entry| (entry.judge(request), entry)) {
            Some((Verdict::Fresh, entry)) => return reuse(&entry),
            Some((Verdict::Stale(conditions), entry)) if !conditions.is_empty() => {
                let conditional = request.adding(conditions);
                let answer = self.persist(&conditional, progress, Accept::Unchanged, meter).await?;
                if answer.head.status != http::StatusCode::NOT_MODIFIED {
                    answer
                } else if let Some(entry) = entry.refreshed(request, &answer.head) {
                    let answer = reuse(&entry);
                    cache.keep(key, entry, true).await;
                    return answer;
                } else {
                    ask().await?
                }
            }
            _ => ask().await?,
        };
        // The next step may need its cookies, and those are never kept.
        if answer.response.is_none() && answer.head.headers.contains_key(SET_COOKIE) {
            return Ok(answer);
        }
        let body = answer.response.as_ref().map(|response| response.body.clone());
        cache.keep(key, Entry::new(request, &answer.head, body.unwrap_or_default()), false).await;
        Ok(answer)
    }
}
