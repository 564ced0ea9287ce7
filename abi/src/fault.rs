//! The ways in which a function can fail, in a form that fits in three words.

/// Declares an enum that can be sent as a number and checked on arrival.
macro_rules! numbered {
    ($(#[$meta:meta])* $name:ident from $first:literal { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            /// The number that stands for it.
            #[inline]
            pub const fn number(self) -> usize {
                self as usize + $first
            }

            /// What `number` stands for, if anything.
            #[inline]
            pub fn from_number(number: usize) -> Option<Self> {
                [$(Self::$variant),*].get(number.checked_sub($first)?).copied()
            }
        }
    };
}
pub(crate) use numbered;

numbered! {
    /// What went wrong, and so what [`Fault::value`] means.
    Cause from 1 {
        /// It ended with an exit code that is not a success. The value is that code's bits.
        Exit,
        /// It reported that its heap ran out, or ran over the end of it.
        HeapFull,
        /// Its inputs, of the size in the value, do not fit.
        InputsTooLarge,
        /// It read a standard input of several items, which it does not join.
        StdinItems,
        /// Its outputs are larger than its memory.
        OutputsTooLarge,
        /// Its output tables point outside its memory, at the address in the value.
        ForgedOutput,
        /// Its continuation, or its wait, is not one that the library OS could have given.
        ForgedWait,
        /// An output name, at the address in the value, is not UTF-8.
        OutputName,
        /// It read the address in the value.
        Read,
        /// It wrote to the address in the value.
        Write,
        /// It jumped to the address in the value.
        Jump,
        /// It used the address in the value, which is beyond the bounds of its capability.
        CapabilityBounds,
        /// It did so through a capability that has no valid tag.
        CapabilityTag,
        /// It did so through a sealed capability.
        CapabilitySealed,
        /// It did so in a way that its capability does not permit.
        CapabilityPermission,
        /// It used up its stack, of the size in the value.
        StackOverflow,
        /// It made the system call with the number in the value.
        SystemCall,
        /// The processor refused an instruction, with the signal in the value.
        Signal,
        /// It jumped into the engine's code at another place than the exit gate.
        Gate,
        /// The worker stopped it.
        Interrupted,
        /// It used a [window](crate::window) in a way that only a copy allows, and must be run again on copies.
        NeedsCopies,
        /// It ran or changed code that only a context with writable code allows, and must be run again in one.
        NeedsWritableCode,
        /// It has reserved all of its address space, and must be run again in a larger one.
        NeedsAddresses,
        /// The pages that it has touched lie in more than [`MAX_RUNS`](crate::layout::MAX_RUNS) separate places.
        Scattered,
        /// The host has no memory to spare for its context, which has the size in the value.
        HostFull,
    }
}

/// A function's failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What went wrong.
    pub cause: Cause,
    /// The offending value.
    pub value: usize,
    /// The address of the offending instruction, or 0.
    pub instruction: usize,
}

impl Cause {
    /// A fault with this cause and `value`, and with no offending instruction.
    #[inline]
    pub const fn with(self, value: usize) -> Fault {
        Fault { cause: self, value, instruction: 0 }
    }
}
