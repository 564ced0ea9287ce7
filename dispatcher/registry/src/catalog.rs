//! The catalog: an immutable snapshot of every name, with indexes over it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dandelion_data::wording::{quoted, suggestion};
use dandelion_data::{Code, Error, NAME_RULE, is_name};
use dandelion_dsl::graph::Port;
use dandelion_dsl::{Callees, Signature, Source};
use dandelion_run::{Callable, Kind, Plan};

use crate::composition::CompositionConfig;
use crate::cow_map::CowMap;
use crate::entry::Entry;
use crate::errors::invalid_composition;
use crate::routes::{RouteTable, Site};
use crate::version::Version;

/// Every registered name at one moment. A clone is cheap, since it is copy-on-write.
///
/// Whatever an entry of the catalog calls is in it too, with the inputs and outputs that the
/// caller was checked against.
#[derive(Clone, Default)]
pub struct Catalog {
    entries: CowMap<Arc<Entry>>,
    /// The number of entries without the I/O functions, which do not count against a tenant's
    /// limit.
    len: usize,
    /// The names in each app.
    members: CowMap<Arc<BTreeSet<String>>>,
    /// How many entries call each name.
    callers: CowMap<usize>,
    /// The names that have `memoize`, and may call others.
    pub(crate) memoized: Arc<BTreeSet<String>>,
    /// The compositions that have a `schedule` or a `queue`.
    triggered: Arc<BTreeSet<String>>,
    /// The stand-ins that its functions are given for secrets.
    pub stand_ins: Arc<BTreeSet<String>>,
    /// The routes of each app that has any.
    sites: Arc<BTreeMap<String, Arc<Site>>>,
    /// The routes of all the apps.
    pub routes: Arc<RouteTable>,
    /// The versions of each app, the oldest first.
    pub(crate) history: CowMap<Arc<[Arc<Version>]>>,
}

impl Catalog {
    pub(crate) fn with_io(functions: &[Arc<Entry>]) -> Result<Self, Error> {
        let mut catalog = Self::default();
        for entry in functions {
            check_name(&entry.name)?;
            if catalog.get(&entry.name).is_some() {
                return Err(Error::new(
                    Code::Conflict,
                    format!("two I/O functions are called `{}`", entry.name),
                ));
            }
            catalog.insert(entry.clone());
        }
        Ok(catalog)
    }

