//! `/v1/queues`.

use dandelion_dispatcher::{Code, Error};
use dandelion_io_functions::state::parse_pop_options;
use dandelion_store::state::{Effect, Message, Queued, Reply as Change, StateError, View};
use http::StatusCode;

use super::{Kind, MAX_PAGE_BYTES, Request, number, only_number, spell_time};
use crate::reply::{HttpError, Reply, empty, small_json};
use crate::request::query::{page_size, pairs};
use crate::wire::{Appended, MessageView, Messages, Page, QueueView, QueuedView, Redelivered};

pub(super) async fn list(request: Request<'_>) -> Result<Reply, HttpError> {
    let paging = request.parameters(["after", "limit"])?;
    request.page(paging, View::queues, describe).await
}

pub(super) async fn handle(mut request: Request<'_>, part: &str) -> Result<Reply, HttpError> {
    let (queue, delivery) = (request.name.clone(), part.strip_prefix("messages/"));
    if !matches!((part, request.method), ("pop" | "redeliver", _) | ("messages", "GET")) {
        request.parameters([])?;
    }
    match (part, request.method, delivery) {
        ("", "GET", _) => Ok(small_json(
            StatusCode::OK,
            &request.state.read(|view| describe(view, queue)).await.map_err(Error::from)?,
        )),
        ("", ..) => Err(HttpError::wrong_method("GET, HEAD")),
        ("messages", "POST", _) => {
            let messages = vec![request.bytes().await?];
            let position = only_number(&request.change(Effect::Push { queue, messages }).await?)?;
            Ok(small_json(StatusCode::CREATED, &Appended { position }))
        }
        ("pop", "POST", _) => pop(request).await,
        ("redeliver", "POST", _) => {
            let [position, limit] = request.parameters(["position", "limit"])?;
            let (position, count) =
                (number("position", position.as_deref())?, page_size(limit.as_deref())?);
            let positions = request
                .change(Effect::Redeliver { queue, position, count })
                .await?
                .numbers()
                .into();
            Ok(small_json(StatusCode::OK, &Redelivered { positions }))
        }
        ("messages", "GET", _) => peek(request).await,
        ("messages", ..) => Err(HttpError::wrong_method("GET, HEAD, POST")),
        ("pop" | "redeliver", ..) => Err(HttpError::wrong_method("POST")),
        (_, "DELETE", Some(receipt)) => {
            let receipts = vec![receipt.parse().map_err(Error::from)?];
            if request.change(Effect::Acknowledge { queue, receipts }).await?.numbers() == [1] {
                return Ok(empty(StatusCode::NO_CONTENT));
            }
            let detail =
                "that message has been acknowledged, or delivered again; pop with a longer `lease`";
            Err(Error::new(Code::Conflict, detail).into())
        }
        (_, _, Some(_)) => Err(HttpError::wrong_method("DELETE")),
        _ => Err(Kind::Queue.no_part(part, "`messages`, `pop` or `redeliver`")),
    }
}

async fn pop(mut request: Request<'_>) -> Result<Reply, HttpError> {
    let (queue, options) = (request.name.clone(), parse_pop_options(pairs(request.query))?);
    // `parse_pop_options` lets an option be repeated, which a query may not.
    request.parameters(["count", "lease", "deliveries"])?;
    match request.change(Effect::Pop { queue, options }).await? {
        Change::Messages(messages) if !messages.is_empty() => {
            request.show(Messages { messages: messages.iter().map(view_of).collect() }).await
        }
        _ => Ok(small_json(StatusCode::OK, &Messages { messages: Vec::new() })),
    }
}

async fn peek(request: Request<'_>) -> Result<Reply, HttpError> {
    let [after, limit] = request.parameters(["after", "limit"])?;
    let (mut after, limit) =
        (number("after", after.as_deref())?.unwrap_or(0), page_size(limit.as_deref())?);
    let queue = request.name.clone();
    let page = request.state.read_large(move |view| {
        let (mut items, mut size) = (Vec::new(), 0);
        while let Some(Queued { record, deliveries, due, has_run }) =
            view.next_message(&queue, after)?
        {
            if items.len() == limit || size >= MAX_PAGE_BYTES {
                return Ok(Page { items, next: Some(after.to_string()) });
            }
            (after, size) = (record.position, size + record.data.len());
            let (time, due, data) =
                (spell_time(record.time), due.map(spell_time), record.data[..].into());
            items.push(QueuedView { position: after, time, deliveries, due, has_run, data });
        }
        Ok(Page { items, next: None })
    });
    let page = page.await.map_err(Error::from)?;
    request.show(page).await
}

fn view_of(Message { data, receipt }: &Message) -> MessageView {
    MessageView { receipt: receipt.to_string(), delivery: receipt.delivery, data: data[..].into() }
}

fn describe(view: &View, name: String) -> Result<QueueView, StateError> {
    Ok(QueueView { length: view.queue_length(&name)?, runs: view.queue_runs(&name)?, name })
}
