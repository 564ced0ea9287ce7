//! `system_Queue…`.

use dandelion_data::{Error, Set};
use dandelion_store::state::Effect;

use super::{Call, Operation, parse_pop_options};

pub(super) static OPERATIONS: [Operation; 3] = [
    Operation {
        name: "system_QueuePush",
        inputs: &["queue", "messages"],
        outputs: &["positions"],
        call: |call| Box::pin(push(call)),
    },
    Operation {
        name: "system_QueuePop",
        inputs: &["queue", "options"],
        outputs: &["messages", "receipts"],
        call: |call| Box::pin(pop(call)),
    },
    Operation {
        name: "system_QueueAck",
        inputs: &["queue", "receipts"],
        outputs: &["acknowledged"],
        call: |call| Box::pin(acknowledge(call)),
    },
];

async fn push(call: Call<'_>) -> Result<Vec<Set>, Error> {
    call.change(Effect::Push { queue: call.text(0)?.into(), messages: call.data(1) }).await
}

async fn pop(call: Call<'_>) -> Result<Vec<Set>, Error> {
    let text = call.text(1)?;
    let options = parse_pop_options(
        text.split_whitespace().map(|it| it.split_once('=').unwrap_or((it, ""))),
    )?;
    call.change(Effect::Pop { queue: call.text(0)?.into(), options }).await
}

async fn acknowledge(call: Call<'_>) -> Result<Vec<Set>, Error> {
    let receipts = call.lines(1)?.iter().map(|line| line.parse()).collect::<Result<_, _>>()?;
    call.change(Effect::Acknowledge { queue: call.text(0)?.into(), receipts }).await
}
