//! Snapshots of forged memory, and the scan that keeps their code off `mpk`. No engine is needed for these.

use dandelion_abi::layout::{EXECUTE, READ, WRITE};
use dandelion_abi::paging::{Mapping, SEALED};
use dandelion_abi::{PAGE, write_words};
use dandelion_memory_domains::{Image, ImageError};

use crate::rig::{Build, MIB};
use crate::script::{image, settings};

const WRPKRU: [u8; 3] = [0x0F, 0x01, 0xEF];
const CODE: usize = READ | EXECUTE | SEALED;

/// The scan reads this much at a time.
const PIECE: usize = 256 << 10;

/// The memory of a starter that has paused: its archive, and as much again that it has written.
struct Paused {
    archive: Vec<u8>,
    written: Vec<u8>,
}

/// Pages of the space for `mmap`: their number, their flags, and the page of the archive that they show.
type Part = (usize, usize, Option<usize>);

impl Paused {
    fn new() -> Self {
        Self { archive: vec![0x90; MIB], written: vec![0x90; MIB] }
    }

    /// Its snapshot, with `parts` mapped one after the other.
    fn snapshot(&self, parts: &[Part]) -> Result<Image, ImageError> {
        let starter = image(Build::NATIVE, &self.archive, &settings());
        assert_eq!(starter.facts().unshareable, None);
        let (layout, space) = (starter.layout(), starter.segments().last().unwrap().start);
        let archive = starter.segments().iter().find(|it| it.archive().is_some()).unwrap().start;
        let (mut table, mut end) = (vec![0; PAGE], space);
        for (entry, &(pages, flags, shown)) in table.chunks_mut(Mapping::SIZE).zip(parts) {
            let (start, source) = (end, shown.map_or(0, |page| archive + page * PAGE));
            end += pages * PAGE;
            Mapping { start, end, flags, source }.write(entry);
        }
        let (mut paging, at) = (vec![0; 2 * PAGE], layout.libos.paging);
        write_words(&mut paging[at % PAGE..], [layout.stack().start, parts.len()]);
        let pieces = [(at, &paging), (layout.stack().start, &table), (space, &self.written)];
        let page = |address: usize| u32::try_from((address - layout.span().start) / PAGE).unwrap();
        starter.snapshot(
            pieces.map(|(at, bytes)| (page(at), &bytes[..])).into_iter(),
            &settings(),
            |_, _| None,
        )
    }

    fn is_refused(&self, parts: &[Part]) -> bool {
        let reason = self.snapshot(parts).unwrap().facts().unshareable.clone();
        reason.inspect(|reason| assert!(reason.contains("`wrpkru`"), "{reason}")).is_some()
    }
}

#[test]
fn a_sealed_page_is_scanned_if_it_is_code() {
    let mut paused = Paused::new();
    assert!(!paused.is_refused(&[(2, CODE, None)]));
    paused.written[PAGE + 100..][..3].copy_from_slice(&WRPKRU);
    assert!(paused.is_refused(&[(2, CODE, None)]));
    assert!(!paused.is_refused(&[(1, CODE, None), (1, READ | SEALED, None)]));
}

#[test]
fn an_archive_is_scanned_where_it_is_mapped_as_code() {
    let mut paused = Paused::new();
    paused.archive[5 * PAGE + 100..][..3].copy_from_slice(&WRPKRU);
    assert!(paused.is_refused(&[(2, CODE, Some(4))]));
    assert!(!paused.is_refused(&[(2, CODE, Some(3)), (1, READ | SEALED, Some(5))]));
    // The last page of an archive may be short.
    paused.archive.extend(WRPKRU);
    assert!(paused.is_refused(&[(1, CODE, Some(MIB / PAGE))]));
}

#[test]
fn no_instruction_hides_across_a_boundary() {
    for (first, second) in [1, 2].map(|cut| WRPKRU.split_at(cut)) {
        let mut paused = Paused::new();
        for bytes in [&mut paused.archive, &mut paused.written] {
            bytes[PAGE - first.len()..PAGE].copy_from_slice(first);
        }
        paused.archive[7 * PAGE..][..second.len()].copy_from_slice(second);
        let (head, tail) = ((1, CODE, Some(0)), (1, CODE, Some(7)));
        assert!(paused.is_refused(&[head, tail]) && paused.is_refused(&[(1, CODE, None), tail]));
        assert!(!paused.is_refused(&[head, (1, READ | SEALED, Some(3)), tail]));
        assert!(!paused.is_refused(&[tail, head]));

        paused.archive[PIECE - first.len()..][..3].copy_from_slice(&WRPKRU);
        assert!(paused.is_refused(&[(PIECE / PAGE + 1, CODE, Some(0))]));
        assert!(!paused.is_refused(&[(PIECE / PAGE, CODE, Some(0))]));
    }
}

#[test]
fn no_flags_make_a_page_both_writable_and_executable() {
    let parts: Vec<Part> =
        (0..64).map(|flags| (1, flags % 32, (flags >= 32).then_some(1))).collect();
    let snapshot = Paused::new().snapshot(&parts).unwrap();
    for segment in snapshot.segments() {
        assert_ne!(segment.rights & (WRITE | EXECUTE), WRITE | EXECUTE, "{segment:?}");
        assert_eq!(segment.closed_rights & !(segment.rights & !WRITE), 0, "{segment:?}");
    }
}

#[test]
fn a_snapshot_is_no_larger_than_its_memory_and_its_files_allow() {
    let (paused, whole) = (Paused::new(), (MIB / PAGE, CODE, Some(0)));
    paused.snapshot(&[whole; 2]).unwrap();
    assert!(matches!(paused.snapshot(&[whole; 100]), Err(ImageError::TooMuchMapped)));
    assert!(matches!(paused.snapshot(&[(1 << 18, CODE, None)]), Err(ImageError::FullAtStart)));
}
