//! `dandelion run`: runs an app once, in a dispatcher in this process.

mod trace_file;
mod watch;
mod web;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use dandelion_data::Code;
use dandelion_dispatcher::io::HttpOptions;
use dandelion_dispatcher::{Outcome, Port};
use dandelion_executor::trace::Tracing;
use dandelion_server::wire::StepTiming;
use dandelion_service::{DispatcherExt, TargetExt};
use tokio::runtime::Builder;

use self::trace_file::TraceFile;
use self::watch::Watch;
use crate::app::{App, EnvironmentFlag, FunctionFlags, Options, notes};
use crate::engines::EngineFlags;
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::runtime::runtime;
use crate::sets::{InputFlags, OutputFlags, steps_table};
use crate::terminal::{note, printable, report};
use crate::testing::{Mocks, read_mocks};
use crate::values::address;

#[derive(clap::Args)]
pub struct Args {
    /// An app's folder, a .flow file, a .c, .cpp, .go, .py, .js or .ts file, a Wasm module, or any Linux program
    #[arg(value_name = "APP|FILE")]
    path: PathBuf,
    #[command(flatten)]
    environment: EnvironmentFlag,
    #[command(flatten)]
    input: InputFlags,
    /// The function or composition to start at [default: the app's `main`]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Run again whenever the app or an input file changes
    #[arg(long)]
    watch: bool,
    /// Serve the app's routes on this address, instead of running it once
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    #[arg(conflicts_with_all = ["items", "entry", "trace"])]
    web_listen: Option<SocketAddr>,
    /// Answer calls of I/O functions from the [[mock]] tables of this TOML file
    #[arg(long, value_name = "FILE")]
    mock: Option<PathBuf>,
    /// Write a timeline of the calls, which opens in Perfetto; also if the run fails
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    engines: EngineFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    function: FunctionFlags,
}

impl Args {
    pub fn execute(mut self) -> Result {
        self.input.check()?;
        if let Some(address) = self.web_listen {
            return self.serve_routes(address);
        } else if !self.watch {
            return self.run(None).map(drop);
        }
        self.input.keep_stdin();
        self.keep_watching("running", |watch| self.run(Some(watch)))
    }

    /// Does `work` after each change. That may return the file whose change has cut it short.
    fn keep_watching(
        &self,
        verb: &str,
        mut work: impl FnMut(&mut Watch) -> Result<Option<PathBuf>>,
    ) -> Result {
        if self.function.root.is_none() {
            fs::metadata(&self.path).map_err(Failure::reading(&self.path))?;
        }
        let waiter = runtime(Builder::new_current_thread())?;
        loop {
            let mut watch = Watch::default();
            self.trace.iter().for_each(|path| watch.ignore(path.clone()));
            watch.add_app(&self.path);
            self.input.paths().chain(self.mock.clone()).for_each(|path| watch.add_input(path));
            let changed = work(&mut watch).unwrap_or_else(|failure| {
                report(&failure);
                None
            });
            let changed = changed.unwrap_or_else(|| {
                note("waiting for a change; Ctrl-C stops");
                waiter.block_on(watch.change())
            });
            let here = env::current_dir().unwrap_or_default();
            let changed = changed.strip_prefix(here).unwrap_or(&changed).to_string_lossy();
            note(format!("\n{} changed; {verb} again", printable(&changed)));
        }
    }

