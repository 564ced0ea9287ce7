//! `dandelion doctor`.

use dandelion_libc::{BuildError, Compiler};
use serde::Serialize;

use crate::engines::raise_descriptor_limit;
use crate::failure::{Failure, Result};
use crate::terminal::{say, say_json, table};

/// With fewer, a worker at its default limits can run out.
const ENOUGH_DESCRIPTORS: u64 = 16_384;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    kernel: String,
    backends: Vec<Part>,
    compiler: Part,
    /// `None` if there is no limit.
    descriptor_limit: Option<u64>,
}

#[derive(Serialize)]
struct Part {
    name: String,
    works: bool,
    problem: Option<String>,
}

impl Args {
    pub fn execute(self) -> Result {
        let report = Report::gather();
        if self.json { say_json(&report) } else { say(report.table()) }?;
        if report.backends.iter().any(|backend| backend.works) {
            return Ok(());
        }
        Err(Failure::failed("no backend works here, so no function can run; see the reasons above"))
    }
}

impl Report {
    fn gather() -> Self {
        let system = rustix::system::uname();
        let kernel = [system.sysname(), system.release(), system.machine()];
        let backends = dandelion_dispatcher::backends().into_iter();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            kernel: kernel.map(|part| part.to_string_lossy()).join(" "),
            backends: backends.map(|each| Part::new(each.name.into(), each.problem)).collect(),
            compiler: match try_compiler() {
                Ok(name) => Part::new(name, None),
                Err(error) => Part::new("cc".into(), Some(error.to_string())),
            },
            descriptor_limit: raise_descriptor_limit(),
        }
    }

    fn table(&self) -> String {
        let state = |part: &Part, fine: &str| match &part.problem {
            Some(problem) => format!("off: {}", problem.trim_end()),
            None => fine.into(),
        };
        let descriptors = match self.descriptor_limit {
            Some(limit @ ..ENOUGH_DESCRIPTORS) => {
                format!("{limit}, which a busy worker may use up; raise `ulimit -Hn`")
            }
            Some(limit) => limit.to_string(),
            None => "unlimited".into(),
        };
        let mut rows =
            vec![["dandelion".into(), self.version.into()], ["kernel".into(), self.kernel.clone()]];
        let backend = |part: &Part| [format!("backend {}", part.name), state(part, "works")];
        rows.extend(self.backends.iter().map(backend));
        rows.push(["C compiler".into(), state(&self.compiler, &self.compiler.name)]);
        rows.push(["open files".into(), descriptors]);
        table(&rows, &[])
    }
}

impl Part {
    fn new(name: String, problem: Option<String>) -> Self {
        Self { name, works: problem.is_none(), problem }
    }
}

/// Builds a function, as a compiler may start and yet be unable to link. Gives its version.
fn try_compiler() -> Result<String, BuildError> {
    let compiler = Compiler::new()?;
    compiler.build("int dandelion_main(void) { return 0; }", &[])?;
    let version = compiler.command(["-E", "--version"]).output()?.stdout;
    Ok(String::from_utf8_lossy(&version).lines().next().unwrap_or_default().into())
}
