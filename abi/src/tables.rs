//! How a bare function finds its inputs and hands back its outputs. Every field is one word.

use crate::WORD;

/// The symbol of a function's [`SystemData`].
pub const SYSTEM_DATA_SYMBOL: &str = "__dandelion_system_data";

/// The optional symbol of a function's standard error: an address, then a length.
pub const STDERR_SYMBOL: &str = "__dandelion_stderr";

/// The size of the object at [`STDERR_SYMBOL`].
pub const STDERR_SIZE: usize = 2 * WORD;

/// How much of the end of standard error is kept.
pub const STDERR_KEPT: usize = 256 << 10;

/// The exit code by which a function says that its heap ran out.
pub const EXIT_OUT_OF_MEMORY: i32 = 259;

/// The alignment of each input item's bytes.
pub const DATA_ALIGNMENT: usize = 128;

/// Declares a structure of words, which can be read from bytes and written to them.
macro_rules! table {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default)]
        #[repr(C)]
        pub struct $name { $($(#[$doc])* pub $field: usize,)* }

        impl $name {
            /// Its size in memory.
            pub const SIZE: usize = size_of::<Self>();

            /// Copies one from the start of `bytes`, if they are long enough.
            #[inline]
            pub fn read(bytes: &[u8]) -> Option<Self> {
                $crate::read_words(bytes).map(|[$($field),*]| Self { $($field),* })
            }

            /// Writes it at the start of `bytes`, which must be long enough.
            #[inline]
            pub fn write(self, bytes: &mut [u8]) {
                $crate::write_words(bytes, [$(self.$field),*]);
            }
        }
    };
}
pub(crate) use table;

table! {
    /// The root of the tables, through which a function and the platform exchange everything.
    SystemData {
        /// An `i32` in the low half: -1 at entry, set by the function.
        exit_code,
        /// The first byte that is the function's to use.
        heap_start,
        /// The first byte after the heap.
        heap_end,
        /// The number of input sets.
        input_count,
        /// The address of their [`SetEntry`]s, which end in a sentinel entry.
        input_sets,
        /// The number of output sets.
        output_count,
        /// The address of their [`SetEntry`]s, which end in a sentinel entry.
        output_sets,
        /// The address of the [`ItemEntry`]s of all inputs.
        input_items,
        /// The address of the [`ItemEntry`]s of all outputs, set by the function.
        output_items,
    }
}

table! {
    /// A set. It owns the items from its own `first_item` up to that of the next entry.
    SetEntry {
        /// The address of its name, 0 if that is empty.
        name,
        /// The length of its name.
        name_len,
        /// An index into the item table.
        first_item,
    }
}

table! {
    /// An item.
    ItemEntry {
        /// The address of its name, 0 if that is empty.
        name,
        /// The length of its name.
        name_len,
        /// The address of its bytes.
        data,
        /// How many bytes it has.
        data_len,
        /// Its key, of which the low 32 bits count.
        key,
    }
}

/// The low half of a word, which is where keys and exit codes lie.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "the high half is padding")]
pub const fn low_half(word: usize) -> u32 {
    word as u32
}
