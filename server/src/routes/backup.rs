//! `/v1/backup` and `/v1/verify`. The operator's token covers every tenant, and any other token
//! only its own.

use std::io;
use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use dandelion_dispatcher::{Code, Error};
use dandelion_service::maintenance;
use dandelion_service::maintenance::{CHUNK, Part};
use futures_util::{StreamExt, stream};
use http::header::CACHE_CONTROL;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use crate::reply::{BodyStream, Content, HttpError, Reply, json};
use crate::request::query;
use crate::tenant::TenantState;
use crate::wire::VerifyView;

/// How many chunks of a backup may wait for the client.
const AHEAD: usize = 2;

/// How long the reason for a failed backup gets to reach the client, before the reply is broken off.
const LINGER: Duration = Duration::from_secs(1);

/// How often the reply is polled while there is nothing to send, so that the watchdog does not take
/// the connection for stalled.
const HEARTBEAT: Duration = Duration::from_millis(250);

pub(crate) async fn verify(
    tenant: &TenantState,
    all: &[TenantState],
    head: &Parts,
) -> Result<Reply, HttpError> {
    if head.method != Method::POST {
        return Err(HttpError::wrong_method("POST"));
    }
    query::NONE.parse(head.uri.query())?;
    let (parts, charge) = (parts(tenant, all), tenant.charge());
    let verify = move || {
        let tenants = maintenance::verify(&Part::with_unserved(parts)?)?;
        json(StatusCode::OK, &VerifyView { tenants }, charge)
    };
    Ok(tenant.maintenance_pool.run(verify).await?)
}

pub(crate) async fn back_up(
    tenant: &TenantState,
    all: &[TenantState],
    head: &Parts,
) -> Result<Reply, HttpError> {
    if head.method != Method::GET {
        return Err(HttpError::wrong_method("GET"));
    }
    query::NONE.parse(head.uri.query())?;
    let (parts, pool, mut charge) =
        (parts(tenant, all), tenant.maintenance_pool.clone(), tenant.charge());
    charge.resize((AHEAD + 3) * CHUNK)?;
    let (sender, mut pieces) = mpsc::channel(AHEAD);
    let pipe = Pipe(sender.clone());
    tokio::spawn(async move {
        let work = pool.run(move || maintenance::back_up(&Part::with_unserved(parts)?, pipe));
        let last = tokio::select! {
            result = work => result.map(|()| Bytes::new()),
            () = sender.closed() => return,
        };
        if last.is_err() {
            tokio::time::sleep(LINGER).await;
        }
        let _ = sender.send(last).await;
    });
    let stopped = || Error::new(Code::Internal, "the backup was stopped");
    let first = pieces.recv().await.unwrap_or_else(|| Err(stopped()))?;
    let mut ticks = interval(HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let rest = stream::poll_fn(move |context| {
        while ticks.poll_tick(context).is_ready() {}
        pieces.poll_recv(context)
    });
    let mut content = Content::charged(Bytes::new(), charge);
    content.stream =
        Some(BodyStream::new(BodyStream::OPEN_ENDED, stream::iter([Ok(first)]).chain(rest)).into());
    let mut reply = content.reply(StatusCode::OK, "application/octet-stream");
    reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(reply)
}

fn parts(tenant: &TenantState, all: &[TenantState]) -> Vec<Part> {
    tenant
        .scope(all)
        .iter()
        .map(|it| Part::running(it.name.clone(), it.dispatcher.clone()))
        .collect()
}

/// The writer of a backup. It blocks while the client is behind, and fails once that has gone.
struct Pipe(mpsc::Sender<Result<Bytes, Error>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // An empty piece would end the reply.
        if !bytes.is_empty() {
            let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
            sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
