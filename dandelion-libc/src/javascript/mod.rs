//! JavaScript functions: the user's own Node, which runs `js/start.js` in place of the script.
//!
//! A JavaScript function is an ordinary program. Its binary and its lowest layers are Node's. Above them lie the
//! layer of `js/`, that of the app's packages if it has any, and the script with its files.

mod node;
mod outline;
mod signature;
#[cfg(test)]
mod tests;
mod tokens;

use std::io;
use std::path::Path;

use dandelion_data::archive::{BadPath, Files};
use dandelion_data::{Blob, Bundle, Bytes};
use serde_json::json;

pub use self::node::Node;
use self::outline::{Kind, Outline};
use self::signature::Signature;
use crate::bundle::{BundleError, Bundler, Root};

/// The endings of JavaScript's files.
pub const JAVASCRIPT: [&str; 3] = ["js", "mjs", "cjs"];

/// The endings of TypeScript's files.
pub const TYPESCRIPT: [&str; 3] = ["ts", "mts", "cts"];

/// The path and the text of each file of the package `dandelion`, which also works under plain Node.
pub const PACKAGE: &[(&str, &str)] = embed!(
    "/js/dandelion/",
    "calls.js",
    "index.d.ts",
    "index.js",
    "item.js",
    "package.json",
    "services.js"
);

const RUNTIME: &[(&str, &str)] = embed!(
    "/js/",
    "call.js",
    "errors.js",
    "inputs.js",
    "lambda.js",
    "network.js",
    "package.json",
    "random.js",
    "requests.js",
    "results.js",
    "seeds.js",
    "start.js",
    "streams.js",
    "system.js",
    "time.js",
    "warm.js",
    "web.js"
);

/// `js/addon.c` for this processor, or nothing in a build that is not for Linux.
const ADDON: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/javascript"));

/// Where a function has [`RUNTIME`]. Stored functions are started from here, so it never changes.
const FOLDER: &str = "usr/lib/dandelion/js";

/// The file in `/app` that tells the runtime about the script. It holds an `Outline` of `js/types.d.ts`.
const OUTLINE: &str = ".dandelion-script";