    /// Runs the app once. Returns the file whose change cut the run short, if one did.
    fn run(&self, mut watch: Option<&mut Watch>) -> Result<Option<PathBuf>> {
        let options = Options {
            environment: self.environment.name(),
            entry: self.entry.as_deref(),
            function: Some(&self.function),
            ..Options::default()
        };
        let app = App::load(&self.path, &options)?;
        let entry = app.main()?;
        watch.iter_mut().for_each(|watch| watch.add_sources(&app));
        let mut read = |path: &Path| watch.iter_mut().for_each(|it| it.add_input(path.into()));
        let mocks = self.mock.as_deref().map(|path| read_mocks(path, &mut read)).transpose()?;
        let mocks = Mocks::new(mocks.unwrap_or_default());
        let built = app.build(self.engines.backend.destination())?;
        let builder =
            self.engines.builder_with(HttpOptions::default(), |real| mocks.replace_in(real))?;
        let progress = Progress::waiting(format!("loading `{entry}`"));
        let dispatcher = builder.build()?;
        // Times are to be those of a worker, where no call includes start-up.
        let is_timed = self.output.timing || self.trace.is_some();
        let is_unchecked = !is_timed
            && watch.is_none()
            && self.engines.backend.backend == "auto"
            && app.register_for_one_call(entry, &built, &dispatcher);
        if !is_unchecked {
            app.register(&built, &dispatcher)?;
        }
        drop(progress);
        // If a script does not load, that is the error to report.
        let check = || if is_unchecked { app.register(&built, &dispatcher) } else { Ok(()) };
        let or_unloadable = |failure| check().err().unwrap_or(failure);

        // The run is always timed, as the steps also carry the functions' standard error.
        let find = || dispatcher.target(entry).map(|it| it.timed(true)).map_err(Failure::invalid);
        let target = find()?;
        self.output.check(entry, target.outputs()).map_err(or_unloadable)?;
        if let (Some(watch), Some(folder)) = (&mut watch, &self.output.out_dir) {
            target.outputs().iter().for_each(|port| watch.ignore(folder.join(&port.name)));
        }
        let inputs = self.input.read(entry, target.inputs(), &dispatcher.executor().buffers);
        let inputs = inputs.map_err(or_unloadable)?;
        let trace = self.trace.as_deref().map(TraceFile::create).transpose()?;
        let target = if trace.is_some() { target.traced(Tracing::whole()) } else { target };
        let progress = Progress::waiting(format!("running `{entry}`"));
        let (runtime, again) = (runtime(Builder::new_multi_thread())?, inputs.clone());
        let mut ended = runtime.block_on(async {
            let Some(watch) = &watch else { return Ok(target.invoke(inputs).await) };
            tokio::select! {
                result = target.invoke(inputs) => Ok(result),
                changed = watch.change() => Err(changed),
            }
        });
        if let Ok(Err(error)) = &ended {
            check()?;
            // Start-up has a timeout of its own on a worker.
            if is_unchecked && error.code() == Code::Timeout {
                ended = Ok(runtime.block_on(find()?.invoke(again)));
            }
        }
        drop(progress);
        let traced = trace
            .map(|file| file.write(dispatcher.executor().tracer.traces().first().map(|it| &**it)));
        let result = match ended {
            Ok(result) => result,
            Err(changed) => return Ok(Some(changed)),
        };
        if result.is_err() {
            notes(&built).iter().for_each(note);
        }
        let missing = mocks.missing("mock").into_iter().map(Failure::failed);
        let shown = Failure::all(missing).and_then(|()| self.show(target.outputs(), &result?));
        // The outputs are shown even if the trace could not be written.
        let untraced = traced.and_then(Result::err).map(Failure::in_answer);
        Failure::all(shown.err().into_iter().chain(untraced)).map(|()| None)
    }

    fn show(&self, ports: &[Port], outcome: &Outcome) -> Result {
        for step in outcome.steps() {
            let prefix = step.caller.as_ref().map(|_| format!("{}: ", step.function));
            for line in step.stderr.iter().flat_map(|text| text.lines()) {
                note(format!("{}{}", prefix.as_deref().unwrap_or_default(), printable(line)));
            }
        }
        if self.output.timing {
            note(steps_table(&outcome.steps().iter().map(StepTiming::from).collect::<Vec<_>>()));
        }
        let sets = outcome.outputs().map(|(name, set)| (name.into(), set.clone()));
        self.output.show(ports, sets.collect())
    }
}
