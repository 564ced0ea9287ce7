//! The composition language: text to a checked graph. No I/O.
//!
//! A text in the language of the reference implementation is recognised, and gives the same graphs.
//!
//! There are two stages, so that compositions can call each other: [`parse`] needs only the text
//! and tells what a composition takes and gives, and [`Source::check`] needs to know the same of
//! everything that it calls. Within the [`limits`], both take time and memory roughly in proportion
//! to the text, and recurse only as deep as one statement nests.
//!
//! ```
//! use dandelion_dsl::{Callees, Signature, parse};
//!
//! struct Filters;
//!
//! impl Callees for Filters {
//!     fn signature(&self, name: &str) -> Option<Signature> {
//!         let (inputs, outputs) = (vec!["stdin".into()], vec!["stdout".into()]);
//!         (name == "sort").then_some(Signature { inputs, outputs })
//!     }
//!
//!     fn names(&self) -> Vec<String> {
//!         vec!["sort".into()]
//!     }
//! }
//!
//! let source = parse(b"input set files\noutput set sorted\nsorted = for each f in files : sort(f)")?;
//! assert_eq!(source.check(&Filters)?.callees, ["sort"]);
//! # Ok::<(), dandelion_dsl::Diagnostics>(())
//! ```

#![forbid(unsafe_code)]

mod check;
mod diagnostics;
pub mod graph;
pub mod limits;
pub mod outline;
mod reference;
mod source;
mod span;
mod syntax;

pub use check::{CALL_FUNCTION, Callees, Signature};
pub use diagnostics::Diagnostics;
pub use reference::HTTP_FUNCTION;
pub use source::{Source, parse, parse_decoded};
