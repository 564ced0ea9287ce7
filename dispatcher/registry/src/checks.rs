//! Checks that the parts of a change fit with each other, and with all that is registered.

use std::collections::{BTreeSet, HashMap};

use dandelion_data::limits::{MAX_NAMES, MAX_TRIGGERS};
use dandelion_data::wording::{choose_from, listed, quoted};
use dandelion_data::{Code, Error};
use dandelion_dsl::graph::Port;
use dandelion_run::{Callable, Kind};

use crate::app::App;
use crate::catalog::{Catalog, check_name};
use crate::entry::Entry;
use crate::errors::invalid_function;

/// The prefix of I/O functions, reserved so that a later release can add some without a clash.
const RESERVED: &str = "system_";

/// Checks that the new names are valid and unique, and that each may replace what has it now.
pub(crate) fn check_names(old: &Catalog, app: Option<&str>, parts: &App) -> Result<(), Error> {
    let invalid = |detail| Err(Error::new(Code::InvalidRequest, detail));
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
        let kind = if index < parts.functions.len() { Kind::Function } else { Kind::Composition };
        check_replaceable(old, app, name, kind)?;
    }
    Ok(())
}

/// Checks that a part of `app` may replace what has its name now.
pub(crate) fn check_replaceable(
    old: &Catalog,
    app: Option<&str>,
    name: &str,
    kind: Kind,
) -> Result<(), Error> {
    let conflict = |detail| Err(Error::new(Code::Conflict, detail));
    let Some(entry) = old.get(name) else { return Ok(()) };
    match (app, entry.app.as_deref()) {
        (Some(app), Some(owner)) if app == owner => Ok(()),
        (Some(_), Some(owner)) => conflict(format!(
            "`{name}` belongs to the app `{owner}`; rename it, or delete that app"
        )),
        _ if entry.kind() != kind => conflict(format!(
            "`{name}` is already a {}; delete it, or choose another name",
            entry.kind().noun()
        )),
        _ => Ok(()),
    }
}

/// Checks that the `touched` entries of `new` can run, and fit with the others.
pub(crate) fn check_entries(
    old: &Catalog,
    new: &Catalog,
    touched: &BTreeSet<String>,
) -> Result<(), Error> {
    let entries = || touched.iter().filter_map(|name| new.get(name));
    entries().try_for_each(|entry| entry.check_runnable())?;
    entries()
        .filter(|it| it.may_wait())
        .try_for_each(|it| check_calls(new, &it.name, it.callees()))?;
    check_callers(old, new, touched)?;
    if entries().any(|it| it.may_wait() || it.composition().is_some()) {
        new.check_memoized()?;
        if new.triggered().count() > MAX_TRIGGERS {
            let detail =
                format!("more than {MAX_TRIGGERS} compositions would have a trigger; delete some");
            return Err(Error::new(Code::LimitExceeded, detail));
        }
    }
    if new.len() > MAX_NAMES.max(old.len()) {
        let detail = format!("more than {MAX_NAMES} names would be registered; delete some");
        return Err(Error::new(Code::LimitExceeded, detail));
    }
    Ok(())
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
pub(crate) fn check_route_targets(catalog: &Catalog, app: &str, is_new: bool) -> Result<(), Error> {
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
