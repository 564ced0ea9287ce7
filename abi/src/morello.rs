//! What the worker, the `cheri` engine and the monitor under it agree on.

/// The optional symbol of 16 aligned bytes in which a bare function is given the sealed capability
/// that ends its call.
pub const RETURN_SYMBOL: &str = "__dandelion_return_address";

/// The size and alignment of a capability.
pub const CAPABILITY: usize = 16;

/// The code that a function jumps to when it is done: `adr x0, 16`, `ldr c0, [x0]`, `ldpbr c29, [c0]`
/// and padding. The engine puts the sealed capability right after it.
pub const GATE: [u32; 4] = [0x1000_0080, 0xC240_0000, 0xC2C4_101D, 0];

/// The byte on the socket that signals the start of a batch, and its end. Any other byte from the monitor
/// is the [reason](crate::engine::ExitReason) why the engine has exited.
pub const DOORBELL: u8 = 1;

/// The byte that has the monitor [interrupt](crate::engine::INTERRUPT) the engine.
pub const STOP: u8 = 2;

/// The offset in the channel of the emulated machine's memory size, while it boots.
pub const MEMORY_SIZE: usize = crate::channel::BODY;
