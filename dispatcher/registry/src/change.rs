//! Stages a change: validates it against the current catalog, and builds the next one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use dandelion_data::limits::{MAX_NAMES, MAX_TRIGGERS};
use dandelion_data::wording::{choose_from, listed, quoted};
use dandelion_data::{Bundle, Bytes, Code, Error};
use dandelion_dsl::Source;
use dandelion_dsl::graph::Port;
use dandelion_run::{Callable, Kind};
use dandelion_store::Store;

use crate::app::{App, Extras};
use crate::catalog::{Catalog, check_name};
use crate::composition::check_composition;
use crate::entry::Entry;
use crate::errors::{invalid_composition, invalid_function};
use crate::placement::Backends;
use crate::prepare::NewFunction;
use crate::routes::Site;

/// The prefix of I/O functions, reserved so that a later release can add some without a clash.
const RESERVED: &str = "system_";

/// What a registration did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registered {
    /// The name is new.
    Created,
    /// The name had an earlier version.
    Replaced,
}

/// A change to the registry, which is applied completely or not at all.
#[derive(Clone)]
pub enum Change<'a> {
    /// Adds or replaces one function or composition.
    Put(App),
    /// Adds the app with this name, or replaces all its parts.
    PutApp(&'a str, App),
    /// Gives the function with this name a binary, replacing any for the same machine.
    AddImplementation(&'a str, Bundle),
    /// Removes a function or a composition.
    Delete(Kind, &'a str),
    /// Removes an app and all its parts.
    DeleteApp(&'a str),
}

/// A valid change that has not been committed.
pub(crate) struct Staged {
    pub catalog: Catalog,
    /// The names that were added, replaced or removed.
    pub touched: BTreeSet<String>,
    /// The app whose routes were added, replaced or removed.
    pub site: Option<String>,
    pub registered: Registered,
}

impl Staged {
    /// The records to write, and those to remove.
    pub fn records(&self) -> Vec<(String, Option<Vec<u8>>)> {
        let entries = self.touched.iter().map(|it| (it.clone(), self.catalog.get(it)));
        let entries = entries.map(|(name, entry)| (name, entry.and_then(|it| it.record())));
        let record = self.site_in(&self.catalog).map(|site| site.record.clone());
        entries.chain(self.site.as_deref().map(|app| (Site::key(app), record))).collect()
    }

    /// The routes that this replaces in the old `catalog`, or that it adds in the new one.
    pub fn site_in<'a>(&self, catalog: &'a Catalog) -> Option<&'a Site> {
        catalog.sites().get(self.site.as_ref()?).map(Arc::as_ref)
    }
}

impl Change<'_> {
    /// Builds the catalog that follows `old`. Binaries are written to `store` at once, and a sweep
    /// removes them if the change is refused.
    pub(crate) fn stage(
        self,
        old: &Catalog,
        backends: &Backends,
        mut store: Option<&mut Store>,
    ) -> Result<Staged, Error> {
        let members = |app: &str| old.members(app).cloned().collect();
        let whole_app = match self {
            Self::PutApp(name, _) | Self::DeleteApp(name) => Some(name),
            _ => None,
        };
        let (app, parts, mut touched): (_, _, BTreeSet<String>) = match self {
            Self::Put(parts) => (None, parts, BTreeSet::new()),
            Self::PutApp(name, parts) => {
                (Some(name), parts, check_name(name).map(|()| members(name))?)
            }
            Self::AddImplementation(name, binary) => {
                return add_implementation(old, name, &binary, backends, store);
            }
            Self::Delete(kind, name) => {
                (None, App::default(), [old.get_as(kind, name)?.name.clone()].into())
            }
            Self::DeleteApp(name) => (None, App::default(), old.app(name).map(|_| members(name))?),
        };
        check_names(old, app, &parts)?;
        let existed = if let Some(app) = app {
            old.has_app(app)
        } else {
            parts.names().any(|name| old.get(name).is_some())
        };

        let mut catalog = old.clone();
        touched.iter().for_each(|name| catalog.remove(name));
        touched.extend(parts.names().map(String::from));
        // Replacing one part of an app leaves it a part of that app.
        let owner = |name: &str| app.map(String::from).or_else(|| old.get(name)?.app.clone());
        let none = Extras::default();
        for (name, source, config) in &parts.functions {
            let extras = parts.extras.get(name).unwrap_or(&none);
            let function = NewFunction { name, source, config, extras };
            let compute = function.prepare(backends, store.as_deref_mut())?;
            catalog.insert(Entry::of_function(name, owner(name), compute));
        }
        // Compositions from one text are adjacent, so the text is parsed only once.
        let mut last: Option<(&Bytes, Source)> = None;
        let sources = parts.compositions.iter().map(|(name, text, config)| {
            let parsed = last.take().filter(|(last, _)| *last == text).map(|(_, source)| source);
            let whole = parsed.map_or_else(|| parse_composition(name, text), Ok)?;
            let source =
                whole.select(name).map_err(|mistake| invalid_composition(name, &mistake))?;
            check_composition(config, source.inputs().len()).map_err(|problem| {
                Error::new(
                    Code::InvalidComposition,
                    format!("cannot use the composition `{name}`: {problem}"),
                )
            })?;
            last = Some((text, whole)).filter(|(_, whole)| whole.names().is_some());
            let earlier = old.get(name).and_then(|it| it.composition()).map(|it| &it.config);
            Ok((name.as_str(), owner(name), source, config.replacing(earlier)))
        });
        catalog.insert_compositions(sources.collect::<Result<_, Error>>()?);
        parts
            .names()
            .filter_map(|name| catalog.get(name))
            .try_for_each(|entry| entry.check_runnable())?;

        parts
            .functions
            .iter()
            .try_for_each(|(name, _, config)| check_calls(&catalog, name, &config.calls))?;
        check_callers(old, &catalog, &touched)?;
        let site =
            whole_app.filter(|app| !parts.routes.is_empty() || old.sites().contains_key(*app));
        if let Some(app) = site {
            let mut sites = old.sites().clone();
            sites.remove(app);
            if !parts.routes.is_empty() {
                let new =
                    Site::prepare(app, &parts.routes, &parts.archives, &backends.blobs, store);
                sites.insert(app.into(), Arc::new(new?));
            }
            catalog.set_sites(sites, app)?;
        }
        let owners = touched.iter().filter_map(|name| old.get(name)?.app.as_deref());
        for app in owners.chain(site).collect::<BTreeSet<_>>() {
            check_route_targets(&catalog, app, whole_app == Some(app))?;
        }
        if !parts.compositions.is_empty() || parts.functions.iter().any(|it| !it.2.calls.is_empty())
        {
            catalog.check_memoized()?;
            if catalog.triggered().count() > MAX_TRIGGERS {
                let detail = format!(
                    "more than {MAX_TRIGGERS} compositions would have a trigger; delete some"
                );
                return Err(Error::new(Code::LimitExceeded, detail));
            }
        }
        if catalog.len() > MAX_NAMES.max(old.len()) {
            return Err(Error::new(
                Code::LimitExceeded,
                format!("more than {MAX_NAMES} names would be registered; delete some"),
            ));
        }
        Ok(Staged {
            catalog,
            touched,
            site: site.map(String::from),
            registered: if existed { Registered::Replaced } else { Registered::Created },
        })
    }
}

