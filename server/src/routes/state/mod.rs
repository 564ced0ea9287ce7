//! The routes under `/v1/books`, `/v1/json` and `/v1/queues`.

mod books;
mod json;
mod queues;

use std::borrow::Cow;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error};
use dandelion_service::DispatcherExt;
use dandelion_store::state::{Effect, Reply as Change, State, StateError, View, check_name};
use http::request::Parts;
use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Serialize;

use crate::charge::Charge;
use crate::error::invalid;
use crate::reply;
use crate::reply::{HttpError, Reply};
use crate::request::body::Body;
use crate::request::idempotency;
use crate::request::query::{Parameters, page_size};
use crate::tenant::TenantState;
use crate::wire::Page;

/// A page of records or messages ends once it has this many bytes.
const MAX_PAGE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Book,
    Json,
    Queue,
}

/// A request about one book, object or queue, or about all of them if `name` is empty.
struct Request<'a> {
    tenant: &'a TenantState,
    state: &'a State,
    name: String,
    /// The method, with `HEAD` replaced by `GET`.
    method: &'a str,
    head: &'a Parts,
    query: Option<&'a str>,
    body: &'a mut Body,
    charge: Charge,
}

/// The reply for `path`, which is what follows the name of the collection.
pub(crate) async fn handle(
    tenant: &TenantState,
    kind: Kind,
    path: &str,
    head: &Parts,
    body: &mut Body,
) -> Result<Reply, HttpError> {
    let (name, part) = path.split_once('/').unwrap_or((path, ""));
    let name = percent_decode_str(name)
        .decode_utf8()
        .map_err(|_| invalid("the name is not UTF-8"))?
        .into_owned();
    let method = if head.method == Method::HEAD { "GET" } else { head.method.as_str() };
    let (state, query, charge) =
        (&tenant.dispatcher.executor().state, head.uri.query(), tenant.charge());
    let request = Request { tenant, state, name, method, head, query, body, charge };
    if path.is_empty() && method != "GET" {
        return Err(HttpError::wrong_method("GET, HEAD"));
    } else if !path.is_empty() {
        check_name(kind.noun(), &request.name).map_err(Error::from)?;
    }
    match (kind, path) {
        (Kind::Book, "") => books::list(request).await,
        (Kind::Book, _) => books::handle(request, part).await,
        (Kind::Json, "") => json::list(request).await,
        (Kind::Json, _) => json::handle(request, part).await,
        (Kind::Queue, "") => queues::list(request).await,
        (Kind::Queue, _) => queues::handle(request, part).await,
    }
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Book => "book",
            Self::Json => "JSON object",
            Self::Queue => "queue",
        }
    }

    fn no_part(self, part: &str, parts: &str) -> HttpError {
        let (noun, part) = (self.noun(), tamed(part));
        let detail =
            format!("a {noun} has no `{part}`; use {parts}, and write `%2F` for a slash in a name");
        Error::new(Code::NotFound, detail).into()
    }
}

impl<'a> Request<'a> {
    fn parameters<const N: usize>(
        &self,
        known: [&'static str; N],
    ) -> Result<[Option<Cow<'a, str>>; N], Error> {
        Parameters { known }.parse(self.query)
    }

    async fn bytes(&mut self) -> Result<Bytes, HttpError> {
        self.body.read(&self.tenant.options, &mut self.charge).await
    }

    async fn change(&mut self, effect: Effect) -> Result<Change, Error> {
        Ok(self.state.change(self.keyed(effect)?).await?)
    }

    /// The change under the request's idempotency key, if it has one.
    fn keyed(&self, effect: Effect) -> Result<Effect, Error> {
        match idempotency::key(&self.head.headers)? {
            Some(key) => Ok(effect.keyed(key)?),
            None => Ok(effect),
        }
    }

    /// Encodes a reply that may be large.
    async fn show(self, view: impl Serialize + Send + 'static) -> Result<Reply, HttpError> {
        Ok(self
            .tenant
            .cpu_pool
            .run(move || reply::json(StatusCode::OK, &view, self.charge))
            .await?)
    }

    /// One page of a list: the `names` after `after`, each as `describe` shows it.
    async fn page<T: Serialize + Send + 'static>(
        self,
        [after, limit]: [Option<Cow<'_, str>>; 2],
        names: impl FnOnce(&View, Option<&str>, usize) -> Result<Vec<String>, StateError>
        + Send
        + 'static,
        describe: fn(&View, String) -> Result<T, StateError>,
    ) -> Result<Reply, HttpError> {
        let (after, limit) = (after.map(String::from), page_size(limit.as_deref())?);
        // The name of a dead-letter queue may be longer than any other name.
        let check = |name| check_name("queue", name).or(check_name("place to go on from", name));
        after.as_deref().map_or(Ok(()), check).map_err(Error::from)?;
        let page = self.state.read_large(move |view| {
            let names = names(view, after.as_deref(), limit + 1)?;
            let next = (names.len() > limit).then(|| names[limit - 1].clone());
            let items = names.into_iter().take(limit).map(|name| describe(view, name));
            Ok(Page { items: items.collect::<Result<_, _>>()?, next })
        });
        let page = page.await.map_err(Error::from)?;
        self.show(page).await
    }
}

/// The position that the store reports for a change to one record or message.
fn only_number(change: &Change) -> Result<u64, Error> {
    let missing = || Error::new(Code::Internal, "the store gave no position for the change");
    change.numbers().first().copied().ok_or_else(missing)
}

fn number<T: FromStr>(name: &str, text: Option<&str>) -> Result<Option<T>, Error> {
    let parse = |text: &str| {
        text.parse()
            .map_err(|_| invalid(format!("`{name}` is a whole number, not `{}`", tamed(text))))
    };
    text.map(parse).transpose()
}

fn spell_time(millis: u64) -> String {
    // RFC 3339 has no year after 9999.
    let millis = millis.min(253_402_300_799_999);
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
}
