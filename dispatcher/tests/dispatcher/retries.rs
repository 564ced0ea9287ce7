//! Which failures of an I/O function a durable run tries again, and when.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_dispatcher::io::{IoCall, IoError, IoFunction, IoFuture};
use dandelion_dispatcher::{Code, CompositionConfig};
use parking_lot::Mutex;

use crate::support::{Rig, bounded, builder, flow, set};

/// Always fails with this error, and notes when it was called.
struct Failing(IoError, Mutex<Vec<Instant>>);

impl IoFunction for Failing {
    fn name(&self) -> &str {
        "failing"
    }

    fn inputs(&self) -> &[&str] {
        &["x"]
    }

    fn outputs(&self) -> &[&str] {
        &["y"]
    }

    fn call(&self, _: IoCall) -> IoFuture<'_> {
        self.1.lock().push(Instant::now());
        Box::pin(async { Err(self.0.clone()) })
    }
}

/// The waits between the calls of a durable run with two retries.
async fn waits(error: IoError) -> Vec<Duration> {
    let failing = Arc::new(Failing(error, Mutex::default()));
    let Rig { dispatcher, .. } = &Rig::with(builder(), [failing.clone() as _]);
    let mut config = CompositionConfig::default();
    (config.retries, config.backoff) = (2, Duration::from_millis(1));
    dispatcher.put_composition_with("main", flow("y = failing(x)"), config).unwrap();
    let id = dispatcher.target("main").unwrap().start([("x", set([1]))], None).await.unwrap();
    tokio::select! {
        never = dispatcher.work() => match never {},
        ended = bounded(dispatcher.wait_for_run(id)) => drop(ended.unwrap()),
    }
    assert_eq!(dispatcher.run_outputs(id).await.unwrap_err().code(), Code::IoFailed);
    failing.1.lock().windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[tokio::test]
async fn a_permanent_failure_is_not_tried_again() {
    assert_eq!(waits(IoError::Permanent("gone".into())).await.len(), 0);
}

#[tokio::test]
async fn a_retry_waits_for_as_long_as_a_busy_server_asks() {
    let asked = Duration::from_millis(400);
    let waits = waits(IoError::Busy("later".into(), asked)).await;
    assert!(waits.len() == 2 && waits.iter().all(|&wait| wait >= asked), "{waits:?}");
}
