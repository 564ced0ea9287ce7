//! `system_Await`. It only checks its arguments: the durable run that calls it does the waiting.

use std::time::SystemTime;

use dandelion_data::limits::MAX_SLEEP;
use dandelion_data::units::Span;
use dandelion_data::{Code, Error, Set};

use super::Call;
use crate::function::{IoCall, IoError, IoFunction, IoFuture, Properties};

/// The name of the I/O function that waits for a signal.
pub const AWAIT: &str = "system_Await";

pub(super) struct Await;

impl IoFunction for Await {
    fn name(&self) -> &str {
        AWAIT
    }

    fn inputs(&self) -> &[&str] {
        &["name", "timeout"]
    }

    fn outputs(&self) -> &[&str] {
        &["payload"]
    }

    fn properties(&self) -> Properties {
        Properties { is_timer: true, uses_state: true, ..Properties::default() }
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(async move { wait(Call::new(self, &call)?).await.map_err(IoError::Coded) })
    }
}

async fn wait(call: Call<'_>) -> Result<Vec<Set>, Error> {
    let name = call.name(0, "signal")?;
    let is_blank = call.text(1)?.is_empty();
    let timeout = if is_blank { MAX_SLEEP } else { call.duration(1, SystemTime::now())? };
    if timeout > MAX_SLEEP {
        let most = Span(MAX_SLEEP);
        return Err(call.invalid(1, format!("can be {most}; wait again after that")));
    }
    let Some(signal) = call.run.take_signal(&name, timeout) else {
        let detail = "only a durable run can be sent signals; start it on a worker with `dandelion \
                      invoke --async`, or with the header `Prefer: respond-async`";
        return Err(Error::new(Code::InvalidRequest, detail));
    };
    call.outputs(signal.await??).await
}
