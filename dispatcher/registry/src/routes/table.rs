//! Finds the route for a host, a method and a path among all of a tenant's.
//!
//! Each host has a `matchit` tree for each method that its routes name, and one for the other methods.
//! `matchit` lets no `{name}` stand beside a `{*name}`, and the latter never matches an empty remainder.
//! So routes with a remainder are in a second tree, by their prefixes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use dandelion_data::limits::MAX_ROUTES;
use dandelion_data::{Code, Error};
use matchit::{InsertError, Router};

use super::{HostPattern, Route};

/// The most methods that the routes of one host may name.
const MAX_METHODS: usize = 32;

/// All the routes of a tenant, none of which conflict.
#[derive(Default)]
pub struct RouteTable {
    /// By [`HostPattern::key`].
    by_host: HashMap<Box<str>, Methods>,
    any_host: Methods,
    /// The private routes of each target, with their paths in lower case. All static files count as one target.
    private: HashMap<Option<String>, RouteTable>,
}

#[derive(Default)]
struct Methods {
    named: Vec<(Box<str>, Paths)>,
    others: Paths,
}

#[derive(Default)]
struct Paths {
    whole: Router<Arc<Route>>,
    prefixes: Router<Arc<Route>>,
    /// The most slashes in any of `prefixes`.
    depth: usize,
}

/// A route, and a path that it matches.
pub struct Found<'a> {
    /// The route.
    pub route: &'a Arc<Route>,
    path: &'a str,
}

impl<'a> Found<'a> {
    /// The name and the text of each parameter.
    pub fn parameters(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.route.pattern.parameters(self.path)
    }

    /// What `{*name}` matched.
    pub fn remainder(&self) -> &'a str {
        self.route.pattern.remainder(self.path)
    }
}

impl RouteTable {
    /// The table of `routes`. An error has the index of the first that conflicts with an earlier one.
    pub fn new(routes: &[&Arc<Route>]) -> Result<Self, (usize, Error)> {
        if routes.len() > MAX_ROUTES {
            let detail = format!("there would be more than {MAX_ROUTES} routes; remove some");
            return Err((MAX_ROUTES, Error::new(Code::LimitExceeded, detail)));
        }
        let mut private = HashMap::<_, Vec<_>>::new();
        for route in routes.iter().filter(|route| !route.config.public) {
            private.entry(&route.config.to).or_default().push(*route);
        }
        let mut table = Self::build(routes, |paths, route| paths.insert(route))?;
        for (to, routes) in private {
            // Of two that differ only in case, either will do.
            let folded = Self::build(&routes, |paths, route| {
                paths.insert_at(&route.pattern.prefix.to_lowercase(), route).or(Ok(()))
            });
            table.private.insert(to.clone(), folded?);
        }
        Ok(table)
    }

    fn build(
        routes: &[&Arc<Route>],
        insert: impl Fn(&mut Paths, &Arc<Route>) -> Result<(), InsertError>,
    ) -> Result<Self, (usize, Error)> {
        let mut table = Self::default();
        for (index, route) in routes.iter().enumerate() {
            let named = &mut table.methods_of(route).named;
            for method in route.methods() {
                if !named.iter().any(|(name, _)| **name == *method) {
                    named.push((method.into(), Paths::default()));
                }
                if named.len() > MAX_METHODS {
                    let problem =
                        format!("its host would have over {MAX_METHODS} methods; name fewer");
                    return Err((index, route.config.mistake(problem)));
                }
            }
        }
        for (index, route) in routes.iter().enumerate() {
            let Methods { named, others } = table.methods_of(route);
            let named = named.iter_mut().filter(|(method, _)| route.takes(method));
            let others = route.config.methods.is_empty().then_some(others);
            for paths in named.map(|(_, paths)| paths).chain(others) {
                insert(paths, route)
                    .map_err(|it| (index, conflict(route, &routes[..index], it)))?;
            }
        }
        Ok(table)
    }

    fn methods_of(&mut self, route: &Route) -> &mut Methods {
        match &route.config.host {
            Some(host) => self.by_host.entry(host.trim_start_matches('*').into()).or_default(),
            None => &mut self.any_host,
        }
    }

    /// The private routes that lead where `route` does, if there are any, for paths in lower case.
    pub fn private_beside(&self, route: &Route) -> Option<&Self> {
        self.private.get(&route.config.to)
    }

