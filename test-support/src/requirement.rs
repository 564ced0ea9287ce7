//! Everything that a test may need from its machine, and which of those CI must have.

use std::fmt;

/// Something that a test needs, and that a machine may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requirement<'a> {
    /// The backend of this name.
    Backend(&'a str),
    /// A C compiler and library for x86-64 Linux.
    NativeCompiler,
    /// A C and C++ compiler for Morello.
    MorelloCompiler,
    /// A C compiler and library for Wasm.
    WasmCompiler,
    /// The program of this name.
    Program(&'a str),
    /// A module of this name that `python3` can import.
    PythonModule(&'a str),
    /// A CPython that functions can run on.
    Python,
    /// A statically linked `/bin/busybox`.
    Busybox,
    /// The emulator that `DANDELION_MORELLO_QEMU` names.
    MorelloEmulator,
    /// An AArch64 machine, on which Rust builds for Morello without cross-compiling.
    MorelloHost,
    /// Rust's standard library for `wasm32-wasip1`.
    RustWasmTarget,
    /// `/dev/fuse`, and the right to mount it.
    Fuse,
    /// The right to mount a tmpfs.
    Tmpfs,
    /// The right to make user, process and mount namespaces, and to configure them.
    Namespaces,
    /// The right to make a cgroup that has this control file.
    Cgroup(&'a str),
    /// The checkout that `DANDELION_WASI_TESTSUITE` names.
    WasiTestSuite,
    /// The folder that `DANDELION_REFERENCE_FUNCTIONS` names.
    ReferenceFunctions,
}

impl Requirement<'_> {
    /// The list of what CI requires. Under `.ci/run`, a test that lacks one of these fails.
    pub(crate) fn is_required_by_ci(self) -> bool {
        match self {
            // These depend on the processor, or on an emulator that no package provides.
            Self::Backend("mpk" | "cheri") | Self::MorelloEmulator | Self::MorelloHost => false,
            // These depend on the kernel, and on what a container allows.
            Self::Fuse | Self::Tmpfs | Self::Namespaces | Self::Cgroup(_) => false,
            // These come from outside the package registries.
            Self::RustWasmTarget | Self::WasiTestSuite | Self::ReferenceFunctions => false,

            Self::Backend("mmu") | Self::NativeCompiler => cfg!(target_os = "linux"),
            // `.ci/install` provides these.
            Self::Backend(_)
            | Self::MorelloCompiler
            | Self::WasmCompiler
            | Self::Program(_)
            | Self::PythonModule(_)
            | Self::Python
            | Self::Busybox => true,
        }
    }
}

impl fmt::Display for Requirement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Backend(name) => write!(f, "the backend `{name}`"),
            Self::NativeCompiler => f.write_str("a compiler for x86-64"),
            Self::MorelloCompiler => f.write_str("a compiler for Morello"),
            Self::WasmCompiler => f.write_str("a compiler for Wasm"),
            Self::Program(name) => write!(f, "the program `{name}`"),
            Self::PythonModule(name) => write!(f, "the Python module `{name}`"),
            Self::Python => f.write_str("Python 3.10 or later"),
            Self::Busybox => f.write_str("a static busybox"),
            Self::MorelloEmulator => f.write_str("the Morello emulator"),
            Self::MorelloHost => f.write_str("an AArch64 host"),
            Self::RustWasmTarget => f.write_str("Rust's target wasm32-wasip1"),
            Self::Fuse => f.write_str("a FUSE mount"),
            Self::Tmpfs => f.write_str("a tmpfs mount"),
            Self::Namespaces => f.write_str("namespaces"),
            Self::Cgroup(file) => write!(f, "a cgroup with `{file}`"),
            Self::WasiTestSuite => f.write_str("the WASI test suite"),
            Self::ReferenceFunctions => f.write_str("the reference's prebuilt functions"),
        }
    }
}
