//! Finds Node, on this machine or in a root.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use super::JavaScriptError;
use crate::bundle::Root;

/// The oldest major version that the runtime works on.
const OLDEST: u32 = 18;

/// Where a root is searched, in order.
const PLACES: [&str; 3] = ["/usr/local/bin/node", "/usr/bin/node", "/bin/node"];

/// Has Node print its version, whether it runs TypeScript, and its path.
const QUESTION: &str =
    "[process.versions.node, !!process.features.typescript, process.execPath].join(' ')";

/// An installation of Node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// The absolute path of its executable, in its root.
    pub path: String,
    /// Its version, such as `20.19.0`. That of a root is not known, since nothing in a root is run.
    pub version: Option<String>,
    /// Whether it is known to run TypeScript, by stripping the types.
    pub strips_types: bool,
}

impl Node {
    /// The Node of `root`. On this machine that is `DANDELION_NODE`, or else the `node` that a shell would run in
    /// `folder`, where a version manager may look for its settings.
    pub fn find(root: &Root, folder: &Path) -> Result<Self, JavaScriptError> {
        if root.is_host() {
            return Self::ask(folder);
        }
        let path = PLACES.into_iter().find(|path| root.resolve(path).is_ok());
        let missing = || JavaScriptError::NotInRoot(root.folder().display().to_string());
        Ok(Self { path: path.ok_or_else(missing)?.into(), version: None, strips_types: false })
    }

    fn ask(folder: &Path) -> Result<Self, JavaScriptError> {
        let program = env::var_os("DANDELION_NODE").unwrap_or("node".into());
        let missing =
            |why: &str| JavaScriptError::Missing(format!("`{}` {why}", program.display()));
        let mut command = Command::new(&program);
        command.args(["-p", QUESTION]).env_remove("NODE_OPTIONS").env_remove("FORCE_COLOR");
        let output = command.current_dir(folder).stdin(Stdio::null()).output();
        let output = output.map_err(|error| missing(&format!("cannot be run ({error})")))?;
        let answer = String::from_utf8_lossy(&output.stdout);
        let [version, strips_types, path] =
            answer.trim_end().splitn(3, ' ').collect::<Vec<_>>()[..]
        else {
            return Err(missing("does not answer as Node does"));
        };
        match version.split('.').next().and_then(|major| major.parse().ok()) {
            Some(OLDEST..) if path.starts_with('/') => Ok(Self {
                path: path.into(),
                version: Some(version.into()),
                strips_types: strips_types == "true",
            }),
            _ => Err(missing(&format!("has the version {version}"))),
        }
    }
}
