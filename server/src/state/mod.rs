//! The routes under `/v1/books`, `/v1/json` and `/v1/queues`.

mod books;
mod json;
mod queues;

use std::borrow::Cow;
use std::str::FromStr;

use bytes::Bytes;
use dandelion_dispatcher::{Code, Error};
use dandelion_store::state::{Effect, Reply as Change, State, StateError, View, check_name};
use http::request::Parts;
use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Serialize;

use crate::body::Body;
use crate::idempotency;
use crate::query::{Parameters, page_size};
use crate::reply::{self, Refusal, Reply};
use crate::share::Share;
use crate::tenant::Tenancy;
use crate::wire::Page;
use crate::wording::{invalid, tamed};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Book,
    Json,
    Queue,
}

/// A request about one book, object or queue, or with no name about all.
struct Request<'a> {
    tenant: &'a Tenancy,
    state: &'a State,
    name: String,
    /// With `HEAD` as `GET`.
    method: &'a str,
    head: &'a Parts,
    query: Option<&'a str>,
    body: &'a mut Body,
    share: Share,
}

/// The reply for `path`, which is what follows the name of the collection.
pub(crate) async fn answer(
    tenant: &Tenancy,
    kind: Kind,
    path: &str,
    head: &Parts,
    body: &mut Body,
) -> Result<Reply, Refusal> {
    let (name, part) = path.split_once('/').unwrap_or((path, ""));
    let name = percent_decode_str(name)
        .decode_utf8()
        .map_err(|_| invalid("the name is not UTF-8"))?
        .into_owned();
    let method = if head.method == Method::HEAD { "GET" } else { head.method.as_str() };
    let (state, query, share) = (tenant.dispatcher.state(), head.uri.query(), tenant.share());
    let request = Request { tenant, state, name, method, head, query, body, share };
    if path.is_empty() && method != "GET" {
        return Err(Refusal::wrong_method("GET, HEAD"));
    } else if !path.is_empty() {
        check_name(kind.noun(), &request.name).map_err(Error::from)?;
    }
    match (kind, path) {
        (Kind::Book, "") => books::list(request).await,
        (Kind::Book, _) => books::answer(request, part).await,
        (Kind::Json, "") => json::list(request).await,
        (Kind::Json, _) => json::answer(request, part).await,
        (Kind::Queue, "") => queues::list(request).await,
        (Kind::Queue, _) => queues::answer(request, part).await,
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

    fn no_part(self, part: &str, parts: &str) -> Refusal {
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

    async fn bytes(&mut self) -> Result<Bytes, Refusal> {
        self.body.read(&self.tenant.options, &mut self.share).await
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
    async fn show(self, view: impl Serialize + Send + 'static) -> Result<Reply, Refusal> {
        Ok(self.tenant.codings.run(move || reply::json(StatusCode::OK, &view, self.share)).await?)
    }

    /// A page of what `describe` makes of the `names` that come `after` one.
    async fn page<T: Serialize + Send + 'static>(
        self,
        [after, limit]: [Option<Cow<'_, str>>; 2],
        names: impl FnOnce(&View, Option<&str>, usize) -> Result<Vec<String>, StateError>
        + Send
        + 'static,
        describe: fn(&View, String) -> Result<T, StateError>,
    ) -> Result<Reply, Refusal> {
        let (after, limit) = (after.map(String::from), page_size(limit.as_deref())?);
        // The name of a queue of dead letters may be longer than any other.
        let check = |name| check_name("queue", name).or(check_name("place to go on from", name));
        after.as_deref().map_or(Ok(()), check).map_err(Error::from)?;
        let page = self.state.read_aside(move |view| {
            let names = names(view, after.as_deref(), limit + 1)?;
            let next = (names.len() > limit).then(|| names[limit - 1].clone());
            let items = names.into_iter().take(limit).map(|name| describe(view, name));
            Ok(Page { items: items.collect::<Result<_, _>>()?, next })
        });
        let page = page.await.map_err(Error::from)?;
        self.show(page).await
    }
}

fn number<T: FromStr>(name: &str, text: Option<&str>) -> Result<Option<T>, Error> {
    let parse = |text: &str| {
        text.parse()
            .map_err(|_| invalid(format!("`{name}` is a whole number, not `{}`", tamed(text))))
    };
    text.map(parse).transpose()
}
