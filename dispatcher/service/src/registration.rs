//! The methods of a dispatcher that register, remove and describe names.

use dandelion_data::{Bundle, Bytes, Error};
use dandelion_registry::{
    App, AppInfo, Change, CompositionConfig, CompositionInfo, FunctionConfig, FunctionInfo,
    Registered, VersionInfo,
};
use dandelion_run::Kind;

use crate::dispatcher::{Dispatcher, DispatcherExt};

impl Dispatcher {
    /// Registers or replaces a function, with all its implementations. A dynamically linked program
    /// must come as a [`Bundle`], with its libraries.
    pub fn put_function(
        &self,
        name: &str,
        binary: impl Into<Bundle>,
        config: FunctionConfig,
    ) -> Result<Registered, Error> {
        let mut parts = App::default();
        parts.add_function(name, binary, config);
        self.executor().register(Change::Put(parts))
    }

    /// Gives a function a binary for another machine, or replaces the one for the same machine. Its
    /// settings and files stay. Calls go to the fastest backend that can hold one of its binaries.
    pub fn add_implementation(&self, name: &str, binary: impl Into<Bundle>) -> Result<(), Error> {
        self.executor().register(Change::AddImplementation(name, binary.into())).map(drop)
    }

    /// Registers or replaces a composition. What it calls must exist, itself aside.
    pub fn put_composition(&self, name: &str, text: impl Into<Bytes>) -> Result<Registered, Error> {
        self.put_composition_with(name, text, CompositionConfig::default())
    }

    /// The same, with settings.
    pub fn put_composition_with(
        &self,
        name: &str,
        text: impl Into<Bytes>,
        config: CompositionConfig,
    ) -> Result<Registered, Error> {
        let mut parts = App::default();
        parts.add_composition_with(name, text, config);
        self.executor().register(Change::Put(parts))
    }

    /// Registers or replaces an app. What its earlier version had, and this one has not, is removed.
    pub fn put_app(&self, name: &str, app: App) -> Result<Registered, Error> {
        self.executor().register(Change::PutApp(name, app))
    }

    /// Deploys an earlier `version` of an app again, or else the one before the present, with its routes and triggers.
    pub fn roll_back(&self, app: &str, version: Option<u32>) -> Result<(), Error> {
        self.executor().register(Change::Rollback(app, version)).map(drop)
    }

    /// Describes the versions of an app that are kept, the present one first.
    pub fn history(&self, app: &str) -> Result<Vec<VersionInfo>, Error> {
        self.executor().registry.catalog().history(app)
    }

    /// Removes a function that nothing calls.
    pub fn delete_function(&self, name: &str) -> Result<(), Error> {
        self.executor().register(Change::Delete(Kind::Function, name)).map(drop)
    }

    /// Removes a composition that nothing else calls.
    pub fn delete_composition(&self, name: &str) -> Result<(), Error> {
        self.executor().register(Change::Delete(Kind::Composition, name)).map(drop)
    }

    /// Removes all of an app with its history, if nothing outside it calls into it.
    pub fn delete_app(&self, name: &str) -> Result<(), Error> {
        self.executor().register(Change::DeleteApp(name)).map(drop)
    }

    /// Describes a function.
    pub fn function(&self, name: &str) -> Result<FunctionInfo, Error> {
        self.executor().registry.catalog().function(name)
    }

    /// Describes a composition.
    pub fn composition(&self, name: &str) -> Result<CompositionInfo, Error> {
        self.executor().registry.catalog().composition(name)
    }

    /// Describes an app.
    pub fn app(&self, name: &str) -> Result<AppInfo, Error> {
        self.executor().registry.catalog().app(name)
    }

    /// Describes every function, by name.
    pub fn functions(&self) -> Vec<FunctionInfo> {
        self.executor().registry.catalog().functions()
    }

    /// Describes every composition, by name.
    pub fn compositions(&self) -> Vec<CompositionInfo> {
        self.executor().registry.catalog().compositions()
    }

    /// Describes every app, by name.
    pub fn apps(&self) -> Vec<AppInfo> {
        self.executor().registry.catalog().apps()
    }
}
