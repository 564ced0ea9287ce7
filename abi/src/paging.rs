//! How the library OS manages a program's address space, with the engine's help.
//!
//! The library OS keeps a table of the program's [`Mapping`]s, which the engine reads when a page fault
//! occurs. It makes a [`Request`] for what a fault cannot do, such as taking a right away. Both are
//! untrusted: they choose only among the rights that the context's [segments](crate::layout::Segment) allow.

use crate::fault::numbered;
use crate::tables::table;

/// The symbol of the library OS's [`Paging`].
pub const PAGING_SYMBOL: &str = "__dandelion_paging";

/// The symbol of its entry point for an [`Exception`].
pub const EXCEPTION_SYMBOL: &str = "__dandelion_exception";

/// The symbol of the undefined instruction with which it makes a [`Request`].
pub const REQUEST_SYMBOL: &str = "__dandelion_request";

/// The bits of a mapping's flags that are its rights.
pub const RIGHTS: usize = 7;

/// A flag: the mapping has gained a right since the snapshot, so its pages must be closed after the call.
pub const TEMPORARY: usize = 8;

/// A flag: in the snapshot, the mapping is a read-only segment, whose rights never change.
pub const SEALED: usize = 16;

table! {
    /// The part of the library OS's memory that the engine reads at a fault. An [`Exception`] follows it.
    Paging {
        /// The address of the program's [`Mapping`]s, which are sorted and do not overlap.
        mappings,
        /// How many there are.
        count,
        /// Bit N is set if the program handles signal N.
        caught,
    }
}

table! {
    /// A range of whole pages that the program has mapped.
    Mapping {
        /// Its first address.
        start,
        /// The address after it.
        end,
        /// Its [`RIGHTS`], [`TEMPORARY`] and [`SEALED`]. Higher bits are the library OS's own.
        flags,
        /// The address of the same bytes in an archive, if it shows that archive's pages; otherwise 0.
        source,
    }
}

table! {
    /// A fault that the engine passes on to the library OS. The registers follow it, as in a signal frame.
    Exception {
        /// The number of the signal, as on Linux.
        signal,
        /// Its `si_code`.
        code,
        /// The address that the program has tried to use.
        address,
    }
}

numbered! {
    /// What the library OS asks of the engine. The number and the arguments `start`, `end`, `rights` and
    /// `source` are passed as to a C function. The range must lie in writable segments.
    Request from 0 {
        /// Gives a prefix of the pages `rights`, at most, and returns the end of that prefix.
        Protect,
        /// Fills a prefix of the pages with zeros, and returns the end of that prefix. They may be left writable.
        Clear,
        /// Shows, read-only, the archive's pages at `source` in place of zeros, until the call ends or they
        /// are cleared. Returns 0 if the engine cannot, or else 1.
        Map,
        /// Returns 1 if the call could touch `start` more bytes, or else 0.
        HasRoom,
        /// On AArch64, where no register is free for a jump: loads the registers at `start`.
        Resume,
    }
}
