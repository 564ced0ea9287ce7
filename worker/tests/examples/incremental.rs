//! `incremental`.

use crate::app::App;
use crate::harness::{Finished, Worker};

/// How many calls of `measure` ran, and how many were answered from the cache.
fn calls(ended: &Finished) -> [usize; 2] {
    let rows = ended.stderr.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows: Vec<_> = rows.filter(|row| row.first() == Some(&"measure")).collect();
    [false, true].map(|is_hit| {
        let rows = rows.iter().filter(|row| (row[1] == "cache") == is_hit);
        rows.map(|row| row[2].parse::<usize>().unwrap()).sum()
    })
}

#[test]
fn only_the_shards_that_changed_are_redone_even_after_a_restart() {
    let app = App::example("incremental");
    app.check_warnings();
    let App(scratch) = app;
    for shard in 0..6 {
        scratch.write(&format!("shards/{shard}"), format!("shard {shard}\n").repeat(100_000));
    }
    let job = |worker: &Worker| {
        scratch.write("list", scratch.ask(worker, "objects put shards").text());
        let ended = scratch.ask(worker, "invoke incremental shards=@list --timing");
        (calls(&ended), ended.text())
    };
    let before = "600000 lines, 1200000 words, 4800000 bytes\n";
    let mut worker = scratch.serve("app");
    assert_eq!(job(&worker), ([6, 0], before.into()));
    assert_eq!(job(&worker), ([0, 6], before.into()));
    worker.signal(rustix::process::Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));

    scratch.write("shards/3", "now three words");
    let worker = scratch.serve("");
    assert_eq!(job(&worker), ([1, 5], "500000 lines, 1000003 words, 4000015 bytes\n".into()));
    assert_eq!(scratch.ask(&worker, "invoke incremental").text(), "0 lines, 0 words, 0 bytes\n");
}
