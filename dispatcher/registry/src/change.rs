//! Stages a change: validates it against the current catalog, and builds the next one.

use std::collections::BTreeSet;
use std::sync::Arc;

use dandelion_data::{Bundle, Bytes, Code, Error};
use dandelion_dsl::Source;
use dandelion_run::Kind;
use dandelion_store::Store;

use crate::app::{App, Extras};
use crate::catalog::{Catalog, check_name};
use crate::checks::{check_entries, check_names, check_replaceable, check_route_targets};
use crate::composition::check_composition;
use crate::entry::Entry;
use crate::errors::invalid_composition;
use crate::placement::Backends;
use crate::prepare::NewFunction;
use crate::record;
use crate::routes::Site;
use crate::version::{Stored, Version};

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
    /// Deploys the version of an app with this number again, or else the one before the present.
    Rollback(&'a str, Option<u32>),
}

/// A valid change that has not been committed.
pub(crate) struct Staged {
    pub catalog: Catalog,
    /// The names that were added, replaced or removed.
    pub touched: BTreeSet<String>,
    /// The app whose routes were added, replaced or removed.
    pub site: Option<String>,
    pub registered: Registered,
    /// The records of the versions that were added or removed.
    pub versions: Vec<(String, Option<Vec<u8>>)>,
}

impl Staged {
    /// The records to write, and those to remove.
    pub fn records(&self) -> Vec<(String, Option<Vec<u8>>)> {
        let entries = self.touched.iter().map(|it| (it.clone(), self.catalog.get(it)));
        let entries = entries.map(|(name, entry)| (name, entry.and_then(|it| it.record())));
        let record = self.site_in(&self.catalog).map(|site| site.record.clone());
        entries
            .chain(self.site.as_deref().map(|app| (Site::key(app), record)))
            .chain(self.versions.clone())
            .collect()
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
        store: Option<&mut Store>,
        quota: Option<usize>,
    ) -> Result<Staged, Error> {
        let restores = match self {
            Self::Rollback(app, number) => Some(old.version(app, number)?.about.number),
            _ => None,
        };
        let mut staged = self.stage_contents(old, backends, store)?;
        let Staged { catalog, touched, site, versions, .. } = &mut staged;
        let owners = touched.iter().flat_map(|name| [old.get(name), catalog.get(name)]);
        let mut apps =
            BTreeSet::from_iter(owners.filter_map(|it| it?.app.clone()).chain(site.clone()));
        apps.iter().for_each(|app| catalog.add_version(old, (app, touched), restores));
        if let Some(quota) = quota.filter(|_| !apps.is_empty()) {
            apps.extend(catalog.trim_history(quota));
        }
        versions.extend(apps.iter().flat_map(|app| catalog.version_changes(old, app)));
        Ok(staged)
    }

    fn stage_contents(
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
            Self::Rollback(app, number) => {
                return roll_back(old, app, &*old.version(app, number)?, backends);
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
        check_entries(old, &catalog, &touched)?;
        let site =
            whole_app.filter(|app| !parts.routes.is_empty() || old.sites().contains_key(*app));
        if let Some(app) = site {
            let prepare =
                || Site::prepare(app, &parts.routes, &parts.archives, &backends.blobs, store);
            let new = (!parts.routes.is_empty()).then(prepare).transpose()?;
            replace_site(&mut catalog, app, new.map(Arc::new))?;
        }
        let owners = touched.iter().filter_map(|name| old.get(name)?.app.as_deref());
        for app in owners.chain(site).collect::<BTreeSet<_>>() {
            check_route_targets(&catalog, app, whole_app == Some(app))?;
        }
        Ok(Staged {
            catalog,
            touched,
            site: site.map(String::from),
            registered: if existed { Registered::Replaced } else { Registered::Created },
            versions: Vec::new(),
        })
    }
}

/// Replaces an app with one of its versions. That was valid by itself, so only its fit with the rest is checked.
fn roll_back(
    old: &Catalog,
    app: &str,
    version: &Version,
    backends: &Backends,
) -> Result<Staged, Error> {
    let mut parts = Vec::new();
    for (name, part) in &version.parts {
        let mut part = part.clone();
        if let Stored::Composition(_, config) = &mut part {
            *config = config
                .replacing(old.get(name).and_then(|it| it.composition()).map(|it| &it.config));
        }
        let kind =
            if matches!(part, Stored::Function(..)) { Kind::Function } else { Kind::Composition };
        check_replaceable(old, Some(app), name, kind)?;
        parts.push((name.as_str(), Some(app.into()), part));
    }
    let mut catalog = old.clone();
    old.members(app).for_each(|name| catalog.remove(name));
    record::insert(parts.into_iter(), backends, &mut catalog)?;
    let touched = old.members(app).chain(version.parts.keys()).cloned().collect();
    check_entries(old, &catalog, &touched)?;
    replace_site(&mut catalog, app, version.site.clone())?;
    Ok(Staged {
        catalog,
        touched,
        site: Some(app.into()),
        registered: Registered::Replaced,
        versions: Vec::new(),
    })
}

fn replace_site(catalog: &mut Catalog, app: &str, new: Option<Arc<Site>>) -> Result<(), Error> {
    let mut sites = catalog.sites().clone();
    sites.remove(app);
    sites.extend(new.map(|site| (app.into(), site)));
    catalog.set_sites(sites, app)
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
        versions: Vec::new(),
    })
}

/// Parses the text of the composition `name`, without checking what it calls.
pub fn parse_composition(name: &str, text: &[u8]) -> Result<Source, Error> {
    dandelion_dsl::parse(text).map_err(|diagnostics| invalid_composition(name, &diagnostics))
}
