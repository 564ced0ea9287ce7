//! The production dependencies of `package.json`, with all that they depend on.
//!
//! They come from the app's own `node_modules` if that is complete and agrees with the lock file, whichever tool
//! has filled it. Otherwise npm installs them in `.dandelion/npm/`.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use dandelion_data::archive::{Files, Node};
use serde_json::Value;

use super::npm::{self, MANIFEST};
use crate::binaries::Origin;
use crate::binaries::workspace::Workspace;
use crate::failure::{Failure, Result};
use crate::files::read_into;

const MODULES: &str = "node_modules";

/// The package that every function has already.
const OURS: &str = "dandelion";

pub struct Packages {
    /// Their files, by their paths in `/app`.
    pub files: Files,
    /// Where they are, and whether they were installed just now.
    folder: PathBuf,
    is_new: bool,
}

/// A package's real folder, and its place in `/app`.
#[derive(Clone)]
struct Package {
    folder: PathBuf,
    place: PathBuf,
}

impl Packages {
    pub fn of(app: &Path) -> Result<Option<Self>> {
        let Some(manifest) = npm::read_json(&app.join(MANIFEST))? else { return Ok(None) };
        if needs_of(&manifest).is_empty() {
            return Ok(None);
        } else if let Some(files) = gather(app, &manifest, &npm::locked(app))? {
            return Ok(Some(Self { files, folder: app.join(MODULES), is_new: false }));
        }
        check_installable(app)?;
        let folder = Workspace::of(app).path("npm");
        let is_new =
            npm::install("the packages of package.json", manifest.clone(), Some(app), &folder)?;
        let files = gather(&folder, &manifest, &Value::Null)?.ok_or_else(|| {
            Failure::failed(
                "npm has not installed every package that is needed; run `npm install` in the app",
            )
        })?;
        Ok(Some(Self { files, folder, is_new }))
    }

    pub fn origin(&self) -> Origin {
        let folder = self.folder.clone();
        if self.is_new { Origin::Compiled(Ok(folder)) } else { Origin::UpToDate(folder) }
    }
}

/// In a folder of our own, npm would ignore another tool's lock file, and fetch a workspace's packages from the
/// registry.
fn check_installable(app: &Path) -> Result {
    let others = [
        ("pnpm-lock.yaml", "pnpm"),
        ("yarn.lock", "yarn"),
        ("bun.lock", "bun"),
        ("bun.lockb", "bun"),
    ];
    let app = app.canonicalize().map_err(Failure::reading(app))?;
    let has_workspaces = |folder: &Path| {
        folder.join("pnpm-workspace.yaml").exists()
            || matches!(npm::read_json(&folder.join(MANIFEST)), Ok(Some(it)) if it.get("workspaces").is_some())
    };
    let workspace = app.ancestors().find(|folder| has_workspaces(folder));
    let top = workspace.unwrap_or(&app);
    let tool =
        others.iter().find(|(lock, _)| top.join(lock).exists() && npm::locked(top).is_null());
    match tool.map(|(_, tool)| *tool).or(workspace.map(|_| "npm")) {
        Some(tool) => Err(Failure::failed(format!(
            "the packages of package.json are missing or out of date; run `{tool} install` in {}",
            top.display()
        ))),
        None => Ok(()),
    }
}

/// The packages that `manifest` needs when it runs, each with whether it must be there.
fn needs_of(manifest: &Value) -> BTreeMap<&str, bool> {
    let lists =
        [("peerDependencies", false), ("dependencies", true), ("optionalDependencies", false)];
    let names = lists.into_iter().flat_map(|(list, is_required)| {
        let names = manifest[list].as_object().into_iter().flat_map(|it| it.keys());
        names.map(move |name| (name.as_str(), is_required))
    });
    // A name must not lead out of `node_modules`.
    names
        .filter(|(name, _)| {
            *name != OURS && name.split('/').all(|it| !matches!(it, "" | "." | ".."))
        })
        .collect()
}

/// Follows the dependencies of `manifest` from `base`, as Node would. `None` if one is missing, or has another
/// version than `locked` gives.
fn gather(base: &Path, manifest: &Value, locked: &Value) -> Result<Option<Files>> {
    let base = base.canonicalize().map_err(Failure::reading(base))?;
    let (mut files, mut places) = (Files::default(), HashMap::new());
    let mut pending =
        vec![(Package { folder: base.clone(), place: PathBuf::new() }, manifest.clone())];
    while let Some((user, manifest)) = pending.pop() {
        for (name, is_required) in needs_of(&manifest) {
            let mut candidates = user.folder.ancestors().map(|it| it.join(MODULES).join(name));
            let Some(found) = candidates.find(|it| it.join(MANIFEST).is_file()) else {
                match is_required {
                    true => return Ok(None),
                    false => continue,
                }
            };
            let folder = found.canonicalize().map_err(Failure::reading(&found))?;
            let is_installed = folder.starts_with(base.join(MODULES));
            let (count, is_new) = (places.len(), !places.contains_key(&folder));
            let place: &PathBuf =
                places.entry(folder.clone()).or_insert_with(|| match folder.strip_prefix(&base) {
                    Ok(place) if is_installed => place.into(),
                    _ => format!("{MODULES}/.linked/{count}/{name}").into(),
                });
            // Node finds it without a link only if both are where they were.
            if found != base.join(place) || user.folder != base.join(&user.place) {
                let link = user.place.join(MODULES).join(name);
                let target = Node::link(&Path::new("/app").join(place).to_string_lossy());
                if link != *place {
                    files.insert(&link.to_string_lossy(), target).map_err(Failure::invalid)?;
                }
            }
            if is_new {
                let manifest = npm::read_json(&folder.join(MANIFEST))?.unwrap_or_default();
                let version = locked[&*place.to_string_lossy()].get("version");
                if version.is_some_and(|version| *version != manifest["version"]) {
                    return Ok(None);
                }
                let package = Package { folder, place: place.clone() };
                add_files(&mut files, &package, is_installed)?;
                pending.push((package, manifest));
            }
        }
    }
    Ok(Some(files))
}

/// A package that is not installed is somebody's working folder, whose hidden files may be secrets. Links to
/// folders are left out.
fn add_files(files: &mut Files, package: &Package, is_installed: bool) -> Result {
    let mut pending = vec![package.clone()];
    while let Some(Package { folder, place }) = pending.pop() {
        for entry in fs::read_dir(&folder).map_err(Failure::reading(&folder))? {
            let entry = entry.map_err(Failure::reading(&folder))?;
            let (name, path) = (entry.file_name(), entry.path());
            let is_hidden = name.as_encoded_bytes().starts_with(b".");
            if name == MODULES && folder == package.folder || is_hidden && !is_installed {
                continue;
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(Package { folder: path, place: place.join(name) });
            } else if path.is_file() {
                read_into(files, &place.join(name), &path)?;
            }
        }
    }
    Ok(())
}
