//! The processors that functions are built for.

use std::fmt;

use dandelion_abi::PAGE;
use serde::{Deserialize, Serialize};

/// What a binary's instructions are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Machine {
    /// x86-64.
    #[default]
    X86_64,
    /// AArch64, with or without Morello's instructions, but with integers for pointers.
    Aarch64,
    /// WebAssembly: a WASI preview 1 command. No ELF file is for this.
    Wasm,
}

impl Machine {
    /// The processor that this code runs on.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// The size of the pages that its functions get here. An emulator has the smallest, and so can hold any.
    pub fn page_size(self) -> usize {
        if self == Self::HOST { rustix::param::page_size() } else { PAGE }
    }

    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::X86_64 => "x86-64",
            Self::Aarch64 => "AArch64",
            Self::Wasm => "Wasm",
        })
    }
}
