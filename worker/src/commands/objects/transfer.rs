//! `dandelion objects put` and `get`.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use dandelion_data::ObjectId;
use indicatif::ProgressBar;
use serde_json::json;

use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::files::files_in;
use crate::progress::{BYTES, Progress};
use crate::terminal::{answer_each, answer_quietly, is_json, printable, write_with};

/// Prints the id alone for one file, and otherwise the lines that `system_Load` takes names from.
pub fn put(client: &Client, paths: &[PathBuf], pin: bool) -> Result {
    let is_stdin = |path: &Path| path == "-";
    let mut files = Vec::new();
    for path in paths {
        let is_folder = !is_stdin(path) && path.is_dir();
        files.extend(if is_folder { files_in(path)? } else { vec![path.clone()] });
    }
    // Every file is looked at before any is sent, so that a typo in the last name wastes no upload.
    let size = |path: &PathBuf| match is_stdin(path) {
        true => Ok(None),
        // The size of a pipe, or of a file in /proc or /sys, says nothing.
        false => fs::metadata(path)
            .map(|it| Some(it.len()).filter(|&size| it.is_file() && size > 64 << 10))
            .map_err(Failure::reading(path)),
    };
    let sizes = files.iter().map(size).collect::<Result<Vec<_>>>()?;
    let bar = match sizes.iter().copied().sum() {
        None if files.len() > 1 => {
            Progress::new("{wide_bar} {pos}/{len} files", Some(files.len() as u64))
        }
        None => Progress::new("{spinner} {bytes} {bytes_per_sec}", None),
        total => Progress::new(BYTES, total),
    };
    let counts_files = files.len() > 1 && sizes.contains(&None);
    let bytes = if counts_files { ProgressBar::hidden() } else { bar.clone() };
    answer_each(files.iter().zip(sizes).map(|(path, size)| {
        let id = if is_stdin(path) {
            client.put_object(("standard input".as_ref(), io::stdin(), None), pin, &bytes)?
        } else {
            let file = File::open(path).map_err(Failure::reading(path))?;
            client.put_object((path, file, size), pin, &bytes)?
        };
        bar.inc(counts_files.into());
        let name = printable(&path.to_string_lossy()).replace('\n', "\\n");
        let is_alone = files == paths && files.len() == 1;
        let text = if is_alone { id.to_string() } else { format!("{id}  {name}") };
        Ok((json!({"id": id.to_string(), "file": path.to_string_lossy()}), text))
    }))
}

pub fn get(client: &Client, id: ObjectId, path: Option<&Path>) -> Result {
    if is_json() && path.is_none() {
        return Err(Failure::invalid("with --json, the object's bytes need a file; add -o FILE"));
    }
    fetch(client, id, path)?;
    answer_quietly(&json!({"id": id.to_string(), "file": path.map(Path::to_string_lossy)}))
}

fn fetch(client: &Client, id: ObjectId, path: Option<&Path>) -> Result {
    let is_shown = path.is_none() && io::stdout().is_terminal();
    let progress = (!is_shown).then(|| Progress::new(BYTES, Some(0)));
    let bar = progress.as_deref().cloned().unwrap_or_else(ProgressBar::hidden);
    let Some(path) = path else {
        return client.get_object(id, &bar, |bytes| {
            let shown = is_shown.then(|| printable(&String::from_utf8_lossy(bytes)));
            let (bytes, mut has_reader) = (shown.as_ref().map_or(bytes, String::as_bytes), true);
            write_with(|out| {
                out.write_all(bytes).and_then(|()| out.flush()).inspect_err(|_| has_reader = false)
            })?;
            Ok(has_reader)
        });
    };
    let fill = |mut file: &File| {
        client.get_object(id, &bar, |bytes| {
            file.write_all(bytes).map(|()| true).map_err(Failure::writing(path))
        })
    };
    // A device, a pipe or a link to one cannot be replaced.
    if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
        return fill(&File::create(path).map_err(Failure::writing(path))?);
    }
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let mode = fs::metadata(path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
    let file = tempfile::Builder::new().prefix(".dandelion-").permissions(mode).tempfile_in(folder);
    let file = file.map_err(Failure::writing(path))?;
    fill(file.as_file())?;
    file.persist(path).map(drop).map_err(|failure| Failure::writing(path)(failure.error))
}
