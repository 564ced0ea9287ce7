//! Compiles and links 500 generated C files with the system's clang and lld, as functions and under `make`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::measure::{medians, seconds};
use crate::report::Goal;
use crate::suites::stage::{Stage, output_of};
use crate::suites::{Bench, builds, cores};
use crate::unit::Unit;

const FILES: usize = 500;

/// The example's flags, with its linker.
const MAKEFILE: &str = "LIB = /usr/lib/x86_64-linux-gnu
made: $(patsubst sources/%.c,%.o,$(wildcard sources/*.c))
\tld.lld -pie --eh-frame-hdr --dynamic-linker=/lib64/ld-linux-x86-64.so.2 --threads=1 -o $@ \
$(LIB)/Scrt1.o $(LIB)/crti.o $^ -L$(LIB) -lc $(LIB)/crtn.o
%.o: sources/%.c headers/all.h
\tclang -O2 -fPIC -Iheaders -c $< -o $@
";

/// File `number` defines `step{number}`, which calls the next. The first has `main`.
fn write_source(folder: &Path, number: usize, salt: usize) -> Result<()> {
    let next = match number + 1 {
        FILES => "sum".into(),
        next => format!("step{next}(sum)"),
    };
    let main = if number == 0 { "int main(void) { printf(\"%u\", step0(SALT)); }" } else { "" };
    let text = format!(
        r#"#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "all.h"
static int compare(const void *a, const void *b) {{ return strcmp(a, b); }}
unsigned step{number}(unsigned sum) {{
    char words[16][12];
    for (int i = 0; i < 16; i++) snprintf(words[i], 12, "%u", sum = sum * {number}u + i + {salt});
    qsort(words, 16, 12, compare);
    for (int i = 0; i < 16; i++) for (char *c = words[i]; *c; c++) sum = sum * 31 + *c;
    return {next};
}}
{main}"#
    );
    Ok(fs::write(folder.join(format!("sources/{number}.c")), text)?)
}

pub fn all(bench: &mut Bench) -> Result<()> {
    let (work, stage) = ("Compiling and linking 500 C files", Stage::new(bench, &[])?);
    let deployed = output_of(stage.command("deploy").arg(builds::example("c-build")));
    let has_make = deployed.and_then(|_| output_of(Command::new("make").arg("--version")));
    if bench.report.unless_missing(work, has_make).is_none() {
        return Ok(());
    }
    let folder = stage.app.path();
    ["sources", "headers"].iter().try_for_each(|it| fs::create_dir(folder.join(it)))?;
    fs::write(folder.join("Makefile"), MAKEFILE)?;
    let build = || {
        let mut invoke = stage.command("invoke");
        invoke.args(["c-build", "sources=@sources", "headers=@headers"]).current_dir(folder);
        let ours = seconds(|| Ok(fs::write(folder.join("built"), output_of(&mut invoke)?)?))?;
        let mut make = Command::new("make");
        let theirs = seconds(|| output_of(make.arg(format!("-j{}", cores())).current_dir(folder)))?;
        fs::set_permissions(folder.join("built"), PermissionsExt::from_mode(0o755))?;
        let [built, made] =
            ["built", "made"].map(|it| output_of(&mut Command::new(folder.join(it))));
        ensure!(built? == made?, "the two programs differ");
        Ok([ours, theirs])
    };
    let mut salts = 1..;
    let [whole, made, again, made_again] = medians(3, || {
        // A new header makes both sides compile everything.
        let salt = salts.next().unwrap_or_default();
        let declarations =
            String::from_iter((0..FILES).map(|it| format!("unsigned step{it}(unsigned);\n")));
        fs::write(folder.join("headers/all.h"), format!("#define SALT {salt}\n{declarations}"))?;
        (0..FILES).try_for_each(|number| write_source(folder, number, 0))?;
        let [whole, made] = build()?;
        write_source(folder, FILES / 2, salt)?;
        let [again, made_again] = build()?;
        Ok([whole, made, again, made_again])
    })?;
    let report = &mut bench.report;
    report.compare(work, Unit::Seconds, whole, (made, "`make -j`"), Goal::Times(Some(1.0)));
    let (work, goal) = ("The same with one file changed", Goal::OneIn(Some(20.0)));
    report.compare(work, Unit::Seconds, again, (whole, "first run"), goal);
    report.compare("The same", Unit::Seconds, again, (made_again, "`make -j`"), Goal::Times(None));
    Ok(())
}
