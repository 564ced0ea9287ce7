//! The processors that functions are built for.

use std::fmt;
use std::str::FromStr;

/// What a function is built for. The default is the processor that this code runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Target {
    /// `x86-64`.
    #[cfg_attr(not(target_arch = "aarch64"), default)]
    X86_64,
    /// `aarch64`: code for any such processor and any size of page. It runs on `mmu` there, and on `cheri`.
    #[cfg_attr(all(target_arch = "aarch64", target_os = "linux"), default)]
    Aarch64,
    /// `morello`: the same for pages of 4 KiB, which makes small files, and from the CheriBSD SDK's compiler if that is there.
    #[cfg_attr(all(target_arch = "aarch64", not(target_os = "linux")), default)]
    Morello,
    /// `wasm`: a WASI preview 1 command, which runs on any processor.
    Wasm,
}

/// A name that no [`Target`] has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no target `{0}`; write wasm, aarch64, x86-64 or morello")]
pub struct UnknownTarget(String);

impl Target {
    /// Every target.
    pub const ALL: &[Self] = &[Self::X86_64, Self::Aarch64, Self::Morello, Self::Wasm];

    /// Rust's target triple for it.
    pub fn rust_triple(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64-unknown-linux-gnu",
            Self::Aarch64 | Self::Morello => "aarch64-unknown-linux-gnu",
            Self::Wasm => "wasm32-wasip1",
        }
    }

    /// Whether this system's own compilers build for it.
    pub fn is_native(self) -> bool {
        cfg!(target_os = "linux") && self.machine() == Self::default().machine()
    }

    /// Its processor, as GNU toolchains name that at the start of a triple.
    pub fn machine(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 | Self::Morello => "aarch64",
            Self::Wasm => "wasm32",
        }
    }

    /// The compiler flags for all of its code.
    pub(crate) fn code_flags(self) -> &'static [&'static str] {
        match self {
            Self::X86_64 => &[],
            Self::Wasm => &["-O2"],
            // The helpers for atomics ask a C library about the processor, and a bare function has none.
            Self::Aarch64 | Self::Morello => &["-mno-outline-atomics"],
        }
    }

    /// The linker flags, for every language.
    pub(crate) fn link_flags(self) -> &'static [&'static str] {
        match self {
            Self::X86_64 => &[],
            // With the stack first, overflowing it traps, and overwrites no data.
            Self::Wasm => &["-Wl,--stack-first,-z,stack-size=262144"],
            Self::Aarch64 => &["-Wl,-z,max-page-size=65536"],
            Self::Morello => &["-Wl,-z,max-page-size=4096"],
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::X86_64 => "x86-64",
            Self::Aarch64 => "aarch64",
            Self::Morello => "morello",
            Self::Wasm => "wasm",
        })
    }
}

impl FromStr for Target {
    type Err = UnknownTarget;

    fn from_str(name: &str) -> Result<Self, UnknownTarget> {
        let found = Self::ALL.iter().find(|target| target.to_string() == name);
        found.copied().ok_or_else(|| UnknownTarget(name.into()))
    }
}
