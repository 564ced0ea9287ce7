//! A server under test, and the functions that are registered with it.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use dandelion_dispatcher::io::{IoCall, IoError, IoFunction, IoFuture};
use dandelion_dispatcher::{Builder, Dispatcher, FunctionConfig};
use dandelion_libc::Compiler;
use dandelion_server::{Options, Server};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

/// Copies each input set to the output with the same index, and misbehaves on command.
pub const SOURCE: &str = r#"
#include <dandelion.h>
int memcmp(const void *, const void *, size_t);
static bool says(dandelion_item item, const char *word) {
    return item.size == 5 && !memcmp(item.data, word, 5);
}
int dandelion_main(void) {
    for (size_t s = 0; s < dandelion_input_count(); s++) {
        dandelion_set set = dandelion_input(s);
        for (size_t i = 0; i < set.count; i++) {
            dandelion_item item = set.items[i];
            if (says(item, "!exit")) { dandelion_log("giving up"); return 3; }
            if (says(item, "!trap")) __builtin_trap();
            if (says(item, "!grow")) dandelion_alloc((size_t)1 << 40);
            if (says(item, "!spin")) for (;;) __asm__ volatile("");
            if (says(item, "!huge")) item = (dandelion_item){.data = dandelion_alloc(32 << 20), .size = 32 << 20};
            if (s < dandelion_output_count()) dandelion_output(s, item);
        }
    }
    return 0;
}
"#;

pub static ECHO: LazyLock<Vec<u8>> =
    LazyLock::new(|| Compiler::new().unwrap().build(SOURCE, &[]).unwrap());

/// The size of the reply to `!huge`, which is more than a socket's buffers hold.
pub const HUGE: usize = 32 << 20;

/// The time-out of every wait, which is long enough for a busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub fn all_bytes() -> Vec<u8> {
    (0..=255).collect()
}

pub async fn with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("it should have happened by now")
}

pub async fn wait_until(condition: impl Fn() -> bool) {
    with_timeout(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

/// An I/O function that returns its input once the test adds a permit, or fails on command.
pub struct Gate(pub Semaphore);

impl IoFunction for Gate {
    fn name(&self) -> &str {
        "gate"
    }

    fn inputs(&self) -> &[&str] {
        &["stdin"]
    }

    fn outputs(&self) -> &[&str] {
        &["stdout"]
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(async move {
            match &call.inputs[0][0].data()[..] {
                b"!deny" => return Err(IoError::NotAllowed("not that host".into())),
                b"!fail" => return Err(IoError::Failed("it broke".into())),
                b"!none" => return Ok(Vec::new()),
                _ => self.0.acquire().await.unwrap().forget(),
            }
            Ok(call.inputs)
        })
    }
}

/// Serves `echo` (`stdin` to `stdout`), `pair` (`a, b` to `x, y`) and `gate`.
pub struct Worker {
    pub address: SocketAddr,
    pub dispatcher: Dispatcher,
    pub gate: Arc<Gate>,
    /// Dropping this shuts the server down.
    pub running: Option<oneshot::Sender<()>>,
    pub task: JoinHandle<()>,
}

impl Worker {
    pub fn start() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Options)) -> Self {
        Self::custom(Dispatcher::builder(), change)
    }

    pub fn custom(builder: Builder, change: impl FnOnce(&mut Options)) -> Self {
        let worker = Self::without_functions(builder, change);
        let mut config = FunctionConfig::default();
        config.timeout = 10 * TIMEOUT;
        worker.dispatcher.put_function("echo", &ECHO[..], config.clone()).unwrap();
        (config.inputs, config.outputs) =
            (vec!["a".into(), "b".into()], vec!["x".into(), "y".into()]);
        worker.dispatcher.put_function("pair", &ECHO[..], config).unwrap();
        worker
    }

    /// Serves only `gate`.
    pub fn without_functions(builder: Builder, change: impl FnOnce(&mut Options)) -> Self {
        let gate = Arc::new(Gate(Semaphore::new(0)));
        let dispatcher = builder.engines(1).io_functions([gate.clone() as _]).build().unwrap();
        let mut options = Options::default();
        change(&mut options);
        Self::serving(dispatcher, gate, options)
    }

    pub fn serving(dispatcher: Dispatcher, gate: Arc<Gate>, options: Options) -> Self {
        let server = Server::bind(([127, 0, 0, 1], 0).into(), dispatcher.clone(), options).unwrap();
        let (address, (running, stopped)) = (server.local_addr(), oneshot::channel());
        let task = tokio::spawn(server.run(async { stopped.await.unwrap_or_default() }));
        Self { address, dispatcher, gate, running: Some(running), task }
    }

    /// The bytes of the data budget that are in use.
    pub fn budget_used(&self) -> usize {
        self.dispatcher.data_budget().used()
    }
}
