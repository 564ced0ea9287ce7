//! Builds C and C++. A binary is cached until a file that the compiler read changes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;
use std::{fs, mem};

use dandelion_libc::{BuildError, Compiled, Compiler, Target};

use super::cache::{Cache, Product};
use super::{Built, Job, Origin};
use crate::failure::{Failure, Result};
use crate::terminal::note;

/// The compiler for each target, set up when it is first needed.
pub struct Toolchain(BTreeMap<Target, OnceLock<Result<Compiler, BuildError>>>);

impl Default for Toolchain {
    fn default() -> Self {
        Self(Target::ALL.iter().map(|&target| (target, OnceLock::new())).collect())
    }
}

impl Toolchain {
    pub fn build(
        &self,
        &Job { name, target, .. }: &Job<'_>,
        folder: &Path,
        cache: Option<&Cache<'_>>,
        sources: &[PathBuf],
        flags: &[String],
    ) -> Result<Built> {
        let fingerprint = format!("{sources:?}{flags:?}{}", Compiler::fingerprint(target));
        if let Some(cache) = cache
            && let Some(binary) = cache.get(name, &fingerprint)
        {
            return Ok(Built::new(binary, Origin::UpToDate(cache.path(name))));
        }
        let start = SystemTime::now();
        let compiler = self.0[&target].get_or_init(|| Compiler::for_target(target));
        let compiler = compiler.as_ref().map_err(Failure::failed)?;
        let product = compile(compiler, folder, sources, flags).map_err(|error| match error {
            BuildError::Refused(messages) => {
                let place = folder.canonicalize().unwrap_or_else(|_| folder.into());
                let place = place.display();
                let aim = if target.is_native() { String::new() } else { format!(" for {target}") };
                Failure::invalid(format!("cannot build `{name}`{aim} in {place}:\n{messages}"))
            }
            other => Failure::failed(other),
        })?;
        let origin = cache.map_or(Origin::Direct, |cache| {
            let stored = cache.put(name, &fingerprint, &product, start);
            Origin::Compiled(stored.map(|()| cache.path(name)))
        });
        Ok(Built::new(product.binary, origin))
    }
}

fn compile(
    compiler: &Compiler,
    folder: &Path,
    sources: &[PathBuf],
    flags: &[String],
) -> Result<Product, BuildError> {
    let scratch = tempfile::tempdir()?;
    let output = scratch.path().join("function");
    let mut arguments: Vec<OsString> = sources.iter().map(|path| operand(path).into()).collect();
    arguments.extend(flags.iter().map(OsString::from));
    // The dependency rules go to standard output: in a file, each source's would overwrite the
    // last.
    arguments.extend(["-MD", "-MF", "-", "-MT", RULE, "-o"].map(OsString::from));
    arguments.push(output.clone().into());
    let Compiled { stdout: rules, warnings, .. } = compiler.compile(&arguments, Some(folder))?;
    if !warnings.is_empty() {
        note(warnings.trim_end());
    }

    let mut dependencies = prerequisites(&rules);
    // Our own header lies in a temporary folder, and is part of the fingerprint.
    dependencies.retain(|path| !(path.is_absolute() && path.ends_with("dandelion.h")));
    // Objects and archives have no rule.
    dependencies.extend_from_slice(sources);
    dependencies.sort_unstable();
    dependencies.dedup();
    Ok(Product { binary: fs::read(output)?, dependencies })
}

/// Keeps a compiler from taking a file's name for a flag, or for a file of flags.
fn operand(path: &Path) -> PathBuf {
    match path.as_os_str().as_bytes() {
        [b'-' | b'@', ..] => Path::new(".").join(path),
        _ => path.into(),
    }
}

const RULE: &str = "function";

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
