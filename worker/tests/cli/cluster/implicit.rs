//! The clock and random bytes of calls that other workers make, or make again.

use super::{TestCluster, members};
use crate::harness::{assert_has, wait_until};

const DRAW: &str = r#"#include <stdio.h>
#include <time.h>
#include <unistd.h>
int main(void) {
    unsigned long long word;
    struct timespec now;
    if (getentropy(&word, sizeof word) != 0 || clock_gettime(CLOCK_REALTIME, &now) != 0) return 1;
    printf("%llx@%lld.%ld;", word, (long long)now.tv_sec, now.tv_nsec);
}"#;

const FLOW: &str = "output set stdout
drawn = draw(\"\")
logged = system_LogAppend(\"book\", drawn, \"\")
woke = system_Sleep(\"2s\") after logged
stdout = echo(drawn) after woke";

/// The run begins on a worker that must offload `draw`, and ends on one that can run it itself.
#[test]
fn a_run_that_is_taken_over_reads_what_its_remote_call_did() {
    let Some(cluster) = TestCluster::start_small().filter(|_| crate::wasm::has_compiler()) else {
        return;
    };
    let (native, scratch) = (cluster.worker("a", "--backend mmu"), &cluster.scratch);
    let other = cluster.worker("b", "");
    wait_until("they know each other", || members(&native).len() == 2);
    scratch.write("draw.c", DRAW).run("cc --target wasm draw.c -o draw.wasm").success();
    scratch.write("echo.c", crate::harness::ECHO).write("main.flow", FLOW);
    for file in ["draw.wasm", "echo.c", "main.flow"] {
        scratch.ask(&native, &format!("deploy {file}")).success();
    }
    let (run, mut book) = (scratch.ask(&native, "invoke main --async").text(), String::new());
    wait_until("it has logged", || {
        book = scratch.ask(&other, "books read book").text();
        book.contains('@')
    });
    drop(native);
    let drawn = scratch.ask(&other, &format!("runs wait {run}")).text();
    assert!(drawn.contains('@') && book.contains(&drawn), "{drawn} {book}");
    assert_has(
        &scratch.ask(&other, &format!("replay {run}")).success().stderr,
        &["ended as the run did"],
    );
}
