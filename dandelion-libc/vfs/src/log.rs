//! A call's standard error, of which a fixed buffer holds the end.

const BEFORE: &[u8] = b"dandelion: dropped ";
const AFTER: &[u8] = b" earlier lines of this call\n";

/// Room for those two, and a number between them.
const NOTE: usize = 80;

/// Appends `text` to the `len` bytes in `buffer`, and returns their new length. When that is full, all but the last half
/// makes way for a line that says how many lines have been `dropped` in all.
pub fn append(buffer: &mut [u8], len: usize, dropped: &mut usize, text: &[u8]) -> usize {
    match buffer.get_mut(len..len + text.len()) {
        Some(room) => {
            room.copy_from_slice(text);
            len + text.len()
        }
        None => slide(buffer, len, dropped, text),
    }
}

#[cold]
fn slide(buffer: &mut [u8], len: usize, dropped: &mut usize, text: &[u8]) -> usize {
    let (kept, lines) =
        (buffer.len() / 2, |it: &[u8]| it.iter().filter(|&&it| it == b'\n').count());
    let (lost, text) = text.split_at(text.len().saturating_sub(kept));
    let (cut, end) = (len + text.len() - kept, NOTE + kept);
    // The note is no line of the call's.
    let mut count = *dropped + lines(&buffer[..cut]) + lines(lost) - usize::from(*dropped > 0);
    buffer.copy_within(cut..len, NOTE);
    buffer[end - text.len()..end].copy_from_slice(text);
    let rest_of_line = buffer[NOTE..end - 1].iter().position(|&it| it == b'\n');
    count = (count + usize::from(rest_of_line.is_some())).max(1);
    *dropped = count;

    let digits = count.ilog10() as usize + 1;
    let (before, rest) = buffer.split_at_mut(BEFORE.len());
    before.copy_from_slice(BEFORE);
    for digit in rest[..digits].iter_mut().rev() {
        (*digit, count) = (b"0123456789"[count % 10], count / 10);
    }
    rest[digits..][..AFTER.len()].copy_from_slice(AFTER);
    let (note, start) =
        (BEFORE.len() + digits + AFTER.len(), NOTE + rest_of_line.map_or(0, |it| it + 1));
    buffer.copy_within(start..end, note);
    note + end - start
}

#[cfg(test)]
mod tests {
    use alloc::string::String;
    use alloc::vec::Vec;
    use alloc::{format, vec};

    use super::*;

    #[test]
    fn every_line_is_kept_or_counted_however_it_is_written() {
        let all = String::from_iter((0..5000).map(|number| format!("line {number}\n")));
        for piece in [1, 7, 499, 500, 501, 1001, all.len()] {
            let (mut buffer, mut len, mut dropped) = (vec![0; 1000], 0, 0);
            for text in all.as_bytes().chunks(piece) {
                len = append(&mut buffer, len, &mut dropped, text);
            }
            let lines = Vec::from_iter(str::from_utf8(&buffer[..len]).unwrap().lines());
            assert_eq!(
                lines[0],
                format!("dandelion: dropped {dropped} earlier lines of this call")
            );
            assert!(lines[1..].iter().copied().eq(all.lines().skip(dropped)), "{piece}");
            assert!(len > 490);
        }
    }
}
