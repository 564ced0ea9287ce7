//! Turns a syntax tree into blocks of steps.
//!
//! [`variables`] finds what writes each variable, [`resolve`] looks up every name, and [`order`]
//! sorts the statements. Each goes on after a mistake, so that independent ones are reported
//! together. [`lower`] runs only if there was none, and cannot fail.

mod calls;
mod lower;
mod order;
mod resolve;
mod resolved;
mod scopes;
mod variables;

pub(crate) use self::calls::unknown;
pub use self::calls::{CALL_FUNCTION, Callees, Signature};
use self::resolve::Resolver;
use self::variables::Variables;
use crate::diagnostics::{Diagnostics, Report};
use crate::graph::Block;
use crate::syntax::tree::Composition;

/// Returns the graph's callees and blocks.
pub(crate) fn check(
    text: &str,
    tree: &Composition,
    callees: &dyn Callees,
) -> Result<(Vec<String>, Vec<Block>), Diagnostics> {
    let mut report = Report::default();
    let variables = Variables::collect(text, tree, &mut report);
    let mut resolver = Resolver::new(text, tree, &variables, callees, &mut report);
    let statements: Vec<_> = tree.statements.iter().map(|each| resolver.statement(each)).collect();
    let called = resolver.into_called();
    let order = order::sort(text, &statements, &mut report);
    report.finish(text)?;
    let ordered = order.into_iter().map(|index| &statements[index]);
    Ok((called, lower::blocks(text, variables.into_block(), ordered)))
}
