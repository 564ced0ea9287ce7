//! Registers functions, compositions and apps with a worker, and looks them up.

use std::collections::BTreeMap;

use dandelion_data::{Blob, Bundle, Bytes};
use dandelion_dispatcher::{Port, Registered, Shape};
use dandelion_registry::bytes_of;
use dandelion_server::wire::{
    AppBody, AppComposition, AppFunction, BUNDLE, BundleBody, CodeBody, CompositionView,
    FunctionView, Hashes, PortView, PortsView, settings_query,
};
use hyper::{Method, StatusCode};
use indicatif::HumanBytes;

use super::Client;
use crate::app::App;
use crate::binaries::Built;
use crate::failure::{Failure, Result};
use crate::terminal::note;

/// An upload of this size is announced.
const WORTH_A_NOTE: usize = 8 << 20;

/// What a function or composition takes and gives.
pub struct Ports {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Client {
    /// Registers `app`, with the binaries that [`App::build`] gave.
    pub fn deploy(&self, app: &App, built: Vec<Built>) -> Result<Registered> {
        let (name, mut blobs, mut code) = (&app.name, Vec::new(), Vec::new());
        for built in &built {
            let (bundles, files) =
                (Vec::from_iter(built.implementations().map(Built::bundle)), built.archive()?);
            let BundleBody { binary, layers } = (&built.bundle()).into();
            code.push(CodeBody {
                binary,
                layers,
                files: files.as_ref().map(|archive| archive.hash().to_string()),
                interpreter: built.interpreter.as_ref().map(BundleBody::from),
                implementations: bundles.iter().skip(1).map(BundleBody::from).collect(),
            });
            blobs.extend(
                bundles
                    .iter()
                    .chain(&built.interpreter)
                    .flat_map(Bundle::blobs)
                    .cloned()
                    .chain(files),
            );
        }
        let (routes, archives): (Vec<_>, Vec<_>) = app.packed_routes()?.into_iter().unzip();
        blobs.extend(archives.into_iter().flatten());
        self.send_missing(blobs)?;
        let (path, body) = match (app.is_standalone, &app.functions[..], &app.flows[..]) {
            (true, [function], []) => (
                format!("functions/{name}?{BUNDLE}=true&{}", settings_query(&function.config)),
                serde_json::to_vec(&code.pop()),
            ),
            (true, [], [flow]) => (
                format!("compositions/{name}?{}", settings_query(&flow.config)),
                Ok(flow.text().into()),
            ),
            (_, functions, flows) => {
                let functions = (functions.iter().zip(code))
                    .map(|(function, code)| {
                        AppFunction::by_hash(&function.name, code, &function.config)
                    })
                    .collect();
                let compositions = flows
                    .iter()
                    .map(|flow| AppComposition::new(&flow.name, flow.text(), &flow.config))
                    .collect();
                (
                    format!("apps/{name}"),
                    serde_json::to_vec(&AppBody { functions, compositions, routes }),
                )
            }
        };
        self.put(&path, body.map_err(Failure::failed)?.into())
    }

    /// Sends those of `blobs` that the worker does not have.
    fn send_missing(&self, blobs: Vec<Blob>) -> Result {
        let mut blobs: BTreeMap<_, _> =
            blobs.into_iter().map(|it| (it.hash().to_string(), it)).collect();
        if blobs.is_empty() {
            return Ok(());
        }
        let question = serde_json::to_vec(&Hashes { hashes: blobs.keys().cloned().collect() });
        let Hashes { hashes } = self.send_body(
            Method::POST,
            "code/missing",
            question.map_err(Failure::failed)?.into(),
        )?;
        let missing: Vec<_> = hashes.iter().filter_map(|hash| blobs.remove(hash)).collect();
        let size: usize = missing.iter().map(Blob::size).sum();
        if size >= WORTH_A_NOTE {
            note(format!(
                "sending {}, which the worker does not have yet",
                HumanBytes(size as u64)
            ));
        }
        missing.iter().try_for_each(|blob| {
            let body = bytes_of(blob).map_err(Failure::failed)?;
            self.call(Method::PUT, &format!("code/{}", blob.hash()), body).map(drop)
        })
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