    /// The most specific route. `host` is in lower case, without its port.
    #[inline]
    pub fn find<'a>(&'a self, host: &str, method: &str, path: &'a str) -> Option<Found<'a>> {
        if self.by_host.is_empty() {
            return self.any_host.of(method).find(path);
        }
        self.for_host(host).find_map(|methods| methods.of(method).find(path))
    }

    /// The methods that routes name for this path.
    pub fn methods(&self, host: &str, path: &str) -> BTreeSet<&str> {
        let named = self.for_host(host).flat_map(|methods| &methods.named);
        named.filter(|(_, paths)| paths.find(path).is_some()).map(|(name, _)| &**name).collect()
    }

    fn for_host(&self, host: &str) -> impl Iterator<Item = &Methods> {
        HostPattern::keys_of(host).filter_map(|key| self.by_host.get(key)).chain([&self.any_host])
    }
}

impl Route {
    /// Whether it wins over `other` for a request that both match.
    pub fn is_before(&self, other: &Self) -> bool {
        let rank = |it: &Self| {
            let host = it.config.host.as_ref().map(|host| (!host.starts_with('*'), host.len()));
            Reverse(host)
        };
        (rank(self), &self.pattern.segments) < (rank(other), &other.pattern.segments)
    }

    /// The methods that it names, and `HEAD` with `GET`.
    fn methods(&self) -> impl Iterator<Item = &str> {
        let named = self.config.methods.iter().map(String::as_str);
        named.clone().chain(named.filter(|&it| it == "GET").map(|_| "HEAD"))
    }

    fn takes(&self, method: &str) -> bool {
        self.config.methods.is_empty() || self.methods().any(|it| it == method)
    }
}

impl Methods {
    fn of(&self, method: &str) -> &Paths {
        self.named.iter().find(|(name, _)| **name == *method).map_or(&self.others, |it| &it.1)
    }
}

impl Paths {
    fn insert(&mut self, route: &Arc<Route>) -> Result<(), InsertError> {
        self.insert_at(&route.pattern.prefix, route)
    }

    fn insert_at(&mut self, prefix: &str, route: &Arc<Route>) -> Result<(), InsertError> {
        let (pattern, route) = (&route.pattern, route.clone());
        if pattern.rest.is_none() {
            return self.whole.insert(prefix, route);
        }
        self.depth = self.depth.max(pattern.segments.len());
        self.prefixes.insert(prefix, route)
    }

    fn find<'a>(&'a self, path: &'a str) -> Option<Found<'a>> {
        let at = |tree: &'a Router<_>, end: usize| {
            Some(Found { route: tree.at(&path[..end]).ok()?.value, path })
        };
        let whole = at(&self.whole, path.len());
        if self.depth == 0 || whole.as_ref().is_some_and(|it| it.route.pattern.is_literal()) {
            return whole;
        }
        let slashes = path.match_indices('/').take(self.depth);
        let prefixes = slashes.filter_map(|(slash, _)| at(&self.prefixes, slash + 1));
        whole.into_iter().chain(prefixes).min_by_key(|found| &found.route.pattern.segments)
    }
}

fn conflict(route: &Route, earlier: &[&Arc<Route>], error: InsertError) -> Error {
    if !matches!(error, InsertError::Conflict { .. }) {
        return route.config.mistake(error);
    }
    let clashes = |other: &&&Arc<Route>| {
        let mut pair = Paths::default();
        other.config.host == route.config.host
            && (route.config.methods.is_empty() || route.methods().any(|it| other.takes(it)))
            && pair.insert(other).is_ok()
            && match route.pattern.rest {
                None => pair.whole.insert(&route.pattern.prefix, Arc::clone(other)).is_err(),
                Some(_) => pair.prefixes.insert(&route.pattern.prefix, Arc::clone(other)).is_err(),
            }
    };
    let (other, or) = match earlier.iter().find(clashes) {
        None => ("another".into(), ""),
        Some(other) if other.app == route.app => (format!("`{}`", other.config.label()), ""),
        Some(other) => (
            format!("`{}` of the app `{}`", other.config.label(), other.app),
            ", or delete that app",
        ),
    };
    let detail = format!(
        "the route `{}` conflicts with {other}, as a request could match both; change the `path`, \
         `methods` or `host` of one{or}",
        route.config.label()
    );
    Error::new(Code::Conflict, detail)
}

#[cfg(test)]
mod tests {
    use super::super::RouteConfig;
    use super::*;

