//! Reads the files that users name. Each read has a limit, since a file may be an endless pipe.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::units::Size;

/// The size limit of a file that a person writes: settings, a source, a token, a key.
pub const MAX_TEXT: Size = Size(16 << 20);

/// The size limit of a binary or a data file, which is the largest memory that a function can have.
pub const MAX_DATA: Size = Size(dandelion_abi::layout::MAX_MEMORY as u64);

/// All of the file at `path`, unless it is larger than `limit`.
pub fn read(path: impl AsRef<Path>, limit: Size) -> io::Result<Vec<u8>> {
    let too_large = || {
        let why = format!("it is larger than {limit}; see that it is the right file");
        io::Error::new(io::ErrorKind::FileTooLarge, why)
    };
    let file = File::open(path)?;
    let size = Size(file.metadata()?.len());
    if size > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size.bytes())?;
    let count = file.take(limit.0.saturating_add(1)).read_to_end(&mut bytes)?;
    if count > limit.bytes() { Err(too_large()) } else { Ok(bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_reach_the_limit_and_not_pass_it() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        let whole = std::fs::read(path).unwrap();
        assert_eq!(read(path, Size::of(whole.len())).unwrap(), whole);
        for path in [path, "/dev/zero"] {
            let error = read(path, Size::of(whole.len() - 1)).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
        }
    }
}
