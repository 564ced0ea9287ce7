//! Counts words through a file, and catches a panic.

use std::collections::HashMap;
use std::{fs, io, panic};

fn main() -> io::Result<()> {
    fs::create_dir_all("a/b")?;
    io::copy(&mut io::stdin(), &mut fs::File::create("a/b/text")?)?;
    fs::copy("a/b/text", "copy")?;
    fs::remove_dir_all("a")?;
    let (text, mut counts) = (fs::read_to_string("copy")?, HashMap::new());
    text.split_whitespace().for_each(|word| *counts.entry(word).or_insert(0) += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort();
    println!("{counts:?} {}", panic::catch_unwind(|| counts[99]).is_err());
    assert!(!text.contains("panic"));
    Ok(())
}
