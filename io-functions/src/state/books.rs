//! `system_Log…`.

use dandelion_data::{Error, Item, Set};
use dandelion_store::state::{Effect, Order, Record};

use super::{Call, Operation};

const FOUND: &[&str] = &["record", "position", "cached"];

pub(super) static OPERATIONS: [Operation; 8] = [
    Operation {
        name: "system_LogAppend",
        inputs: &["book", "records", "tags"],
        outputs: &["positions"],
        call: |call| Box::pin(async move { append(&call, None).await }),
    },
    Operation {
        name: "system_LogAppendIf",
        inputs: &["book", "records", "tags", "last"],
        outputs: &["positions"],
        call: |call| Box::pin(async move { append(&call, Some(call.number(3, Some(0))?)).await }),
    },
    Operation {
        name: "system_LogRead",
        inputs: &["book", "position"],
        outputs: FOUND,
        call: |call| Box::pin(read(call)),
    },
    Operation {
        name: "system_LogNext",
        inputs: &["book", "tag", "after"],
        outputs: FOUND,
        call: |call| Box::pin(find(call, Order::Forward, 0)),
    },
    Operation {
        name: "system_LogPrevious",
        inputs: &["book", "tag", "before"],
        outputs: FOUND,
        call: |call| Box::pin(find(call, Order::Backward, u64::MAX)),
    },
    Operation {
        name: "system_LogTail",
        inputs: &["book", "tag"],
        outputs: &["position"],
        call: |call| Box::pin(tail(call)),
    },
    Operation {
        name: "system_LogTrim",
        inputs: &["book", "before"],
        outputs: &["first"],
        call: |call| Box::pin(trim(call)),
    },
    Operation {
        name: "system_LogCache",
        inputs: &["book", "position", "data"],
        outputs: &["position"],
        call: |call| Box::pin(cache(call)),
    },
];

async fn append(call: &Call<'_>, if_last: Option<u64>) -> Result<Vec<Set>, Error> {
    let (book, records, tags) = (call.text(0)?.into(), call.data(1), call.lines(2)?);
    call.change(Effect::Append { book, tags, records, if_last }).await
}

async fn read(call: Call<'_>) -> Result<Vec<Set>, Error> {
    let (book, position) = (call.name(0, "book")?, call.number(1, None)?);
    Ok(found(&call, &book, call.run.state().read(|view| view.record(&book, position)).await?))
}

async fn find(call: Call<'_>, order: Order, end: u64) -> Result<Vec<Set>, Error> {
    let (book, tag, beyond) = (call.name(0, "book")?, call.tag(1)?, call.number(2, Some(end))?);
    let record =
        call.run.state().read(|view| view.next_record(&book, tag.as_deref(), order, beyond));
    Ok(found(&call, &book, record.await?))
}

fn found(call: &Call<'_>, book: &str, record: Option<Record>) -> Vec<Set> {
    let Some(Record { position, data, .. }) = record else {
        return vec![Set::default(); FOUND.len()];
    };
    let cached = call.run.state().cached(book, position).map(|data| Item::new(data).into());
    vec![Item::new(data).into(), number(position), cached.unwrap_or_default()]
}

async fn tail(call: Call<'_>) -> Result<Vec<Set>, Error> {
    let (book, tag) = (call.name(0, "book")?, call.tag(1)?);
    Ok(vec![number(call.run.state().read(|view| view.tail(&book, tag.as_deref())).await?)])
}

async fn trim(call: Call<'_>) -> Result<Vec<Set>, Error> {
    call.change(Effect::Trim { book: call.text(0)?.into(), before: call.number(1, None)? }).await
}

async fn cache(call: Call<'_>) -> Result<Vec<Set>, Error> {
    let (book, position) = (call.name(0, "book")?, call.number(1, None)?);
    call.run.state().cache(&book, position, call.item(2)?.data())?;
    Ok(vec![number(position)])
}

fn number(number: u64) -> Set {
    Item::new(number.to_string()).into()
}
