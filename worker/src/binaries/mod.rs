//! Builds the functions that are out of date, as many at once as there are cores.

mod cache;
mod recipe;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;
use std::{io, thread};

use dandelion_data::Bytes;

use self::cache::Cache;
pub use self::recipe::Recipe;
use self::recipe::Toolchains;
use crate::failure::{Failure, Result};
use crate::terminal::note;

/// A function's binary.
pub struct Built {
    pub binary: Bytes,
    pub origin: Origin,
}

pub enum Origin {
    /// It is a file that needs no building, or that no cache is wanted for.
    Direct,
    UpToDate(PathBuf),
    /// It was compiled just now, and is kept here if the app can be written to.
    Compiled(io::Result<PathBuf>),
}

/// A binary for each named recipe, in order. With `keep`, builds are cached in `folder`.
pub fn all(folder: &Path, jobs: &[(&str, &Recipe)], keep: bool) -> Result<Vec<Built>> {
    let (cache, toolchains) = (keep.then(|| Cache::of(folder)), Toolchains::default());
    let results = in_parallel(jobs, |&(name, recipe)| {
        let kept = cache.as_ref().zip(recipe.fingerprint());
        if let Some((cache, fingerprint)) = &kept
            && let Some(binary) = cache.get(name, fingerprint)
        {
            return Ok(Built { binary: binary.into(), origin: Origin::UpToDate(cache.path(name)) });
        }
        let start = SystemTime::now();
        let product = recipe.follow(name, folder, &toolchains)?;
        if !product.warnings.is_empty() {
            note(product.warnings.trim_end());
        }
        let origin = kept.map_or(Origin::Direct, |(cache, fingerprint)| {
            let stored = cache.put(name, &fingerprint, &product, start);
            Origin::Compiled(stored.map(|()| cache.path(name)))
        });
        Ok(Built { binary: product.binary.into(), origin })
    });
    if let Some(cache) = cache {
        let compiled = jobs.iter().filter(|(_, recipe)| recipe.fingerprint().is_some());
        cache.keep_only(&compiled.map(|&(name, _)| name).collect::<Vec<_>>());
    }

    let mut failures: Vec<Failure> = Vec::new();
    let built = results.into_iter().filter_map(|each| each.map_err(|e| failures.push(e)).ok());
    let built = built.collect();
    // A missing compiler fails every function alike.
    failures.dedup();
    Failure::all(failures).map(|()| built)
}

fn in_parallel<T: Sync, R: Send + Sync>(jobs: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let results: Vec<OnceLock<R>> = jobs.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for index in indices.take_while(|&index| index < jobs.len()) {
            results[index].get_or_init(|| work(&jobs[index]));
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, NonZero::get).min(jobs.len()) {
            // If there are no threads to be had, this one does the rest.
            let _ = thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
