//! Sets on the command line: what `run` and `invoke` take, and how they give back the result.

mod folder;
mod inputs;
mod outputs;
mod timing;

use dandelion_data::Set;

pub use self::inputs::{Input, InputFlags};
pub use self::outputs::{JOIN_ADVICE, OutputFlags};
pub use self::timing::{microseconds, steps_table};

/// Sets with their names.
pub type Sets = Vec<(String, Set)>;