    /// The entry with this name.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&Arc<Entry>> {
        self.entries.get(name)
    }

    pub(crate) fn get_as(&self, kind: Kind, name: &str) -> Result<&Entry, Error> {
        match self.get(name) {
            Some(entry) if entry.kind() == kind => Ok(entry),
            Some(entry) => Err(Error::new(
                Code::NotFound,
                format!("`{name}` is a {}, not a {}", entry.kind().noun(), kind.noun()),
            )),
            None => Err(self.not_found(kind.noun(), name)),
        }
    }

    /// The error for an unknown name, with a suggestion. `noun` says what was looked for.
    pub fn not_found(&self, noun: &str, name: &str) -> Error {
        let hint = Some(suggestion(name, self.entries.iter().map(|(name, _)| name)))
            .filter(|hint| !hint.is_empty());
        let hint = hint.unwrap_or_else(|| "; `dandelion list` shows what is registered".into());
        Error::new(Code::NotFound, format!("there is no {noun} called {}{hint}", quoted(name)))
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Every entry, in no particular order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(_, entry)| &**entry)
    }

    /// The compositions that have a `schedule` or a `queue`.
    pub fn triggered(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.triggered.iter().filter_map(|name| self.get(name))
    }

    pub(crate) fn app_names(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|(app, _)| app).chain(self.sites.keys().map(String::as_str))
    }

    /// An app exists while it has a part or a route.
    pub(crate) fn has_app(&self, name: &str) -> bool {
        self.members.get(name).is_some() || self.sites.contains_key(name)
    }

    pub(crate) fn sites(&self) -> &BTreeMap<String, Arc<Site>> {
        &self.sites
    }

    /// Replaces all the routes, unless some conflict. The error then blames those of the app `newest`.
    pub(crate) fn set_sites(
        &mut self,
        sites: BTreeMap<String, Arc<Site>>,
        newest: &str,
    ) -> Result<(), Error> {
        let table = |last: &str| {
            let others = sites.iter().filter(|(app, _)| *app != last).map(|(_, site)| site);
            let routes: Vec<_> = others.chain(sites.get(last)).flat_map(|it| &it.routes).collect();
            RouteTable::new(&routes).map_err(|(_, error)| error)
        };
        // The table is built in the order that a restart uses, so that what is stored always loads.
        self.routes = Arc::new(table("").map_err(|error| table(newest).err().unwrap_or(error))?);
        self.sites = Arc::new(sites);
        Ok(())
    }

    /// The names in an app, sorted.
    pub(crate) fn members(&self, app: &str) -> impl Iterator<Item = &String> {
        self.members.get(app).into_iter().flat_map(|names| names.iter())
    }

    pub(crate) fn count_callers(&self, name: &str) -> usize {
        self.callers.get(name).copied().unwrap_or(0)
    }

    pub(crate) fn insert(&mut self, entry: impl Into<Arc<Entry>>) {
        let entry = entry.into();
        self.remove(&entry.name);
        if let Some(app) = entry.app.as_deref() {
            let names = self.members.shard_mut(app).entry(app.into()).or_default();
            Arc::make_mut(names).insert(entry.name.clone());
        }
        for callee in entry.callees() {
            *self.callers.shard_mut(callee).entry(callee.as_str().into()).or_default() += 1;
        }
        if entry.is_memoized() && (entry.composition().is_some() || entry.may_wait()) {
            Arc::make_mut(&mut self.memoized).insert(entry.name.clone());
        }
        if entry
            .composition()
            .is_some_and(|it| it.config.schedule.is_some() || it.config.queue.is_some())
        {
            Arc::make_mut(&mut self.triggered).insert(entry.name.clone());
        }
        for stand_in in entry.function().into_iter().flat_map(|it| &it.stand_ins) {
            Arc::make_mut(&mut self.stand_ins).insert(stand_in.clone());
        }
        self.len += usize::from(entry.kind() != Kind::Io);
        self.entries.shard_mut(&entry.name).insert(entry.name.as_str().into(), entry.clone());
    }

    pub(crate) fn remove(&mut self, name: &str) {
        let Some(entry) = self.entries.shard_mut(name).remove(name) else { return };
        self.len -= usize::from(entry.kind() != Kind::Io);
        for stand_in in entry.function().into_iter().flat_map(|it| &it.stand_ins) {
            Arc::make_mut(&mut self.stand_ins).remove(stand_in);
        }
        for names in
            [&mut self.memoized, &mut self.triggered].into_iter().filter(|it| it.contains(name))
        {
            Arc::make_mut(names).remove(name);
        }
        if let Some(app) = entry.app.as_deref() {
            let apps = self.members.shard_mut(app);
            match apps.get_mut(app) {
                Some(names) if names.len() > 1 => _ = Arc::make_mut(names).remove(name),
                _ => _ = apps.remove(app),
            }
        }
        for callee in entry.callees().iter().map(String::as_str) {
            let counts = self.callers.shard_mut(callee);
            match counts.get_mut(callee) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = counts.remove(callee),
            }
        }
    }

    /// Adds compositions that may call each other. Those with mistakes are added as not runnable.
    pub(crate) fn insert_compositions(
        &mut self,
        compositions: Vec<(&str, Option<String>, Source, CompositionConfig)>,
    ) {
        // All signatures go in first, so that the checks can see them.
        for (name, app, source, config) in &compositions {
            let unchecked = Err(Error::new(Code::Internal, "the composition has not been checked"));
            self.insert(Entry::of_composition(
                name,
                app.clone(),
                source,
                config.clone(),
                unchecked,
            ));
        }
        for (name, app, source, config) in compositions {
            let graph =
                source.check(self).map_err(|diagnostics| invalid_composition(name, &diagnostics));
            self.insert(Entry::of_composition(
                name,
                app,
                &source,
                config,
                graph.map(|graph| Plan::new(name, graph)),
            ));
        }
    }
}

impl dandelion_run::Callees<Entry> for Catalog {
    #[inline]
    fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name).map(Arc::as_ref)
    }

    fn not_found(&self, name: &str) -> Error {
        Catalog::not_found(self, "function", name)
    }
}

impl Callees for Catalog {
    fn signature(&self, name: &str) -> Option<Signature> {
        let names = |ports: &[Port]| ports.iter().map(|port| port.name.clone()).collect();
        self.get(name)
            .map(|entry| Signature { inputs: names(&entry.inputs), outputs: names(&entry.outputs) })
    }

    fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.entries.iter().map(|(name, _)| name.into()).collect();
        names.sort_unstable();
        names
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let invalid = || {
        Error::new(Code::InvalidRequest, format!("{} cannot be a name: {NAME_RULE}", quoted(name)))
    };
    is_name(name).then_some(()).ok_or_else(invalid)
}
