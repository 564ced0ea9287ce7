//! Apps: a folder with a manifest, compositions and sources. A standalone file is treated as an app
//! with one part.

mod build;
mod callees;
mod environments;
mod flags;
mod flows;
mod function;
mod load;
mod manifest;
mod routes;
mod sources;
mod targets;

use std::path::PathBuf;

use dandelion_data::wording::{choose_from, counted, listed};
use dandelion_dispatcher::RouteConfig;
use dandelion_dsl::Signature;
use dandelion_dsl::outline::Outline;

pub use self::build::notes;
pub use self::environments::EnvironmentFlag;
pub use self::flags::FunctionFlags;
use self::flows::Flow;
pub use self::flows::{Signatures, built_in};
pub use self::function::Function;
pub use self::load::Options;
pub use self::manifest::FILE_NAME;
pub use self::routes::routes_table;
pub use self::targets::{Destination, TargetFlag};
use crate::failure::{Failure, Result};
use crate::values;

/// An app in which no mistake was found. Its functions may not be built yet.
pub struct App {
    pub name: String,
    /// What its paths are relative to.
    pub folder: PathBuf,
    /// Whether it is a single file. Then no build is cached, and it is registered as a function or
    /// a composition instead of as an app.
    pub is_standalone: bool,
    pub functions: Vec<Function>,
    pub flows: Vec<Flow>,
    /// Their `files` are paths.
    pub routes: Vec<RouteConfig>,
    /// The names of its manifest's environments.
    pub environments: Vec<String>,
    main: Option<String>,
}

impl App {
    /// The name of the function or composition to run.
    pub fn main(&self) -> Result<&str> {
        if let Some(main) = &self.main {
            return Ok(main);
        }
        if self.flows.iter().any(|flow| flow.name == self.name) {
            return Ok(&self.name);
        }
        let is_called = |name: &String| {
            self.callers().any(|(caller, callees)| caller != name && callees.contains(name))
        };
        let flows = self.flows.iter().map(|flow| &flow.name);
        let functions = self.functions.iter().map(|function| &function.name);
        // A function that calls other parts is as likely a start as a composition is.
        let is_part = |name: &String| self.callers().any(|(part, _)| part == name);
        let leaders = self.functions.iter().filter(|it| it.config.calls.iter().any(is_part));
        let leaders = leaders.map(|function| &function.name);
        let roots: Vec<_> = flows.clone().chain(leaders).filter(|name| !is_called(name)).collect();
        match (&roots[..], &self.functions[..]) {
            ([only], _) => Ok(only),
            (_, [only]) if self.flows.is_empty() => Ok(&only.name),
            _ => Err(Failure::invalid(format!(
                "`{}` could start at any of {}; pick one with --entry, or set `main` in {FILE_NAME}",
                self.name,
                listed(flows.chain(functions))
            ))),
        }
    }

    /// The inputs and outputs of one of its parts. An error is worded `cause; fix`.
    pub fn signature(&self, name: &str) -> Result<Signature, String> {
        let mut own = flows::signatures(&self.functions, &self.flows);
        own.retain(|name, _| values::own_name(name).is_ok());
        own.remove(name).flatten().ok_or_else(|| {
            let fix = choose_from(name, &own.keys().collect::<Vec<_>>());
            format!("the app has nothing called `{name}`; {fix}")
        })
    }

    /// How data flows through one of its parts. A function is a single call.
    pub fn outline(&self, name: &str) -> Result<Outline> {
        let outline = match self.flows.iter().find(|flow| flow.name == name) {
            Some(flow) => flow.outline(&flows::signatures(&self.functions, &self.flows))?,
            None => flows::one_call(name, &self.signature(name).map_err(Failure::invalid)?),
        };
        Ok(outline.with_calls(|name| self.calls_of_function(name)))
    }

    /// Its name and what it is made of, for a message.
    pub fn summary(&self) -> String {
        match (self.is_standalone, self.functions.len(), self.flows.len()) {
            (true, 0, _) => format!("the composition `{}`", self.name),
            (true, ..) => format!("the function `{}`", self.name),
            (false, functions, flows) => {
                let mut parts = vec![counted(functions, "function"), counted(flows, "composition")];
                parts
                    .extend((!self.routes.is_empty()).then(|| counted(self.routes.len(), "route")));
                format!("the app `{}` ({})", self.name, parts.join(", "))
            }
        }
    }

    /// The same summary as JSON.
    pub fn contents(&self) -> serde_json::Value {
        let functions: Vec<_> = self.functions.iter().map(|function| &function.name).collect();
        let flows: Vec<_> = self.flows.iter().map(|flow| &flow.name).collect();
        let mut json =
            serde_json::json!({"name": self.name, "functions": functions, "compositions": flows});
        if !self.routes.is_empty() {
            json["routes"] = serde_json::json!(self.routes);
        }
        json
    }
}
