//! What the side-by-side run and the criterion benchmarks share: functions, and their baselines.

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::slice;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dandelion_dispatcher::{Dispatcher, FunctionConfig, Item, Set, Target};
use dandelion_libc::{Compiler, Target as Machine};
use tempfile::TempDir;

/// The compiled programs of `programs/`.
pub struct Programs {
    /// The 128 × 128 product, as a function.
    pub product: Vec<u8>,
    /// A function that writes, sums or forwards a large item.
    pub pass: Vec<u8>,
    increment: Vec<u8>,
    /// The trivial function, which also prints a line.
    pub logging: Vec<u8>,
    native: PathBuf,
    _folder: TempDir,
}

impl Programs {
    /// Builds them with the system's C compiler.
    pub fn build() -> Result<Self> {
        Self::build_for(Machine::default())
    }

    /// Builds the functions for `machine`. The baselines are always built for the host.
    pub fn build_for(machine: Machine) -> Result<Self> {
        let (compiler, folder) = (Compiler::for_target(machine)?, tempfile::tempdir()?);
        let source = |name: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name);
        let build = |mut command: Command, inputs: &[PathBuf], output: &str| -> Result<PathBuf> {
            let output = folder.path().join(output);
            compiler.run(
                command.args(["-Wall", "-Wextra", "-Werror"]).args(inputs).arg("-o").arg(&output),
            )?;
            Ok(output)
        };
        let mut kernels = Vec::new();
        let mut with_kernel = |name: &str| -> Result<Vec<u8>> {
            let [kernel, main] = [".c", "-function.c"].map(|end| source(&format!("{name}{end}")));
            let object =
                build(compiler.command(["-c"]), slice::from_ref(&kernel), &format!("{name}.o"))?;
            kernels.push(if machine == Machine::default() { object.clone() } else { kernel });
            Ok(std::fs::read(build(compiler.command(["-O2"]), &[main, object], name)?)?)
        };
        let (product, pass) = (with_kernel("product")?, with_kernel("pass")?);
        let increment = build(compiler.command(["-O2"]), &[source("increment.c")], "increment")?;
        let logging = build(compiler.command(["-O2"]), &[source("increment-log.c")], "logging")?;
        let [increment, logging] = [std::fs::read(increment)?, std::fs::read(logging)?];
        let mut plain = Command::new("cc");
        plain.args(["-O2", "-static"]);
        let native = build(plain, &[vec![source("native.c")], kernels].concat(), "native")?;
        Ok(Self { product, pass, increment, logging, native, _folder: folder })
    }

    /// The trivial function. Each `variant` is a different binary.
    pub fn increment(&self, variant: usize) -> Vec<u8> {
        let mut binary = self.increment.clone();
        if let Some(at) = binary.windows(8).position(|bytes| bytes == b"VARIANT?") {
            binary[at..at + 8].copy_from_slice(format!("{variant:08}").as_bytes());
        }
        binary
    }

    /// The seconds that one `vfork`, `exec` and `wait` of a static program takes.
    pub fn spawn_time(&self, duration: Duration) -> Result<f64> {
        let (seconds, status) = self.native("spawn", 1, duration)?.remove(0);
        ensure!(status == "0", "the baseline could not start itself");
        Ok(seconds)
    }

    /// Runs a baseline in several processes at once. Gives each one's seconds per round, and result.
    pub fn native(
        &self,
        work: &str,
        processes: usize,
        duration: Duration,
    ) -> Result<Vec<(f64, String)>> {
        let milliseconds = duration.as_millis().to_string();
        let start = |_| {
            Command::new(&self.native).args([work, &milliseconds]).stdout(Stdio::piped()).spawn()
        };
        let children = (0..processes).map(start).collect::<Result<Vec<_>, _>>()?;
        let finish = |child: std::process::Child| {
            let output = String::from_utf8(child.wait_with_output()?.stdout)?;
            let (seconds, result) =
                output.trim().split_once(' ').context("the baseline printed nothing")?;
            Ok((seconds.parse()?, result.into()))
        };
        children.into_iter().map(finish).collect()
    }

    /// Registers a composition of `steps` increments in a row, which cycles through `distinct` different
    /// binaries.
    pub fn chain(&self, dispatcher: &Dispatcher, steps: usize, distinct: usize) -> Result<Target> {
        self.chain_of(dispatcher, &Vec::from_iter((0..steps).map(|step| step % distinct)))
    }

    /// The same with the binary of each step given by its number.
    pub fn chain_of(&self, dispatcher: &Dispatcher, order: &[usize]) -> Result<Target> {
        for variant in 0..=order.iter().copied().max().unwrap_or(0) {
            dispatcher.put_function(
                &format!("step{variant}"),
                self.increment(variant),
                FunctionConfig::default(),
            )?;
        }
        dispatcher.put_composition("chain", chain_text(order.iter().copied()))?;
        Ok(dispatcher.target("chain")?)
    }

    /// Registers a composition that increments each item of a set.
    pub fn for_each(&self, dispatcher: &Dispatcher) -> Result<Target> {
        dispatcher.put_function("step0", self.increment(0), FunctionConfig::default())?;
        let text = "input set xs\noutput set ys\nys = for each x in xs : step0(x)";
        dispatcher.put_composition("each", text)?;
        Ok(dispatcher.target("each")?)
    }
}

/// A composition of calls in a row, of `step0`, `step1` and so on in this `order`.
pub fn chain_text(order: impl ExactSizeIterator<Item = usize>) -> String {
    let steps = order.len();
    let calls = order.enumerate().map(|(step, it)| format!("v{} = step{it}(v{step})\n", step + 1));
    format!("input item v0\noutput item v{steps}\n{}", calls.collect::<String>())
}

/// Invokes `target` on `copies` items that hold 0, and checks that each comes back as `expected`.
pub async fn count_up(target: &Target, copies: usize, expected: usize) -> Result<()> {
    let zeros: Set = std::iter::repeat_n(Item::new(&[0; 8][..]), copies).collect();
    let outcome = target.invoke([(&target.inputs()[0].name, zeros)]).await?;
    let is_right = |set: &Set| {
        set.len() == copies && set.iter().all(|item| item.data()[..] == expected.to_le_bytes())
    };
    ensure!(
        outcome.outputs().all(|(_, set)| is_right(set)),
        "`{}` gave a wrong result",
        target.name()
    );
    Ok(())
}
