//! An app's test cases, and the mocks that stand in for I/O functions there and in `run --mock`.

mod case;
mod expected;
#[cfg(test)]
mod fuzz;
mod items;
mod mock;
mod mocks;
mod pattern;
mod visit;

use std::path::Path;

pub use self::case::Case;
use self::items::Reader;
use self::mock::Mock;
pub use self::mocks::Mocks;
use crate::failure::{Failure, Result};
use crate::toml_file::TomlFile;

pub const FILE_NAME: &str = "tests.toml";

/// The cases in a file, each with the mocks that they share after its own.
pub fn read_cases(path: &Path, app: &crate::app::App) -> Result<Vec<Case>> {
    let file = TomlFile::read(path)?;
    let mut reader = Reader { file: &file, on_read: &mut |_| {} };
    let top = file.parse().unwrap_or_default();
    let shared = shared_mocks(&mut reader, &top);
    let tables = top.get("case").map(|value| file.tables(value, "[[case]]")).unwrap_or_default();
    let read = |(span, table)| Case::read(&mut reader, span, table, app, &shared);
    let cases: Vec<_> = tables.into_iter().filter_map(read).collect();
    file.finish().map(|()| cases)
}

/// The mocks in a file that belong to no case. `on_read` is told of each file that they name.
pub fn read_mocks(path: &Path, on_read: &mut dyn FnMut(&Path)) -> Result<Vec<Mock>> {
    let file = TomlFile::read(path)?;
    let top = file.parse().unwrap_or_default();
    let mocks = shared_mocks(&mut Reader { file: &file, on_read }, &top);
    file.finish()?;
    if mocks.is_empty() {
        let path = path.display();
        return Err(Failure::invalid(format!("{path} has no mock; start one with `[[mock]]`")));
    }
    Ok(mocks)
}

fn shared_mocks(reader: &mut Reader<'_>, top: &toml::de::DeTable<'_>) -> Vec<Mock> {
    reader.allow_only(top, &["case", "mock"]);
    top.get("mock").map(|value| Mock::read_all(reader, value, "[[mock]]")).unwrap_or_default()
}
