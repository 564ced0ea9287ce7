//! `dandelion list`.

use std::collections::HashMap;

use dandelion_server::wire::{
    AppView, Apps, CompositionView, Compositions, FunctionView, Functions, PortView,
};
use indicatif::HumanBytes;
use serde::Serialize;

use crate::app::routes_table;
use crate::client::ServerFlags;
use crate::failure::Result;
use crate::terminal::{is_json, note, say, say_json, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(Serialize)]
struct Listing {
    apps: Vec<AppView>,
    compositions: Vec<CompositionView>,
    functions: Vec<FunctionView>,
}

impl Args {
    pub fn execute(self) -> Result {
        let client = self.server.client()?;
        let Apps { apps } = client.get("apps")?;
        let Compositions { compositions } = client.get("compositions")?;
        let Functions { functions } = client.get("functions")?;
        if is_json() {
            return say_json(&Listing { apps, compositions, functions });
        }
        let routes = apps.iter().flat_map(|app| app.routes.iter().map(|it| (Some(&*app.name), it)));
        let routes = Some(Vec::from_iter(routes)).filter(|it| !it.is_empty());
        let routes = routes.map(|routes| routes_table(&routes));
        if compositions.is_empty() && functions.is_empty() {
            if let Some(routes) = routes {
                return say(routes);
            }
            note("the worker has nothing yet; give it something with `dandelion deploy`");
            return Ok(());
        }
        let names = |ports: Vec<PortView>| ports.into_iter().map(|port| port.name).collect();
        let mut rows = vec![
            ["name", "kind", "app", "backend", "inputs", "outputs", "machines", "size", "calls"]
                .map(String::from),
        ];
        for CompositionView { name, app, inputs, outputs, calls, .. } in compositions {
            rows.push(row(
                name,
                "composition",
                [app, None],
                [names(inputs), names(outputs), Vec::new(), Vec::new(), calls],
            ));
        }
        let has_calls = functions.iter().any(|function| !function.calls().is_empty());
        for function in functions {
            let calls = function.calls();
            let FunctionView { name, app, backend, inputs, outputs, implementations, .. } =
                function;
            let layers = implementations.iter().flat_map(|each| &each.layers);
            let mut files: HashMap<_, _> = layers.map(|it| (&it.blake3, it.size)).collect();
            files.extend(implementations.iter().map(|it| (&it.blake3, it.size)));
            let size = vec![HumanBytes(files.values().sum::<usize>() as u64).to_string()];
            let machines = implementations.into_iter().map(|each| each.machine).collect();
            let backend = backend.or_else(|| Some("none".into()));
            rows.push(row(
                name,
                "function",
                [app, backend],
                [inputs, outputs, machines, size, calls],
            ));
        }
        if !has_calls {
            rows.iter_mut().for_each(|[.., calls]| calls.clear());
        }
        say(table(&rows, &[7]) + &routes.map(|it| format!("\n\n{it}")).unwrap_or_default())
    }
}

fn row(name: String, kind: &str, at: [Option<String>; 2], lists: [Vec<String>; 5]) -> [String; 9] {
    let [app, backend] = at.map(Option::unwrap_or_default);
    let [inputs, outputs, machines, size, calls] = lists.map(|names| names.join(","));
    [name, kind.into(), app, backend, inputs, outputs, machines, size, calls]
        .map(|cell| if cell.is_empty() { "-".into() } else { cell })
}
