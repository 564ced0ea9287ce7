//! Checks the layers that come with a binary. They are a tenant's input, so nothing in them is trusted.

use dandelion_abi::program::MAX_ARCHIVES;
use dandelion_compute_drivers::{Facts, Machine};
use dandelion_data::archive::Listing;
use dandelion_data::wording::quoted;
use dandelion_data::{Blob, Bundle};
use dandelion_libc::bundle::{host_system_layer, interpreter_of};

use crate::blobs::bytes_of;

/// The most layers beside the system layer and the app's files.
const MAX_LAYERS: usize = MAX_ARCHIVES - 2;

/// What engines run: a binary for each machine, and the files in `/app`, which lie above the layers of each.
///
/// For a script, its runtime makes this. The binary is then the interpreter that came with it, or else
/// one from this machine, and the script's own layers go above the interpreter's.
pub(crate) struct Program {
    pub bundles: Vec<Bundle>,
    pub files: Option<Blob>,
}

/// Checks that each of `layers` is an archive, and that they hold the dynamic linker that `binary` asks for.
///
/// That linker is never taken from this machine, or a tenant could read the worker's files by naming them.
pub(crate) fn check(binary: &[u8], layers: &[Blob]) -> Result<(), String> {
    if layers.len() > MAX_LAYERS {
        return Err(format!(
            "it has {} layers, and the limit is {MAX_LAYERS}; merge some",
            layers.len()
        ));
    }
    let bytes: Vec<_> =
        layers.iter().map(bytes_of).collect::<Result<_, _>>().map_err(|it| it.to_string())?;
    let listing = |(layer, bytes): (&Blob, _)| {
        Listing::of_bytes(bytes)
            .map_err(|error| format!("its layer {} is invalid: {error}", layer.hash()))
    };
    let listings: Vec<_> = layers.iter().zip(&bytes).map(listing).collect::<Result<_, _>>()?;
    match interpreter_of(binary) {
        Some(path) if !Listing::has_file(&listings, path.as_bytes()) => Err(format!(
            "it is dynamically linked, and its interpreter {} did not come with it; deploy it with \
             `dandelion deploy FILE`, which bundles its libraries, or link it with `-static-pie`",
            quoted(&path)
        )),
        _ => Ok(()),
    }
}

/// Checks that `archive` is valid, and has files only in `/app`.
pub(crate) fn check_app_files(archive: &Blob) -> Result<(), String> {
    let bytes = bytes_of(archive).map_err(|error| error.to_string())?;
    let listing = Listing::of_bytes(&bytes)
        .map_err(|error| format!("the archive of its files is invalid: {error}"))?;
    match listing.entries().find(|(path, _)| !path.starts_with(b"app/")) {
        Some((path, _)) => Err(format!(
            "the archive of its files has {} outside `app/`; move that to a layer",
            quoted(&String::from_utf8_lossy(path))
        )),
        None => Ok(()),
    }
}

/// The system layer, if the binary is a native program.
pub(crate) fn system(facts: &Facts) -> Result<Option<Blob>, String> {
    let layer = (facts.is_program && facts.machine != Machine::Wasm).then(host_system_layer);
    layer.transpose().map_err(|error| format!("the worker cannot make its system layer: {error}"))
}