/// Why a script cannot be made into a function.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JavaScriptError {
    /// This machine has no Node that will do.
    #[error(
        "JavaScript functions need Node 18 or later, and {0}; install Node, or set DANDELION_NODE to its path"
    )]
    Missing(String),
    /// The root in this folder has none.
    #[error("the root {0} has no `node` in /usr/local/bin, /usr/bin or /bin; install Node in it")]
    NotInRoot(String),
    /// This build has no addon.
    #[error("this build of Dandelion cannot run JavaScript; use a worker on Linux")]
    Unsupported,
    /// Node cannot be bundled.
    #[error(transparent)]
    Bundle(#[from] BundleError),
    /// A layer could not be written.
    #[error("cannot pack the script's files: {0}")]
    Io(#[from] io::Error),
    /// A file has a path that an archive cannot hold.
    #[error(transparent)]
    Path(#[from] BadPath),
}

/// The version of this machine's Node, and where it is.
pub fn status() -> Result<String, JavaScriptError> {
    let Node { path, version, .. } = Node::find(&Root::host(), Path::new("."))?;
    Ok(format!("Node {} at {path}", version.unwrap_or_default()))
}

/// This machine's Node, with its libraries.
pub fn interpreter() -> Result<Bundle, JavaScriptError> {
    let root = Root::host();
    Ok(Bundler::new(&root).program(&Node::find(&root, Path::new("."))?.path)?)
}

/// The names of the handler's parameters, if the script has one whose text shows them.
pub fn parameters(script: &[u8]) -> Option<Vec<String>> {
    let Kind::Handler { signature, .. } = Outline::of(script).kind else { return None };
    Some(signature?.parameters.into_iter().map(|it| it.name).collect())
}

/// Whether one of those has the type `Request`.
pub fn takes_request(script: &[u8]) -> bool {
    let Kind::Handler { signature, .. } = Outline::of(script).kind else { return false };
    signature.is_some_and(|it| it.parameters.iter().any(|it| it.form == "request"))
}

/// The relative paths of the JSON files that a module imports by name.
pub fn json_imports(module: &str) -> Vec<&str> {
    let tokens = tokens::tokenize(module);
    let is_import = |it: &&[tokens::Token<'_>]| {
        it[2].is_string()
            && matches!((it[0].text, it[1].text), (_, "from") | ("require" | "import", "("))
    };
    let paths = tokens.windows(3).filter(is_import).map(|it| it[2].name());
    paths.filter(|path| path.starts_with('.') && path.ends_with(".json")).collect()
}

/// Where the runtime looks for the compiled form of the TypeScript file at `path`.
pub fn compiled_path(path: &str) -> String {
    format!("{path}.mjs")
}

/// What follows `argv[0]`, before the function's own arguments.
pub fn arguments(memory: usize) -> Vec<String> {
    let mebibytes = memory >> 20;
    // V8 would size its heap for a whole machine. The young generation takes three semi-spaces, and Node itself
    // about 32 MiB.
    let semi_space = (mebibytes / 64).clamp(1, 16);
    let old_space = (mebibytes.saturating_sub(32 + 3 * semi_space) / 8 * 7).max(16);
    vec![
        format!("--max-semi-space-size={semi_space}"),
        format!("--max-old-space-size={old_space}"),
        // A thread in the background would run only once the script waits.
        "--single-threaded".into(),
        "--v8-pool-size=1".into(),
        "--no-extra-info-on-fatal-exception".into(),
        format!("/{FOLDER}/start.js"),
    ]
}

/// The layer that goes above Node's own.
pub fn runtime_layer() -> Result<Blob, JavaScriptError> {
    if ADDON.is_empty() {
        return Err(JavaScriptError::Unsupported);
    }
    let mut files = Files::default();
    files.add(&format!("{FOLDER}/addon.node"), ADDON)?;
    files.add("etc/ld.so.preload", format!("/{FOLDER}/addon.node\n"))?;
    for (path, text) in RUNTIME {
        files.add(&format!("{FOLDER}/{path}"), *text)?;
    }
    for (path, text) in PACKAGE {
        files.add(&format!("{FOLDER}/dandelion/{path}"), *text)?;
    }
    // Node looks here from anywhere.
    let link = dandelion_data::archive::Node::link(&format!("/{FOLDER}/dandelion"));
    files.insert("node_modules/dandelion", link)?;
    Ok(files.archive("")?)
}

/// The archive of `/app`, with `script` as the function `name` beside `files`.
pub fn app_files(name: &str, script: &Bytes, mut files: Files) -> Result<Blob, JavaScriptError> {
    let outline = Outline::of(script);
    let path = script_path(name, script, &outline, &files);
    let compiled = Some(compiled_path(&path))
        .filter(|it| is_typescript(Path::new(&path)) && files.get(it).is_some());
    let mut described = json!({
        "path": format!("/app/{path}"),
        "compiled": compiled.map(|path| format!("/app/{path}")),
        "isModule": outline.is_module,
        "patterns": outline.patterns,
        "handler": null,
        "mistake": null,
    });
    match outline.kind {
        Kind::Handler { line, signature } => {
            let takes_object = signature.as_ref().is_some_and(|it| it.takes_object);
            let parameters = signature.map(describe);
            described["handler"] =
                json!({"line": line, "takesObject": takes_object, "parameters": parameters});
        }
        Kind::Mistake { line, message } => {
            described["mistake"] = json!({"line": line, "message": message})
        }
        Kind::Program => {}
    }
    files.add(&path, script.clone())?;
    // Node 18 takes a `.js` file for CommonJS unless it is told otherwise.
    if outline.is_module && files.iter().count() == 1 {
        files.add("package.json", r#"{"type": "module"}"#)?;
    }
    files.add(OUTLINE, described.to_string())?;
    Ok(files.archive("app")?)
}

/// Whether `path` has one of TypeScript's endings.
pub fn is_typescript(path: &Path) -> bool {
    TYPESCRIPT.iter().any(|ending| path.extension().is_some_and(|it| it == *ending))
}

/// Whether `path` has one of JavaScript's or TypeScript's endings.
pub fn is_script(path: &Path) -> bool {
    is_typescript(path)
        || JAVASCRIPT.iter().any(|ending| path.extension().is_some_and(|it| it == *ending))
}

fn describe(signature: Signature) -> Vec<serde_json::Value> {
    let parameters = signature.parameters.into_iter();
    parameters
        .map(|it| json!({"name": it.name, "form": it.form, "isList": it.is_list, "isOptional": it.is_optional}))
        .collect()
}

/// A script that is among the files keeps its path. Any other is called after the function, with the ending that
/// tells Node its syntax.
fn script_path(name: &str, script: &Bytes, outline: &Outline, files: &Files) -> String {
    let own = files.iter().find(|(path, node)| {
        is_script(Path::new(path))
            && node.contents.size() == script.len()
            && node.contents.read().is_ok_and(|it| it == script)
    });
    if let Some((path, _)) = own {
        return path.into();
    }
    let is_typed =
        matches!(&outline.kind, Kind::Handler { signature: Some(it), .. } if it.is_typed);
    let ending =
        [["cjs", "mjs"], ["cts", "mts"]][usize::from(is_typed)][usize::from(outline.is_module)];
    let path = format!("{name}.{ending}");
    if files.get(&path).is_some() { format!("{name}.function.{ending}") } else { path }
}
