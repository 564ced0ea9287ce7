//! `dandelion verify`, `backup` and `restore`.

use std::fs::File;
use std::io::{BufReader, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use dandelion_data::wording::counted;
use dandelion_server::wire::VerifyView;
use dandelion_service::maintenance;
use dandelion_service::maintenance::{BackupError, Counts, Part};
use hyper::Method;
use serde_json::json;

use crate::client::ServerFlags;
use crate::failure::{Failure, Result};
use crate::files::default_data_dir;
use crate::progress::{BYTES, Progress};
use crate::terminal::{answer, is_json, note};

/// Where the data comes from: a running worker, or the folder of a stopped one.
#[derive(clap::Args)]
struct Source {
    /// Read the data folder of a stopped worker, and ask no running one
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write, which appears only once it is whole; - is standard output
    file: PathBuf,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file that `dandelion backup` wrote; - is standard input
    file: PathBuf,
    /// The folder to fill, which must be empty or new [default: that of `serve`]
    #[arg(long, value_name = "DIR", env = "DANDELION_DATA_DIR")]
    data_dir: Option<std::ffi::OsString>,
    /// Only check the file, and say what it holds
    #[arg(long)]
    dry_run: bool,
}

impl Verify {
    pub fn execute(self) -> Result {
        let progress = Progress::waiting("verifying");
        let view = match &self.source.data_dir {
            Some(folder) => VerifyView { tenants: maintenance::verify(&parts_in(folder)?)? },
            None => self.source.server.client()?.send(Method::POST, "verify")?,
        };
        drop(progress);
        let lines = view
            .tenants
            .iter()
            .map(|it| format!("{}: {} damaged", describe(&it.counts), it.damaged));
        answer(&view, lines.collect::<Vec<_>>().join("\n"))?;
        Failure::all(view.tenants.iter().flat_map(|it| {
            let failure = |detail| Failure::failed(format!("{}: {detail}", whose(&it.counts)));
            it.details.iter().map(failure).map(Failure::in_answer)
        }))
    }
}

impl Backup {
    pub fn execute(self) -> Result {
        let path = &self.file;
        if path == "-" {
            if is_json() || io::stdout().is_terminal() {
                return Err(Failure::invalid(
                    "a backup goes to standard output only without --json, and not to a terminal; name a file",
                ));
            }
            let stdout =
                io::stdout().as_fd().try_clone_to_owned().map_err(Failure::writing(path))?;
            let counts = self.copy_to(&stdout.into())?;
            counts.iter().for_each(|it| note(format!("backed up {}", describe(it))));
            return Ok(());
        }
        // A device, a pipe or a link to one cannot be replaced.
        if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
            let file = File::create(path).map_err(Failure::writing(path))?;
            return report("backed up", &self.copy_to(&file)?);
        }
        let target = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let folder = target.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        // A temporary file can be read only by its owner, as befits a backup.
        let file = tempfile::Builder::new().prefix(".dandelion-").tempfile_in(folder);
        let file = file.map_err(Failure::writing(path))?;
        let counts = self.copy_to(file.as_file())?;
        let finish = || {
            file.as_file().sync_all()?;
            file.persist(target)?;
            File::open(folder)?.sync_all()
        };
        finish().map_err(Failure::writing(path))?;
        report("backed up", &counts)
    }

    /// Checks the backup as it is written.
    fn copy_to(&self, file: &File) -> Result<Vec<Counts>> {
        let (from, to) = io::pipe().map_err(Failure::failed)?;
        let progress = Progress::new("{spinner} {bytes} {bytes_per_sec}", None);
        let mut tee = Tee { from: progress.wrap_read(from), to: file, failure: None };
        let (sent, checked) = thread::scope(|scope| {
            // The pipe closes when this ends, which stops the sender.
            let checker =
                scope.spawn(move || (maintenance::check(BufReader::new(&mut tee)), tee.failure));
            let sent = match &self.source.data_dir {
                Some(folder) => parts_in(folder).and_then(|it| Ok(maintenance::back_up(&it, to)?)),
                None => self.source.server.client().and_then(|client| client.fetch_backup(to)),
            };
            (sent, checker.join())
        });
        match checked.map_err(|_| Failure::failed("the backup could not be checked"))? {
            (_, Some(error)) => Err(Failure::writing(&self.file)(error)),
            (Err(error @ BackupError::Aborted(_)), _) if self.source.data_dir.is_none() => {
                Err(Failure::failed(error))
            }
            (checked, _) => sent.and(checked.map_err(Failure::failed)),
        }
    }
}

impl Restore {
    pub fn execute(self) -> Result {
        let (from, size): (Box<dyn Read>, _) = match self.file == Path::new("-") {
            true => (Box::new(io::stdin()), None),
            false => {
                let file = File::open(&self.file).map_err(Failure::reading(&self.file))?;
                let size = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
                (Box::new(file), size)
            }
        };
        let progress = Progress::new(size.map_or("{spinner} {bytes}", |_| BYTES), size);
        let from = BufReader::new(progress.wrap_read(from));
        let (done, counts) = match self.data_dir.filter(|it| !it.is_empty()) {
            _ if self.dry_run => ("would restore", maintenance::check(from)),
            Some(folder) => ("restored", maintenance::restore(from, folder.as_ref())),
            None => ("restored", maintenance::restore(from, &default_data_dir()?)),
        };
        drop(progress);
        let counts = counts.map_err(|error| match error {
            BackupError::NotABackup | BackupError::NotEmpty(_) => Failure::invalid(error),
            error => Failure::failed(error),
        })?;
        report(done, &counts)
    }
}

/// A reader that also writes what it reads to a file.
struct Tee<'a, R> {
    from: R,
    to: &'a File,
    failure: Option<io::Error>,
}

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.from.read(buffer)?;
        let written = self.to.write_all(&buffer[..count]);
        written.map(|()| count).map_err(|error| self.failure.insert(error).kind().into())
    }
}

fn parts_in(folder: &Path) -> Result<Vec<Part>> {
    let (parts, shown) = (Part::all_in(folder)?, folder.display());
    match parts.is_empty() {
        false => Ok(parts),
        true if folder.join("cluster").is_dir() => Err(Failure::invalid(format!(
            "{shown} is only a cache of a cluster; leave --data-dir out, and ask a running worker"
        ))),
        true => Err(Failure::invalid(format!(
            "{shown} has no data of a worker; name the folder that was its --data-dir"
        ))),
    }
}

fn report(done: &str, counts: &[Counts]) -> Result {
    let lines = counts.iter().map(|it| format!("{done} {}", describe(it)));
    answer(&json!({"tenants": counts}), lines.collect::<Vec<_>>().join("\n"))
}

fn whose(counts: &Counts) -> String {
    counts
        .tenant
        .as_ref()
        .map_or("the default tenant".into(), |name| format!("the tenant `{name}`"))
}

fn describe(counts: &Counts) -> String {
    let Counts { names, files, objects, entries, .. } = *counts;
    let [names, files, objects, keys] =
        [(names, "name"), (files, "file"), (objects, "object"), (entries, "key")]
            .map(|(count, noun)| counted(count.try_into().unwrap_or(usize::MAX), noun));
    format!("{} ({names}, {files} of code, {objects}, {keys} of state)", whose(counts))
}
