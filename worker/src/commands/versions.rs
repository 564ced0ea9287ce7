//! `dandelion history` and `dandelion rollback`.

use dandelion_server::wire::{History, VersionView};
use hyper::Method;

use crate::client::{ServerFlags, query};
use crate::failure::{Failure, Result};
use crate::terminal::{answer, table};
use crate::values;

/// How many of the parts that a version has changed are named.
const NAMED: usize = 6;

#[derive(clap::Args)]
pub struct List {
    #[arg(value_parser = values::name)]
    app: String,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(clap::Args)]
pub struct Rollback {
    #[arg(value_parser = values::name)]
    app: String,
    /// A number from `dandelion history` [default: the one before the present]
    version: Option<u32>,
    #[command(flatten)]
    server: ServerFlags,
}

impl List {
    pub fn execute(self) -> Result {
        let History { versions } =
            self.server.client()?.get(&format!("apps/{}/versions", self.app))?;
        let mut rows = vec![["version", "deployed", "changed", ""].map(String::from)];
        rows.extend(versions.iter().enumerate().map(|(index, it)| {
            let notes = [
                (index == 0).then(|| "current".into()),
                it.restores.map(|it| format!("rollback to {it}")),
            ];
            let notes = Vec::from_iter(notes.into_iter().flatten()).join(", ");
            [it.version.to_string(), it.deployed.clone().unwrap_or("-".into()), changes(it), notes]
        }));
        answer(&versions, table(&rows, &[0]))
    }
}

impl Rollback {
    pub fn execute(self) -> Result {
        let (client, app) = (self.server.client()?, &self.app);
        let before: History = client.get(&format!("apps/{app}/versions"))?;
        // It is named, so that two people who roll back at once do not undo each other.
        let version = self.version.or(before.versions.get(1).map(|it| it.version));
        let path = format!(
            "apps/{app}/rollback?{}",
            query(&[("version", version.map(|it| it.to_string()))])
        );
        let History { versions } = client.send(Method::POST, &path)?;
        let (now, version) = versions
            .first()
            .zip(version)
            .ok_or_else(|| Failure::failed("the worker lists no version"))?;
        let text = match before.versions.first().is_some_and(|it| it.version == now.version) {
            true => format!("`{app}` is as in version {version} already"),
            false => format!(
                "rolled `{app}` back to version {version}, as version {}; changed: {}",
                now.version,
                changes(now)
            ),
        };
        answer(now, text)
    }
}

fn changes(VersionView { changed, has_changed_routes, .. }: &VersionView) -> String {
    let mut parts = Vec::from_iter(changed.iter().take(NAMED).cloned());
    parts.extend((changed.len() > NAMED).then(|| format!("{} more", changed.len() - NAMED)));
    parts.extend(has_changed_routes.then(|| "its routes".into()));
    parts.join(", ")
}
