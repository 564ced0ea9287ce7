//! The `dandelion` command.

fn main() {}
