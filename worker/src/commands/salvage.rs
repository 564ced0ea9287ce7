//! `dandelion salvage`.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use dandelion_store::state::{Salvaged, State};
use dandelion_store::{Store, StoreError};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::terminal::{answer_each, printable};

#[derive(clap::Args)]
pub struct Args {
    /// The data folder of a worker that is stopped
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

impl Args {
    pub fn execute(self) -> Result {
        let root = &self.data_dir;
        if !["code", "state", "lock"].iter().any(|name| root.join(name).exists()) {
            let root = root.display();
            return Err(Failure::invalid(format!(
                "{root} is not a data folder; name a single worker's --data-dir"
            )));
        }
        let lock = File::create(root.join("lock")).map_err(Failure::writing(root))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Failure::failed(StoreError::Busy(root.clone())),
            TryLockError::Error(error) => Failure::reading(root)(error),
        })?;
        let others = fs::read_dir(root.join("tenants")).into_iter().flatten().flatten();
        let mut tenants: Vec<_> = others
            .map(|it| (Some(it.file_name().to_string_lossy().into_owned()), it.path()))
            .collect();
        tenants.push((None, root.clone()));
        tenants.sort();
        answer_each(tenants.iter().map(|(tenant, folder)| salvage(tenant.as_deref(), folder)))
    }
}

fn salvage(tenant: Option<&str>, folder: &Path) -> Result<(Value, String)> {
    let whose = tenant.map_or("the default tenant".into(), |name| format!("the tenant `{name}`"));
    let _progress = Progress::waiting("checking");
    let registry = Store::salvage(folder).map_err(Failure::failed)?;
    let (mut report, mut text) = salvage_state(tenant, &whose, folder)?;
    if let Some(kept) = registry {
        report["damaged"] = true.into();
        report["registry_kept"] = kept.to_string_lossy().into();
        text += &format!(
            "\nemptied the registry of {whose}, so deploy its apps again; the damaged one is kept in {}",
            kept.display()
        );
    }
    Ok((report, text))
}

fn salvage_state(tenant: Option<&str>, whose: &str, folder: &Path) -> Result<(Value, String)> {
    let Some(Salvaged { kept, lost, next_position }) =
        State::salvage(folder).map_err(Failure::failed)?
    else {
        return Ok((
            json!({"tenant": tenant, "damaged": false}),
            format!("the state of {whose} is intact"),
        ));
    };
    let lost: Vec<_> = lost.iter().map(ToString::to_string).collect();
    let mut lines =
        vec![format!("salvaged the state of {whose}; its files are kept in {}", kept.display())];
    lines.extend(lost.iter().map(|what| format!("  lost: {}", printable(what))));
    lines.extend(lost.is_empty().then(|| "  nothing was lost".into()));
    lines
        .extend(next_position.map(|next| format!("  books and queues go on from position {next}")));
    let report = json!({"tenant": tenant, "damaged": true, "kept": kept.to_string_lossy(), "lost": lost, "next_position": next_position});
    Ok((report, lines.join("\n")))
}
