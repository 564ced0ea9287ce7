//! Tests the instance pool and the epoch ticker. All Wasm calls share them, so this needs its own process.

#![cfg(test)]
#![cfg(all(feature = "wasm", target_os = "linux"))]

use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use dandelion_compute_drivers::{Call, FailureKind, Function, Interface, Progress, probe};
use dandelion_data::Bytes;
use smallvec::smallvec;

/// How often the ticker thread has gone to sleep.
fn ticks() -> String {
    let statuses = fs::read_dir("/proc/self/task").unwrap();
    let mut statuses =
        statuses.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
    let status = statuses.find(|status| status.contains("wasm-ticker")).unwrap();
    status.lines().find(|line| line.starts_with("voluntary_ctxt_switches")).unwrap().into()
}

#[test]
fn paused_calls_fill_the_pool_and_let_the_ticker_sleep() {
    let backend = probe("wasm").unwrap();
    let endless = wat::parse_str(r#"(module (memory 1) (func (export "_start") (loop (br 0))))"#);
    let interface = Interface { memory: 1 << 20, ..Interface::default() };
    let code = Arc::new(Bytes::from(endless.unwrap()));
    let function = Arc::new(Function::new(code, interface, Duration::from_millis(200)));
    let chains = [smallvec![Call::new(function, [])]];
    let mut first = backend.engine(usize::MAX.into());
    let mut failure_kind = || first.run(&chains).remove(0).failure.unwrap().kind;
    assert_eq!(failure_kind(), FailureKind::Timeout);

    let pause = |_| {
        let batch = backend.engine(usize::MAX.into()).start(chains.to_vec());
        match batch.wait(Duration::ZERO, &mut Vec::new()) {
            Progress::Running { batch, .. } => batch.pause().ok(),
            Progress::Ended { .. } => None,
        }
    };
    let mut paused: Vec<_> = (0..5000).map_while(pause).collect();
    assert!((160..=4096).contains(&paused.len()), "{}", paused.len());
    assert_eq!(failure_kind(), FailureKind::Overloaded);

    let is_asleep = |_| {
        let before = ticks();
        thread::sleep(Duration::from_millis(300));
        before == ticks()
    };
    assert!((0..30).any(is_asleep));
    paused.pop();
    assert_eq!(failure_kind(), FailureKind::Timeout);
}
