//! How a function's source becomes a binary. All knowledge of languages is here.

use std::ffi::OsString;
use std::fs::{self, File};
use std::mem;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use dandelion_libc::{BuildError, Compiler};

use crate::failure::{Failure, Result};

/// Where a function's binary comes from. Paths are relative to the app's folder.
#[derive(Debug)]
pub enum Recipe {
    Binary(PathBuf),
    C { sources: Vec<PathBuf>, flags: Vec<String> },
}

/// What following a recipe gave.
pub struct Product {
    pub binary: Vec<u8>,
    /// Every file that went into it.
    pub ingredients: Vec<PathBuf>,
    pub warnings: String,
}

/// The compilers, each set up when it is first needed.
#[derive(Default)]
pub struct Toolchains {
    c: OnceLock<Result<Compiler, BuildError>>,
}

impl Recipe {
    /// For a file outside an app.
    pub fn of_file(path: &Path) -> Self {
        match path.extension() {
            Some(extension) if extension == "c" => {
                Self::C { sources: vec![path.into()], flags: Vec::new() }
            }
            _ => Self::Binary(path.into()),
        }
    }

    /// All but the ingredients that decides the binary; `None` if there is nothing to build.
    pub fn fingerprint(&self) -> Option<String> {
        match self {
            Self::Binary(_) => None,
            Self::C { .. } => Some(format!("{self:?}{}", Compiler::fingerprint())),
        }
    }

    pub fn follow(&self, name: &str, folder: &Path, toolchains: &Toolchains) -> Result<Product> {
        match self {
            Self::Binary(path) => {
                let path = folder.join(path);
                let binary = fs::read(&path).map_err(Failure::reading(&path))?;
                Ok(Product { binary, ingredients: Vec::new(), warnings: String::new() })
            }
            Self::C { sources, flags } => {
                let compiler =
                    toolchains.c.get_or_init(Compiler::new).as_ref().map_err(Failure::failed)?;
                compile_c(compiler, folder, sources, flags).map_err(|error| match error {
                    BuildError::Refused(messages) => {
                        let place = folder.canonicalize().unwrap_or_else(|_| folder.into());
                        let place = place.display();
                        Failure::invalid(format!("cannot build `{name}` in {place}:\n{messages}"))
                    }
                    other => Failure::failed(other),
                })
            }
        }
    }
}

fn compile_c(
    compiler: &Compiler,
    folder: &Path,
    sources: &[PathBuf],
    flags: &[String],
) -> Result<Product, BuildError> {
    let scratch = tempfile::tempdir()?;
    let (output, rules) = (scratch.path().join("function"), scratch.path().join("rules"));
    let mut arguments: Vec<OsString> = sources.iter().map(|path| operand(path).into()).collect();
    arguments.extend(flags.iter().map(OsString::from));
    // In a named file, the rule of each source would replace that of the one before.
    arguments.extend(["-MD", "-MF", "-", "-MT", TARGET, "-o"].map(OsString::from));
    arguments.push(output.clone().into());
    let mut command = compiler.command(arguments);
    let warnings = compiler.run(command.current_dir(folder).stdout(File::create(&rules)?))?;

    let mut ingredients = prerequisites(&fs::read(rules)?);
    // Our own header lies in a temporary folder, and is part of the fingerprint.
    ingredients.retain(|path| !(path.is_absolute() && path.ends_with("dandelion.h")));
    // Objects and archives have no rule.
    ingredients.extend_from_slice(sources);
    ingredients.sort_unstable();
    ingredients.dedup();
    Ok(Product { binary: fs::read(output)?, ingredients, warnings })
}

/// Keeps a compiler from taking a file's name for a flag, or for a file of flags.
fn operand(path: &Path) -> PathBuf {
    match path.as_os_str().as_bytes() {
        [b'-' | b'@', ..] => Path::new(".").join(path),
        _ => path.into(),
    }
}

const TARGET: &str = "function";

/// The files that rules for `make`, as `cc -MD` writes them, depend on.
fn prerequisites(mut rules: &[u8]) -> Vec<PathBuf> {
    let (mut words, mut word) = (Vec::new(), Vec::new());
    loop {
        rules = match rules {
            [b'\\', byte @ (b' ' | b'\t' | b'#' | b':'), rest @ ..]
            | [b'$', byte @ b'$', rest @ ..] => {
                word.push(*byte);
                rest
            }
            [b'\\', b'\n', rest @ ..] | [b' ' | b'\n', rest @ ..] => {
                words.push(mem::take(&mut word));
                rest
            }
            [byte, rest @ ..] => {
                word.push(*byte);
                rest
            }
            [] => break,
        };
    }
    words.retain(|word| !word.is_empty() && !word.ends_with(b":"));
    words.into_iter().map(|word| OsString::from_vec(word).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_unescaped() {
        let rules = b"function: a\\ b.c \\\n /usr/x.h $$\\#.h\nfunction: c.c\n";
        assert_eq!(prerequisites(rules), ["a b.c", "/usr/x.h", "$#.h", "c.c"].map(PathBuf::from));
    }
}
