//! Takes a random number from the keys of a hash map, and only then looks at its input.

use std::hash::{BuildHasher, RandomState};
use std::io;

fn main() -> io::Result<()> {
    let number = RandomState::new().hash_one(0);
    io::copy(&mut io::stdin(), &mut io::sink())?;
    print!("{number:x}");
    Ok(())
}
