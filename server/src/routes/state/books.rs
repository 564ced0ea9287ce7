//! `/v1/books`.

use dandelion_dispatcher::{Code, Error};
use dandelion_store::state::{Effect, Order, Record, StateError, View, check_name};
use http::StatusCode;

use super::{Kind, MAX_PAGE_BYTES, Request, number, only_number, spell_time};
use crate::error::invalid;
use crate::reply::{HttpError, Reply, empty, small_json};
use crate::request::query::{Parameters, page_size, pairs};
use crate::wire::{Appended, BookView, RecordView, Records, Trimmed};

pub(super) async fn list(request: Request<'_>) -> Result<Reply, HttpError> {
    let paging = request.parameters(["after", "limit"])?;
    request.page(paging, View::books, |view, name| describe(view, name, None)).await
}

pub(super) async fn handle(mut request: Request<'_>, part: &str) -> Result<Reply, HttpError> {
    let (book, cached) = (
        request.name.clone(),
        part.strip_prefix("records/").and_then(|it| it.strip_suffix("/cached")),
    );
    match (part, request.method) {
        ("", "GET") => {
            let tag = tag(request.parameters(["tag"])?[0].as_deref())?;
            let view = request.state.read(|view| describe(view, book, tag.as_deref())).await;
            Ok(small_json(StatusCode::OK, &view.map_err(Error::from)?))
        }
        ("", _) => Err(HttpError::wrong_method("GET, HEAD")),
        ("records", "GET") => read(request).await,
        ("records", "POST") => append(request).await,
        ("records", "DELETE") => {
            let before = number("before", request.parameters(["before"])?[0].as_deref())?;
            let before = before
                .ok_or_else(|| invalid("say which records to trim, with `before=POSITION`"))?;
            let first = request.change(Effect::Trim { book, before }).await?;
            Ok(small_json(StatusCode::OK, &Trimmed { first: only_number(&first)? }))
        }
        ("records", _) => Err(HttpError::wrong_method("GET, HEAD, POST, DELETE")),
        (_, "PUT") if cached.is_some() => {
            let ([], position) =
                (request.parameters([])?, number("position", cached)?.unwrap_or(0));
            let data = request.bytes().await?;
            request.state.cache(&book, position, &data).map_err(Error::from)?;
            Ok(empty(StatusCode::NO_CONTENT))
        }
        _ if cached.is_some() => Err(HttpError::wrong_method("PUT")),
        _ => Err(Kind::Book.no_part(part, "`records`")),
    }
}

async fn append(mut request: Request<'_>) -> Result<Reply, HttpError> {
    let (tags, others): (Vec<_>, Vec<_>) =
        pairs(request.query).partition(|(name, _)| name == "tag");
    let [if_last, _] = Parameters { known: ["if_last", "tag"] }.pick(others.into_iter())?;
    let (if_last, tags) =
        (number("if_last", if_last.as_deref())?, tags.into_iter().map(|it| it.1.into()).collect());
    let (book, records) = (request.name.clone(), vec![request.bytes().await?]);
    match request.change(Effect::Append { book, tags, records, if_last }).await?.numbers() {
        &[position] => Ok(small_json(StatusCode::CREATED, &Appended { position })),
        _ => Err(Error::new(
            Code::Conflict,
            "the last record is not at `if_last`; read what is new, and try again",
        )
        .into()),
    }
}

async fn read(request: Request<'_>) -> Result<Reply, HttpError> {
    let [wanted, after, before, limit] = request.parameters(["tag", "after", "before", "limit"])?;
    let (order, beyond) = match (number("after", after.as_deref())?, before.as_deref()) {
        (after, None) => (Order::Forward, after.unwrap_or(0)),
        (None, Some("end")) => (Order::Backward, u64::MAX),
        (None, before) => (Order::Backward, number("before", before)?.unwrap_or(0)),
        _ => {
            return Err(invalid(
                "give `after` to read forward or `before` to read backward, not both",
            )
            .into());
        }
    };
    let (book, tag, limit) =
        (request.name.clone(), tag(wanted.as_deref())?, page_size(limit.as_deref())?);
    let state = request.state.clone();
    let records = request.state.read_large(move |view| {
        let (mut records, mut size) = (Vec::new(), 0);
        for position in view.positions(&book, tag.as_deref(), order, beyond, limit)? {
            let Some(Record { time, tags, data, .. }) =
                view.record(&book, position)?.filter(|_| size < MAX_PAGE_BYTES)
            else {
                break;
            };
            let cached = state.cached(&book, position);
            size += data.len()
                + cached.as_ref().map_or(0, |it| it.len())
                + tags.iter().map(String::len).sum::<usize>();
            records.push(RecordView {
                position,
                time: spell_time(time),
                tags,
                data: data[..].into(),
                cached: cached.map(|it| it[..].into()),
            });
        }
        Ok(Records { records })
    });
    let records = records.await.map_err(Error::from)?;
    request.show(records).await
}

fn tag(text: Option<&str>) -> Result<Option<String>, Error> {
    Ok(text.map(|tag| check_name("tag", tag).map(|()| tag.into())).transpose()?)
}

fn describe(view: &View, name: String, tag: Option<&str>) -> Result<BookView, StateError> {
    Ok(BookView { first: view.extent(&name)?.trimmed + 1, tail: view.tail(&name, tag)?, name })
}
