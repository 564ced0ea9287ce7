//! This test has a process of its own, since it lowers the limit on open files.

use dandelion_buffers::{Buffers, Draft};
use dandelion_data::{Budget, LARGE};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[test]
fn large_items_keep_their_bytes_once_their_share_of_descriptors_is_spent() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let buffers = Buffers::in_memory(Budget::new(256 * LARGE));
    let fill = |byte| {
        let mut draft = Draft::blank(&buffers, LARGE + 1).unwrap();
        draft.fill(&vec![byte; LARGE], 0).unwrap();
        draft.fill(&[byte; 2], LARGE).unwrap();
        draft.finish().unwrap()
    };
    let items: Vec<_> = (1..=100).map(fill).collect();
    assert!(items[99].place().unwrap().buffer.file().is_none());
    for (byte, item) in (1..).zip(items) {
        assert!(item.data() == &vec![byte; LARGE + 1]);
    }
}
