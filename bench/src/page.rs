//! Writes the results into the performance page, and leaves the rest of it as it is.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::bars;
use crate::report::Report;
use crate::suites::{PEERS, cores};

const HEADING: &str = "\n## Results\n";

const EMULATED: &str =
    "\n**`cheri` ran on the emulator, so its figures say nothing about hardware.**\n";

pub fn write(report: &Report, took: Duration) -> Result<()> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("docs");
    let page = docs.join("performance.md");
    let text = with_results(&fs::read_to_string(&page)?, &results(report, took, &docs)?)
        .context("docs/performance.md needs a heading `## Results`, and another after it")?;
    Ok(fs::write(page, text)?)
}

/// Writes a page of its own beside this executable, and returns its path.
pub fn write_board(report: &Report, took: Duration, is_emulated: bool) -> Result<PathBuf> {
    let folder = std::env::current_exe()?.with_file_name("board");
    let (page, results) = (folder.join("performance.md"), results(report, took, &folder)?);
    let warning = if is_emulated { EMULATED } else { "" };
    fs::write(&page, format!("# `cheri` beside `mmu`\n{warning}{results}"))?;
    Ok(page)
}

/// The table, with links to the plots that this draws in `folder`.
fn results(report: &Report, took: Duration, folder: &Path) -> Result<String> {
    let minutes = took.as_secs().div_ceil(60);
    let mut results = format!("\nFrom one run of {minutes} minutes on {}.\n\n{report}", machine()?);
    // A backend that this machine lacks must not keep an older picture.
    let plots = folder.join("plots");
    if plots.exists() {
        fs::remove_dir_all(&plots)?;
    }
    fs::create_dir_all(&plots)?;
    for curves in &report.curves {
        let file = format!("plots/{}.svg", curves.backend);
        fs::write(folder.join(&file), curves.svg()?)?;
        writeln!(results, "\n![{}: latency against load]({file})", curves.title())?;
    }
    Ok(results)
}

/// Draws the README's picture again, if the worker and all of its peers have been measured.
pub fn write_peers(report: &Report) -> Result<()> {
    if report.peers.len() == PEERS {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("docs");
        fs::write(docs.join("peers.svg"), bars::svg(&report.peers)?)?;
    }
    Ok(())
}

fn with_results(page: &str, results: &str) -> Option<String> {
    let (before, rest) = page.split_once(HEADING)?;
    Some([before, HEADING, results, &rest[rest.find("\n## ")?..]].concat())
}

fn machine() -> Result<String> {
    let (processor, memory) =
        (fs::read_to_string("/proc/cpuinfo")?, fs::read_to_string("/proc/meminfo")?);
    let field = |text: &str, name: &str| {
        let mut fields = text.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
    };
    let about = |name| field(&processor, name).unwrap_or("unknown".into());
    let has = |flag| about("flags").split(' ').any(|it| it == flag);
    let kib: f64 =
        field(&memory, "MemTotal").context("no total")?.trim_end_matches(" kB").parse()?;
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let model = if cfg!(target_arch = "x86_64") {
        let keys = if has("ospke") { "with" } else { "without" };
        let [name, family, model] = ["model name", "cpu family", "model"].map(about);
        format!("{name} (family {family}, model {model}) {keys} protection keys")
    } else {
        let [implementer, part] = ["CPU implementer", "CPU part"].map(about);
        format!("Arm processor (implementer {implementer}, part {part})")
    };
    Ok(format!(
        "{} {}cores of an {model},\nwith {:.0} GiB of memory, under Linux {}",
        cores(),
        if has("hypervisor") { "virtual " } else { "" },
        kib / f64::from(1 << 20),
        kernel.split('-').next().unwrap_or_default(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_results_are_replaced() {
        let page = |results| format!("# P\n{HEADING}\n{results}\n\n## Method\n\nKept.\n");
        assert_eq!(with_results(&page("old"), "\nnew\n"), Some(page("new")));
        assert!(with_results(include_str!("../../docs/performance.md"), "").is_some());
    }
}