/// The function's inputs, outputs and app stay the same, so its callers need no new check.
fn add_implementation(
    old: &Catalog,
    name: &str,
    binary: &Bundle,
    backends: &Backends,
    store: Option<&mut Store>,
) -> Result<Staged, Error> {
    let missing = |error: Error| {
        let advice = "an implementation is added to a function that exists, so register the first without `add`";
        Error::new(Code::NotFound, format!("{advice}: {error}"))
    };
    let entry = old.get_as(Kind::Function, name).map_err(missing)?;
    let compute = entry.function().ok_or_else(|| old.not_found("function", name))?;
    let compute = compute.with_implementation(name, binary, backends, store)?;
    let mut catalog = old.clone();
    catalog.insert(Entry::of_function(name, entry.app.clone(), compute));
    Ok(Staged {
        catalog,
        touched: [name.into()].into(),
        site: None,
        registered: Registered::Replaced,
    })
}

/// Checks that the new names are valid and unique, and that each may replace what has it now.
fn check_names(old: &Catalog, app: Option<&str>, parts: &App) -> Result<(), Error> {
    let invalid = |detail| Err(Error::new(Code::InvalidRequest, detail));
    let conflict = |detail| Err(Error::new(Code::Conflict, detail));
    if let (Some(app), None, []) = (app, parts.names().next(), &parts.routes[..]) {
        return invalid(format!("the app `{app}` is empty; give it a function or a composition"));
    }
    let is_stray = |owner: &String| parts.functions.iter().all(|(name, ..)| name != owner);
    if let Some((owner, extras)) = parts.extras.iter().find(|(owner, _)| is_stray(owner)) {
        let what = if extras.others.is_empty() { "files" } else { "implementations" };
        return invalid(format!(
            "there are {what} for {}, which is not a function of the app",
            quoted(owner)
        ));
    }
    let mut seen = BTreeSet::new();
    for (index, name) in parts.names().enumerate() {
        check_name(name)?;
        if name.starts_with(RESERVED) {
            return invalid(format!(
                "names that begin with `{RESERVED}` are kept for I/O functions; rename `{name}`"
            ));
        } else if !seen.insert(name) {
            return invalid(format!("two parts of the app are called `{name}`; rename one"));
        }
        let Some(entry) = old.get(name) else { continue };
        let kind = if index < parts.functions.len() { Kind::Function } else { Kind::Composition };
        match (app, entry.app.as_deref()) {
            (Some(app), Some(owner)) if app == owner => {}
            (Some(_), Some(owner)) => {
                return conflict(format!(
                    "`{name}` belongs to the app `{owner}`; rename it, or delete that app"
                ));
            }
            _ if entry.kind() != kind => {
                return conflict(format!(
                    "`{name}` is already a {}; delete it, or choose another name",
                    entry.kind().noun()
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Parses the text of the composition `name`, without checking what it calls.
pub fn parse_composition(name: &str, text: &[u8]) -> Result<Source, Error> {
    dandelion_dsl::parse(text).map_err(|diagnostics| invalid_composition(name, &diagnostics))
}

/// Checks that all which the function `name` may call exists.
fn check_calls(catalog: &Catalog, name: &str, calls: &[String]) -> Result<(), Error> {
    let Some(unknown) = calls.iter().find(|callee| catalog.get(callee).is_none()) else {
        return Ok(());
    };
    Err(invalid_function(
        name,
        format!("in its `calls`, {}", catalog.not_found("function or composition", unknown)),
    ))
}

/// Checks that each route of `app` leads to one of its parts, whose outputs make a response.
fn check_route_targets(catalog: &Catalog, app: &str, is_new: bool) -> Result<(), Error> {
    for route in catalog.sites().get(app).into_iter().flat_map(|site| &site.routes) {
        let (config, Some(name)) = (&route.config, &route.config.to) else { continue };
        let Some(entry) = catalog.get(name).filter(|it| it.app.as_deref() == Some(app)) else {
            if is_new {
                let fix = choose_from(name, &Vec::from_iter(catalog.members(app)));
                let problem = format!("the app has nothing called {}; {fix}", quoted(name));
                return Err(config.mistake(problem));
            }
            let detail = format!(
                "`{name}` cannot be removed while the route `{}` leads to it; deploy the app `{app}` \
                 without that route",
                config.label()
            );
            return Err(Error::new(Code::Conflict, detail));
        };
        let outputs: Vec<_> = entry.outputs.iter().map(|port| &port.name).collect();
        config.check_outputs(&outputs).map_err(|problem| config.mistake(problem))?;
    }
    Ok(())
}

/// Refuses to remove a name or change its signature while something outside the change calls
/// it.
fn check_callers(old: &Catalog, new: &Catalog, touched: &BTreeSet<String>) -> Result<(), Error> {
    fn names(ports: &[Port]) -> impl Iterator<Item = &str> {
        ports.iter().map(|port| port.name.as_str())
    }
    let mut callers_within = HashMap::new();
    for callee in touched.iter().filter_map(|name| new.get(name)).flat_map(|it| it.callees()) {
        *callers_within.entry(callee).or_insert(0) += 1;
    }
    for name in touched {
        let Some(before) = old.get(name) else { continue };
        let (what, fix) = match new.get(name) {
            None => ("removed", "delete or change those first"),
            Some(after)
                if names(&before.inputs).eq(names(&after.inputs))
                    && names(&before.outputs).eq(names(&after.outputs)) =>
            {
                continue;
            }
            Some(_) => (
                "given other inputs or outputs",
                "use a new name, or deploy them together as an app",
            ),
        };
        // Comparing counts first means that only a refusal scans the whole catalog.
        if new.count_callers(name) == callers_within.get(name).copied().unwrap_or(0) {
            continue;
        }
        let calls_it =
            |entry: &&Entry| entry.callees().contains(name) && !touched.contains(&entry.name);
        let callers: BTreeSet<&str> =
            new.entries().filter(calls_it).map(|entry| entry.name.as_str()).collect();
        if !callers.is_empty() {
            let callers = listed(callers.into_iter().take(10));
            return Err(Error::new(
                Code::Conflict,
                format!("`{name}` cannot be {what} while it is called by {callers}; {fix}"),
            ));
        }
    }
    Ok(())
}
