//! Writing to standard output and error. Unlike `println!`, nothing here panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::failure::{Failure, Result};
use crate::progress;

static IS_JSON: AtomicBool = AtomicBool::new(false);
static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Records that the command was given `--json`.
pub fn choose_json() {
    IS_JSON.store(true, Relaxed);
}

pub fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

/// Whether a write has found that nothing reads standard output any more.
pub fn is_output_closed() -> bool {
    IS_CLOSED.load(Relaxed)
}

/// Writes a command's result in the form that was asked for.
pub fn answer(json: &impl serde::Serialize, text: impl Display) -> Result {
    if is_json() { say_json(json) } else { say(text) }
}

/// Writes a command's result with `--json`, and otherwise nothing.
pub fn answer_quietly(json: &impl serde::Serialize) -> Result {
    if is_json() { say_json(json) } else { Ok(()) }
}

/// Does each of the `steps`, up to the first that fails. Their texts are written as they come, or
/// else their JSON at the end, as a list.
pub fn answer_each(steps: impl Iterator<Item = Result<(serde_json::Value, String)>>) -> Result {
    let mut all = Vec::new();
    for step in steps {
        let (json, text) = step?;
        if is_json() { all.push(json) } else { progress::suspend(|| say(text))? }
    }
    progress::suspend(|| answer_quietly(&all))
}

/// Writes a failure to standard error, and with `--json` to standard output too.
pub fn report(failure: &Failure) {
    note(printable(&failure.to_string()));
    report_json(failure);
}

/// Only the JSON. It goes to standard output, because compilers write to standard error too.
pub fn report_json(failure: &Failure) {
    if let Some(json) = failure.json().filter(|_| is_json()) {
        // There is nowhere left to report a failure.
        let _ = say(json);
    }
}

/// Writes to standard output. A reader that has gone away, as `head` does, is no error.
pub fn write(bytes: &[u8]) -> Result {
    write_with(|out| out.write_all(bytes))
}

/// Like [`write`], for output that `write` produces in several pieces.
pub fn write_with(write: impl FnOnce(&mut BufWriter<StdoutLock<'_>>) -> io::Result<()>) -> Result {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot write to standard output: {error}")))
        }
        written => {
            IS_CLOSED.store(written.is_err(), Relaxed);
            Ok(())
        }
    }
}

/// Writes a line to standard output.
pub fn say(line: impl Display) -> Result {
    write(format!("{line}\n").as_bytes())
}

/// Writes a value to standard output as JSON.
pub fn say_json(value: &impl serde::Serialize) -> Result {
    say(serde_json::to_string_pretty(value).map_err(Failure::failed)?)
}

/// Writes a line to standard error.
pub fn note(line: impl Display) {
    // There is nowhere left to report a failure.
    let _ = progress::suspend(|| io::stderr().write_all(format!("{line}\n").as_bytes()));
}

/// Whether a terminal would obey `character` rather than show it.
pub fn is_terminal_control(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
}

/// Escapes the control characters in text from a function or a worker.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_terminal_control(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Lines up `rows` in columns, to the right in those listed as `numeric`. No final newline.
pub fn table<const N: usize>(rows: &[[String; N]], numeric: &[usize]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let cell = |(column, text): (usize, &String)| match (widths[column], numeric.contains(&column))
    {
        (width, true) => format!("{text:>width$}"),
        (width, false) => format!("{text:<width$}"),
    };
    let line = |row: &[String; N]| {
        printable(row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
