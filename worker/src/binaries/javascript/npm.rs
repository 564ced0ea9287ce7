//! Installs packages with npm, into a folder of our own.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path};
use std::process::{Command, Stdio};

use dandelion_data::decode_text;
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::terminal::note;

pub const MANIFEST: &str = "package.json";
pub const LOCK_FILES: [&str; 2] = ["npm-shrinkwrap.json", "package-lock.json"];

/// A package's scripts would run outside any sandbox, and the rest would talk to the registry for no purpose.
const FLAGS: [&str; 6] = [
    "--ignore-scripts",
    "--no-audit",
    "--no-fund",
    "--no-update-notifier",
    "--no-progress",
    "--loglevel=error",
];

/// Installs the production packages of `manifest` in `folder`, unless they are there. `app` has the lock file and
/// the settings. Returns whether it has installed them just now.
pub fn install(what: &str, mut manifest: Value, app: Option<&Path>, folder: &Path) -> Result<bool> {
    let is_moved = app.is_some_and(|app| make_paths_absolute(&mut manifest, app));
    let copied = LOCK_FILES.iter().chain(&[".npmrc"]);
    let copied = copied.filter_map(|&name| Some((name, fs::read(app?.join(name)).ok()?)));
    let mut files: Vec<_> = copied.collect();
    let is_locked = files.iter().any(|(name, _)| LOCK_FILES.contains(name));
    files.push((MANIFEST, manifest.to_string().into_bytes()));

    fs::create_dir_all(folder).map_err(Failure::writing(folder))?;
    let guard = File::open(folder).map_err(Failure::reading(folder))?;
    // Keeps two commands from installing at once, where the file system has locks.
    let _ = guard.lock();
    let mut hasher = blake3::Hasher::new();
    files.iter().for_each(|(_, bytes)| _ = hasher.update(blake3::hash(bytes).as_bytes()));
    let (stamp_file, stamp) = (folder.join("node_modules/.stamp"), hasher.finalize().to_string());
    if fs::read(&stamp_file).is_ok_and(|old| old == stamp.as_bytes()) {
        return Ok(false);
    }

    note(format!("installing {what} with npm"));
    let _ = fs::remove_dir_all(folder.join("node_modules"));
    LOCK_FILES.iter().chain(&[".npmrc"]).for_each(|name| _ = fs::remove_file(folder.join(name)));
    for (name, bytes) in files {
        // The settings may hold a token.
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(folder.join(name));
        file.and_then(|mut file| file.write_all(&bytes)).map_err(Failure::writing(folder))?;
    }
    // `ci` refuses a manifest that differs from the lock file. `install` keeps all of it that still applies.
    let mut npm = Command::new("npm");
    npm.arg(if is_locked && !is_moved { "ci" } else { "install" }).arg("--omit=dev").args(FLAGS);
    let status = npm.current_dir(folder).stdin(Stdio::null()).stdout(Stdio::null()).status();
    match status {
        Ok(status) if status.success() => {}
        Ok(_) => {
            return Err(Failure::failed(format!("cannot install {what}; see what npm said above")));
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(Failure::failed(format!(
                "{what} cannot be installed without npm; install npm"
            )));
        }
        Err(error) => return Err(Failure::failed(format!("cannot run npm: {error}"))),
    }
    warn_of_scripts(folder);
    let write = fs::create_dir_all(folder.join("node_modules"))
        .and_then(|()| fs::write(&stamp_file, stamp));
    write.map(|()| true).map_err(Failure::writing(&stamp_file))
}

/// The JSON in the file at `path`, or `None` if there is no such file.
pub fn read_json(path: &Path) -> Result<Option<Value>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(Failure::reading(path))?,
    };
    let text = decode_text(&bytes)
        .map_err(|error| Failure::invalid(format!("{}: {error}", path.display())))?;
    serde_json::from_str(&text).map_err(|error| {
        Failure::invalid(format!("{} is not JSON ({error}); correct it", path.display()))
    })
}

/// The `packages` of the lock file in `folder`, or null.
pub fn locked(folder: &Path) -> Value {
    let lock = LOCK_FILES.iter().find_map(|name| read_json(&folder.join(name)).ok()?);
    lock.and_then(|mut lock| Some(lock.get_mut("packages")?.take())).unwrap_or_default()
}

/// Has each dependency on a local path start from `app`. Returns whether there is any.
fn make_paths_absolute(manifest: &mut Value, app: &Path) -> bool {
    let fields = manifest.as_object_mut().into_iter().flatten();
    let lists = fields.filter(|(key, _)| key.ends_with("ependencies"));
    let mut is_moved = false;
    for source in lists.filter_map(|(_, list)| list.as_object_mut()).flat_map(|it| it.values_mut())
    {
        let text = source.as_str().unwrap_or_default();
        let path = text.strip_prefix("file:").or(text.starts_with('.').then_some(text));
        if let Some(Ok(path)) = path.map(|path| path::absolute(app.join(path))) {
            (*source, is_moved) = (format!("file:{}", path.display()).into(), true);
        }
    }
    is_moved
}

/// Warns of the packages that may lack an addon, because their scripts have not been run.
fn warn_of_scripts(folder: &Path) {
    for (path, package) in locked(folder).as_object().into_iter().flatten() {
        let has = |name| folder.join(path).join(name).exists();
        if package["hasInstallScript"] == true && has("binding.gyp") && !has("prebuilds") {
            note(format!(
                "warning: `{}` builds or downloads an addon in its install script, which was not run; if you trust \
                 it, run `npm install` in the app",
                path.rsplit("node_modules/").next().unwrap_or_default()
            ));
        }
    }
}
