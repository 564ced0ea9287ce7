//! The composition language of the reference implementation, ETH Zurich's Dandelion.
//!
//! [`syntax`] reads a text, [`resolve`] looks up its names, and [`lower`] makes the steps of one of its
//! compositions.

mod lower;
mod resolve;
mod syntax;
mod tree;

pub(crate) use syntax::{parse, recognises};
pub(crate) use tree::Program;

use dandelion_data::wording::{abridged, quoted};

use crate::check::Callees;
use crate::diagnostics::{Diagnostics, Report};
use crate::graph::Block;

/// The I/O function that such a text means by `HTTP`, unless something is registered under that name.
pub const HTTP_FUNCTION: &str = "system_HTTPEach";

/// Returns the callees and blocks of the composition number `index`. With no such composition, this only
/// checks the declarations.
pub(crate) fn check(
    text: &str,
    program: &Program,
    index: usize,
    callees: &dyn Callees,
) -> Result<(Vec<String>, Vec<Block>), Diagnostics> {
    let mut report = Report::default();
    let composition = program.compositions.get(index);
    let declared = resolve::Declared::check(text, program, composition, callees, &mut report);
    let calls = composition.map(|composition| declared.resolve(composition, &mut report));
    report.finish(text)?;
    let block = composition
        .zip(calls)
        .map(|(composition, calls)| lower::block(text, &composition.header, &calls));
    Ok((declared.into_names(), block.into_iter().collect()))
}

pub(crate) fn not_defined(name: &str, names: &[&str]) -> Diagnostics {
    if names.is_empty() {
        return Diagnostics::unreadable(
            1,
            "the text defines no composition",
            "add one: `composition name(a) => (b) { … }`",
        );
    }
    let message =
        format!("the text defines several compositions, and none is called {}", quoted(name));
    Diagnostics::unreadable(
        1,
        &message,
        &format!(
            "use one of these names, or a text with one composition: {}",
            abridged(names, ", ")
        ),
    )
}
