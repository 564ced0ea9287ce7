//! Registers functions, compositions and apps with a worker, and looks them up.

use dandelion_data::Bytes;
use dandelion_dispatcher::{Port, Registered, Shape};
use dandelion_server::wire::{
    ADD, AppBody, AppComposition, AppFunction, CompositionView, FunctionView, PortView, PortsView,
    settings_query,
};
use hyper::{Method, StatusCode};

use super::Client;
use crate::app::{App, Function};
use crate::binaries::Built;
use crate::failure::{Failure, Result};

/// What a function or composition takes and gives.
pub struct Ports {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Client {
    /// Registers `app`, with the binaries that [`App::build`] gave.
    pub fn deploy(&self, app: &App, built: Vec<Built>) -> Result<Registered> {
        let name = &app.name;
        let (path, body) = match (app.is_standalone, &app.functions[..], &built[..], &app.flows[..])
        {
            (true, [function], [built], []) => {
                return self.deploy_function(name, function, built);
            }
            (true, [], [], [flow]) => (
                format!("compositions/{name}?{}", settings_query(&flow.config)),
                flow.text().into(),
            ),
            (_, functions, built, flows) => {
                let functions = functions.iter().zip(built).map(app_function).collect();
                let compositions = flows
                    .iter()
                    .map(|flow| AppComposition::new(&flow.name, flow.text(), &flow.config))
                    .collect();
                let json = serde_json::to_vec(&AppBody { functions, compositions });
                (format!("apps/{name}"), json.map_err(Failure::failed)?.into())
            }
        };
        self.put(&path, body)
    }

    /// Registers a function with the first of its binaries that the worker accepts, and then adds
    /// the others.
    fn deploy_function(
        &self,
        name: &str,
        function: &Function,
        built: &Built,
    ) -> Result<Registered> {
        let whole = format!("functions/{name}?{}", settings_query(&function.config));
        let (mut first, mut outcome) = (0, self.put(&whole, built.binary.clone()));
        for (index, other) in built.implementations().enumerate().skip(1) {
            if outcome.is_err()
                && let Ok(registered) = self.put(&whole, other.binary.clone())
            {
                (first, outcome) = (index, Ok(registered));
            }
        }
        let registered = outcome?;
        for (_, other) in built.implementations().enumerate().filter(|&(index, _)| index != first) {
            self.put(&format!("functions/{name}?{ADD}=true"), other.binary.clone())?;
        }
        Ok(registered)
    }

    fn put(&self, path: &str, body: Bytes) -> Result<Registered> {
        let is_new = self.call(Method::PUT, path, body)?.status() == StatusCode::CREATED;
        Ok(if is_new { Registered::Created } else { Registered::Replaced })
    }

    /// The inputs and outputs of a function or composition, if there is one of this name.
    pub fn ports(&self, name: &str) -> Result<Option<Ports>> {
        let ports = |views: Vec<PortView>| views.into_iter().map(Port::from).collect();
        let function = self.0.request(Method::GET, &format!("functions/{name}"));
        let function = self.0.send(function, Bytes::new())?;
        // A token with the role `invoke` may read only `/v1/ports`.
        if function.status() == StatusCode::FORBIDDEN {
            let view: PortsView = self.get(&format!("ports/{name}"))?;
            return Ok(Some(Ports { inputs: ports(view.inputs), outputs: ports(view.outputs) }));
        }
        if let Some(view) = self.found::<FunctionView>(function)? {
            let port = |name| Port::new(name, Shape::Set);
            let ports = |names: Vec<String>| names.into_iter().map(port).collect();
            return Ok(Some(Ports { inputs: ports(view.inputs), outputs: ports(view.outputs) }));
        }
        let view = self.find::<CompositionView>(&format!("compositions/{name}"))?;
        Ok(view.map(|view| Ports { inputs: ports(view.inputs), outputs: ports(view.outputs) }))
    }
}

fn app_function((function, built): (&Function, &Built)) -> AppFunction {
    let mut sent = AppFunction::new(&function.name, &built.binary, &function.config);
    built.others.iter().for_each(|other| sent.add_implementation(&other.binary));
    built
        .files
        .iter()
        .for_each(|(path, node)| sent.add_file(path, &node.contents.read().unwrap_or_default()));
    sent
}
