//! `dandelion test`: each case in a dispatcher of its own, which may reach no host.

use std::path::PathBuf;
use std::time::Instant;

use dandelion_data::wording::{counted, listed};
use serde::Serialize;
use serde_json::json;
use tokio::runtime::Builder;

use crate::app::{App, EnvironmentFlag, Options};
use crate::engines::{BackendFlag, builder_of};
use crate::failure::{Failure, Result};
use crate::files::folder_of;
use crate::progress::Progress;
use crate::runtime::runtime;
use crate::terminal::{answer, is_json, printable, say};
use crate::testing::{Case, FILE_NAME, read_cases};

#[derive(clap::Args)]
pub struct Args {
    /// The app's folder, or a file as for `run`
    #[arg(value_name = "APP|FILE", default_value = ".")]
    path: PathBuf,
    /// The file of cases [default: the app's tests.toml]
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// Only the cases with this in their names
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    #[command(flatten)]
    environment: EnvironmentFlag,
    #[command(flatten)]
    backend: BackendFlag,
}

#[derive(Serialize)]
struct CaseResult<'a> {
    name: &'a str,
    line: usize,
    passed: bool,
    seconds: f64,
    problems: Vec<String>,
}

impl Args {
    pub fn execute(mut self) -> Result {
        if self.path.ends_with(FILE_NAME) {
            self.cases.get_or_insert(self.path.clone());
            self.path = folder_of(&self.path).into();
        }
        let app = App::load(
            &self.path,
            &Options { environment: self.environment.name(), ..Options::default() },
        )?;
        let folder = if self.path.is_dir() { &self.path } else { folder_of(&self.path) };
        let path = self.cases.clone().unwrap_or_else(|| folder.join(FILE_NAME));
        let is_absent = self.cases.is_none() && !path.exists();
        let all = if is_absent { Vec::new() } else { read_cases(&path, &app)? };
        let path = path.display().to_string();
        let cases = self.choose(&all, &path)?;

        let built = app.build(self.backend.destination())?;
        let (runtime, mut results) = (runtime(Builder::new_multi_thread())?, Vec::new());
        for case in cases {
            let (name, line, start) = (&case.name, case.line, Instant::now());
            let (progress, mocks) = (Progress::waiting(printable(name)), case.mocks());
            let dispatcher = builder_of(&self.backend, mocks.without_network(&app)).build()?;
            app.register(&built, &dispatcher)?;
            let problems = runtime.block_on(case.run(&dispatcher, &mocks))?;
            drop(progress);
            let seconds = start.elapsed().as_secs_f64();
            let result = CaseResult { name, line, passed: problems.is_empty(), seconds, problems };
            if !is_json() {
                say(printable(&result.describe(&path)))?;
            }
            results.push(result);
        }
        let failed = results.iter().filter(|result| !result.passed).count();
        let passed = results.len() - failed;
        let json = json!({"passed": passed, "failed": failed, "cases": results});
        answer(&json, format!("{passed} passed, {failed} failed"))?;
        let message = format!("{failed} of {} failed", counted(results.len(), "case"));
        Failure::all((failed > 0).then(|| Failure::failed(message).in_answer()))
    }

    /// The cases to run. Having none is an error, so that it cannot pass for success.
    fn choose<'a>(&self, all: &'a [Case], path: &str) -> Result<Vec<&'a Case>> {
        let filter = self.filter.as_deref().unwrap_or_default();
        let chosen: Vec<_> = all.iter().filter(|case| case.name.contains(filter)).collect();
        match (all, &chosen[..]) {
            ([], _) => Err(Failure::invalid(format!(
                "there are no cases; write one in {path}, like this:\n\n\
                 [[case]]\nname = \"greets\"\ninputs.name = \"Ada\"\noutputs.stdout = \"Hello, Ada!\\n\""
            ))),
            (_, []) => Err(Failure::invalid(format!(
                "no case has `{filter}` in its name; choose from {}",
                listed(all.iter().map(|case| &case.name))
            ))),
            _ => Ok(chosen),
        }
    }
}

impl CaseResult<'_> {
    fn describe(&self, path: &str) -> String {
        let Self { name, line, problems, .. } = self;
        if self.passed {
            return format!("ok      {name}");
        }
        let indent =
            |line: &str| if line.is_empty() { "\n".into() } else { format!("    {line}\n") };
        let details: String = problems.join("\n\n").split('\n').map(indent).collect();
        format!("FAILED  {name} ({path}:{line})\n{details}")
    }
}