    /// Each route is `[METHODS ][HOST]/PATH`.
    fn table(routes: &[&str]) -> Result<RouteTable, String> {
        let route = |text: &&str| {
            let (methods, place) = text.split_once(' ').unwrap_or(("", text));
            let (host, path) = place.split_at(place.find('/').unwrap_or(0));
            let mut config = RouteConfig::new(path);
            config.methods = methods.split_terminator(',').map(String::from).collect();
            (config.host, config.to) = ((!host.is_empty()).then(|| host.into()), Some("f".into()));
            Route::new("app", &config).map(Arc::new).map_err(|error| error.to_string())
        };
        let routes: Vec<_> = routes.iter().map(route).collect::<Result<_, _>>()?;
        RouteTable::new(&Vec::from_iter(&routes)).map_err(|(_, error)| error.to_string())
    }

    #[test]
    fn the_most_specific_route_wins_from_the_left() {
        let table = table(&[
            "/{*all}",
            "GET /{id}",
            "GET /{id}.json",
            "POST /new",
            "/{a}/{b}",
            "GET /static/{*file}",
            "/{user}/files/{*file}",
            "a.test/only",
            "*.a.test/{*sub}",
        ])
        .unwrap();
        for (request, expected) in [
            ("GET b.test /", "/{*all} all="),
            ("GET b.test /new", "/{id} id=new"),
            ("HEAD b.test /x.json", "/{id}.json id=x"),
            ("POST b.test /new", "/new"),
            ("PURGE b.test /new", "/{*all} all=new"),
            ("GET b.test /static/a.css", "/static/{*file} file=a.css"),
            ("GET b.test /static/", "/static/{*file} file="),
            ("PUT b.test /static/a.css", "/{a}/{b} a=static b=a.css"),
            ("GET b.test /ada/files/x/y", "/{user}/files/{*file} user=ada file=x/y"),
            ("GET a.test /only", "/only"),
            ("GET a.test /other", "/{id} id=other"),
            ("GET x.y.a.test /only", "/{*sub} sub=only"),
        ] {
            let [method, host, path] = request.split(' ').collect::<Vec<_>>()[..] else { panic!() };
            let found = table.find(host, method, path).unwrap();
            let parameters = found.parameters().map(|(name, text)| format!(" {name}={text}"));
            assert_eq!(found.route.config.path.clone() + &String::from_iter(parameters), expected);
        }
    }

    #[test]
    fn routes_conflict_if_neither_is_more_specific() {
        for pair in [
            ["/a", "GET /a"],
            ["GET /a", "HEAD /a"],
            ["GET,PUT /{x}", "PUT /{y}"],
            ["/a/{*x}", "/a/{*y}"],
            ["/a{x}", "/{x}b"],
            ["a.test/", "A.test/"],
        ] {
            let error = table(&pair).err().unwrap();
            assert!(error.contains(&format!("conflicts with `{}`", pair[0])), "{error}");
        }
        let table = table(&["GET /a", "POST /a", "a.test/a", "PUT /b"]).unwrap();
        assert!(table.methods("b.test", "/a").into_iter().eq(["GET", "HEAD", "POST"]));
    }

    #[test]
    fn fuzz_a_match_with_its_parameters_filled_in_is_the_path() {
        let pieces = ["/", "/", "/", "a", "ab", "é", "è", ".a", "b", "/{w}", "{x}", "{y}", "/{*z}"];
        let mut tally = dandelion_test_support::Tally::default();
        for mut round in dandelion_test_support::rounds(3000) {
            let mut text = |count| String::from_iter((0..count).map(|_| *round.pick(&pieces)));
            let routes = [1, 2, 3, 4].map(|count| format!("/{}", text(count)));
            let table = table(&routes.each_ref().map(String::as_str));
            tally.count(table.is_ok());
            for path in [1, 2, 3, 4, 5, 6].map(|count| format!("/{}", text(count))) {
                let found = table.iter().find_map(|table| table.find("a.test", "GET", &path));
                let Some(found) = found else { continue };
                let fill = |pattern: String, (name, text)| {
                    pattern
                        .replace(&format!("{{{name}}}"), text)
                        .replace(&format!("{{*{name}}}"), text)
                };
                let is_plain = !path.contains('{');
                let filled = found.parameters().fold(found.route.config.path.clone(), fill);
                assert!(!is_plain || filled == path, "{path} is not {filled} in {routes:?}");
            }
        }
        tally.assert_both_sides();
    }
}
