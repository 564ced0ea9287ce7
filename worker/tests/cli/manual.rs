//! The commands of the README and the tutorial, and the release archive.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use dandelion_dispatcher::{CompositionConfig, FunctionConfig};
use dandelion_registry::settings::Config;
use dandelion_test_support::{Requirement, has, has_program};

use crate::harness::{Run, Scratch};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The start of each script. `cargo` is replaced by a function, as the binary is built already.
const PRELUDE: &str = r#"
set -euo pipefail
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
cargo() { if [ "$1" = run ]; then dandelion "${@:4}"; fi; }
await() { for _ in $(seq 600); do (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null && return; sleep 0.05; done; false; }
"#;

/// Runs the `sh` blocks of a page in one shell. Each `text` block must be in the output of the one before.
fn follow(page: &str) {
    let scratch = Scratch::new();
    let can_run =
        has(Requirement::Python, scratch.run("doctor --json").json()["python"]["works"] == true)
            && has_program("jq");
    if !(can_run && has_program("curl") && has_program("python3")) {
        return;
    }
    let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [worker, files, web] = listeners.map(|it| it.local_addr().unwrap().port().to_string());
    let text = fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
    let (mut script, mut expected) = (PRELUDE.to_owned(), Vec::new());
    for (kind, block) in text.split("```").skip(1).step_by(2).filter_map(|it| it.split_once('\n')) {
        if kind == "sh" {
            script += "echo ----\n";
            for line in block.lines() {
                script += &format!(
                    "{}\n",
                    line.replace(":8080", &format!(":{worker}"))
                        .replace("8000", &files)
                        .replace("8001", &web)
                );
                if line.ends_with('&') {
                    script += &format!(
                        "await {}\n",
                        if line.starts_with("dandelion") { &worker } else { &files }
                    );
                }
            }
            expected.push("");
        } else if kind == "text" {
            *expected.last_mut().unwrap() = block.trim();
        }
    }
    let own = scratch.command("");
    let path = format!(
        "{}:{}",
        Path::new(own.get_program()).parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    let mut shell = scratch.with_registries(scratch.other("bash"));
    shell.args(["-c", &script]).env("PATH", path).env("DANDELION_LISTEN", &worker);
    shell.env("XDG_STATE_HOME", scratch.path("state"));
    let output = shell.env("DANDELION_SERVER", format!("127.0.0.1:{worker}")).run().text();
    let outputs: Vec<_> = output.split("----\n").skip(1).collect();
    assert!(
        outputs.len() == expected.len() && expected.iter().any(|it| !it.is_empty()),
        "{output}"
    );
    for (output, expected) in outputs.iter().zip(expected) {
        assert!(output.contains(expected), "{expected:?} is not in:\n{output}");
    }
}

#[test]
fn the_readme_works() {
    follow("README.md");
}

#[test]
fn the_tutorial_works() {
    follow("docs/guides/tutorial.md");
}

#[test]
fn every_link_of_the_manual_leads_somewhere() {
    let folders = ["", "docs", "docs/guides", "docs/reference", "docs/internals"];
    let pages =
        folders.iter().flat_map(|folder| fs::read_dir(Path::new(ROOT).join(folder)).unwrap());
    let pages = pages.map(|page| page.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|it| it == "md"));
    let anchor = |heading: &str| {
        let kept = heading.chars().filter(|&it| it.is_alphanumeric() || " -_".contains(it));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    for page in pages {
        let text = fs::read_to_string(&page).unwrap();
        for (link, _) in text
            .split("](")
            .skip(1)
            .filter_map(|it| it.split_once(')'))
            .filter(|it| !it.0.contains("://"))
        {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_part = |text: String| {
                text.lines().any(|line| line.starts_with('#') && anchor(line) == part)
            };
            let is_there = if part.is_empty() {
                target.exists()
            } else {
                fs::read_to_string(target).is_ok_and(has_part)
            };
            assert!(is_there, "{} links to {link}", page.display());
        }
    }
}

/// The names in backquotes in the first column of the tables under a page's `heading`.
fn first_column(page: &str, heading: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
    let (_, section) = text.split_once(&format!("\n## {heading}\n")).unwrap();
    let rows = section.lines().take_while(|line| !line.starts_with("## "));
    let cells = rows.filter_map(|row| row.strip_prefix("| ")?.split(" |").next());
    let names = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    names.filter_map(|name| name.split(' ').next()).map(String::from).collect()
}

#[test]
fn every_setting_and_its_flag_has_a_row_in_the_manual() {
    let assert_row = |page, heading, name: &str| {
        let has_row = first_column(page, heading).iter().any(|it| it == name);
        assert!(has_row, "`{name}` has no row under \"{heading}\" in {page}");
    };
    for setting in FunctionConfig::SETTINGS {
        assert_row("docs/guides/functions.md", "Settings", setting.name());
        if let Some(flag) = &setting.flag {
            assert_row("docs/reference/cli.md", "run", &format!("--{}", flag.long));
        }
    }
    for setting in CompositionConfig::SETTINGS {
        assert_row("docs/guides/runs.md", "Settings", setting.name());
    }
}

#[test]
fn the_archive_works_for_an_ordinary_user() {
    let mut scratch = Scratch::unprivileged();
    let mut pack = Command::new(format!("{ROOT}/deploy/archive"));
    let packed = pack
        .arg(scratch.path(""))
        .env("DANDELION_BINARY", env!("CARGO_BIN_EXE_dandelion"))
        .output()
        .unwrap();
    assert!(packed.status.success(), "{packed:?}");
    let archive = String::from_utf8(packed.stdout).unwrap().trim().to_owned();
    scratch.other("sha256sum").args(["-c", &format!("{archive}.sha256")]).run().success();
    scratch.other("tar").args(["-xf", &archive]).run().success();
    let folder = Path::new(archive.strip_suffix(".tar.gz").unwrap());
    scratch.use_program(folder.join("dandelion"));
    for line in ["demo", "new --lang c hello", "build hello"] {
        scratch.run(line).success();
    }
    assert!(scratch.run("run hello name=Ada").text().contains("Ada"));
    scratch.command("check").arg(folder.join("compositions/count-events")).run().success();
}
