//! Reads the release of a Go program and its table of functions, which even a stripped binary has. All is untrusted.

use alloc::vec::Vec;

use crate::Code;

/// Longer names are cut. They are those of generic functions, and only their start matters.
const MAX_NAME: usize = 256;

/// It bounds the memory that a forged table can take.
const MAX_FUNCTIONS: usize = 1 << 20;

pub struct Function<'a> {
    pub name: &'a [u8],
    pub start: usize,
    pub code: &'a [u8],
}

impl Function<'_> {
    /// Whether it is in the runtime, or in a package that uses the runtime's clock and generators only for timers,
    /// locks and hash tables.
    pub fn is_of_runtime(&self) -> bool {
        let path = self.name.split(|&byte| matches!(byte, b'(' | b'[')).next().unwrap_or_default();
        let first = match path.iter().position(|&byte| byte == b'/') {
            Some(slash) => &path[..slash],
            None => path.split(|&byte| byte == b'.').next().unwrap_or_default(),
        };
        // `fastrand` and its variants are there only for other packages.
        matches!(first, b"runtime" | b"internal" | b"sync" | b"time" | b"reflect" | b"unique")
            && !self.name.starts_with(b"runtime.fastrand")
    }
}

/// The `N` of Go 1.N, from the build information in the writable segments.
pub fn release(data: &[Code<'_>]) -> Option<u32> {
    let mut places = data.iter().flat_map(|&segment| aligned(segment, 16));
    let information = places.find(|rest| rest.starts_with(b"\xFF Go buildinf:"))?;
    // The version follows a header and its own length.
    let version = information.get(33..)?.strip_prefix(b"go1.")?;
    let digits = version.iter().take(3).take_while(|byte| byte.is_ascii_digit());
    Some(digits.fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
}

/// The functions, in order. `all` are the binary's segments, and `data` those that are writable.
pub fn functions<'a>(all: &[Code<'a>], data: &[Code<'a>]) -> Option<Vec<Function<'a>>> {
    let from = |address: usize| {
        all.iter().find_map(|&(start, bytes)| {
            bytes.get(address.checked_sub(start)?..).filter(|it| !it.is_empty())
        })
    };
    // `runtime.firstmoduledata` begins with the addresses of the table's header and of the names right after that.
    let (header, module) =
        data.iter().flat_map(|&segment| aligned(segment, 8)).find_map(|module| {
            let distance = word(module, 1)?
                .checked_sub(word(module, 0)?)
                .filter(|distance| (1..=128).contains(distance))?;
            let header = from(word(module, 0)?)?;
            (header.starts_with(b"\xF1\xFF\xFF\xFF\0\0\x01\x08") && word(header, 4)? == distance)
                .then_some((header, module))
        })?;
    let (names, table) = (header.get(word(header, 4)?..)?, header.get(word(header, 8)?..)?);
    let (text_start, count) = (word(module, 22)?, word(header, 1)?);
    let text = from(text_start)?;
    // An entry has the offsets of a function's code and of its description. One more marks the end of the code.
    let entries = table.as_chunks::<8>().0.get(..=count).filter(|_| count <= MAX_FUNCTIONS)?;
    let function = |[entry, next]: &[[u8; 8]; 2]| {
        let (offset, description) = (half(entry, 0)?, table.get(half(entry, 1)?..)?);
        let name = names.get(half(description, 1)?..)?;
        let name = name[..name.len().min(MAX_NAME)].split(|&byte| byte == 0).next()?;
        Some(Function {
            name,
            start: text_start.checked_add(offset)?,
            code: text.get(offset..half(next, 0)?)?,
        })
    };
    entries.array_windows().map(function).collect()
}

/// The rest of a segment from each address that is a multiple of `step`.
fn aligned((start, bytes): Code<'_>, step: usize) -> impl Iterator<Item = &[u8]> {
    (start.wrapping_neg() % step..bytes.len()).step_by(step).map(|offset| &bytes[offset..])
}

fn word(bytes: &[u8], index: usize) -> Option<usize> {
    bytes.as_chunks().0.get(index).map(|&word| usize::from_le_bytes(word))
}

fn half(bytes: &[u8], index: usize) -> Option<usize> {
    bytes.as_chunks().0.get(index).map(|&half| u32::from_le_bytes(half) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_standard_library_is_taken_for_the_runtime() {
        let is_own =
            |name: &&str| Function { name: name.as_bytes(), start: 0, code: &[] }.is_of_runtime();
        let own = [
            "runtime.rand",
            "time.now",
            "internal/sync.(*HashTrieMap[a/b.C]).init",
            "sync.F[a/b.C]",
        ];
        let others =
            ["main.main", "math/rand.Int", "runtime.dev/x.F", "runtime.fastrand64", "timer.F", ""];
        assert!(own.iter().all(is_own) && !others.iter().any(is_own));
    }
}
