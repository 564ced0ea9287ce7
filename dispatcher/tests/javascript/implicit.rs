//! The clock and random bytes in a script whose start-up all calls share.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dandelion_dispatcher::App;

use crate::support::{OBEY, Rig, rig, set};

/// Captures each generator, and draws from it, before the snapshot.
const GENERATORS: &str = "
const { random } = Math, { randomUUID, randomInt, randomBytes, webcrypto } = crypto;
const draw = () => [
  random(), randomUUID(), webcrypto.randomUUID(), randomInt(2 ** 47), randomBytes(8).toString('hex'),
  webcrypto.getRandomValues(new BigUint64Array(1))[0], crypto.createECDH('prime256v1').generateKeys('hex'),
  require('vm').runInNewContext('Math.random()'),
].join(' ');
const early = require('dandelion').shared(draw), started = performance.now();
setInterval(() => { globalThis.ticks = (globalThis.ticks ?? 0) + 1 }, 1000);
";

/// How many different words the calls with these inputs give.
async fn distinct(rig: &Rig, inputs: [&str; 3]) -> usize {
    let mut words = BTreeSet::new();
    for input in inputs {
        words.extend(rig.text(input).await.split(' ').map(String::from));
    }
    words.len()
}

#[tokio::test]
async fn each_call_has_its_own_time_and_random_values() {
    let Some(mut rig) = rig() else { return };
    rig.config.memoize = true;
    rig.put(&[OBEY, GENERATORS].concat());
    assert_eq!(
        distinct(&rig, ["return `${draw()} ${process.pid} ${process.hrtime.bigint()}`"; 3]).await,
        30
    );
    assert_eq!(distinct(&rig, ["return early", "return early;", "return early;;"]).await, 8);
    let sample = "Array.from({ length: 10000 }, random)";
    let spread = format!("return new Set({sample}.map((it) => Math.floor(it * 100))).size");
    assert_eq!(rig.text(&spread).await, "100");

    for clock in ["return Date.now()", "return performance.timeOrigin + performance.now()"] {
        let before = SystemTime::now() - Duration::from_millis(2);
        let seen = UNIX_EPOCH
            + Duration::from_secs_f64(rig.text(clock).await.parse::<f64>().unwrap() / 1e3);
        assert!(before <= seen && seen <= SystemTime::now() + Duration::from_millis(2), "{clock}");
    }
    let sleep = "const start = performance.now(); await new Promise((done) => setTimeout(done, 3500));
                 return `${Math.round((performance.now() - start) / 100)} ${ticks} ${start > started}`";
    assert_eq!(rig.text(sleep).await, "35 3 true");

    for (code, is_kept) in [
        ("return 1", true),
        (
            "console.log(await require('fs/promises').readdir('/in')); await require('timers/promises').setTimeout(5)",
            true,
        ),
        ("for (let i = 0; i < 100; i++) globalThis.junk = new Array(100000).fill(i)", true),
        ("return new Date()", false),
        ("return process.hrtime()", false),
        ("return random()", false),
        ("return randomUUID()", false),
    ] {
        let is_hit = async || rig.call([set(&[code])]).await.unwrap().is_cache_hit().unwrap();
        assert_eq!([is_hit().await, is_hit().await], [false, is_kept], "{code}");
    }
}

#[tokio::test]
async fn a_deterministic_function_repeats_itself() {
    let Some(mut rig) = rig() else { return };
    rig.config.deterministic = true;
    let (script, code) =
        ([OBEY, GENERATORS].concat(), "return `${draw()} ${new Date().toISOString()}`");
    rig.put(&script);
    let first = rig.text(code).await;
    assert!(first.contains("2000-01-01T"), "{first}");
    assert_eq!(distinct(&rig, ["return draw()", "return draw();", "return draw()"]).await, 16);
    rig.put(&script);
    assert_eq!(rig.text(code).await, first);
}

/// Registers `script` as `f`, with these packages.
fn put_with(rig: &Rig, script: &str, packages: &[(&str, &str)]) {
    let mut app = App::default();
    app.add_function("f", script.to_owned(), rig.config.clone());
    for (name, text) in packages {
        app.add_file("f", &format!("node_modules/{name}/index.js"), text.to_string()).unwrap();
    }
    rig.dispatcher.put_app("app", app).unwrap();
}

/// A key for all calls, which it stays only if the snapshot is taken after it.
const MARK: &str = "require('dandelion').shared(Math.random)";

#[tokio::test]
async fn a_generator_that_the_top_level_seeds_differs_in_each_call() {
    let Some(mut rig) = rig() else { return };
    rig.config.memoize = true;
    for seed in [
        "Math.random()",
        "crypto.randomBytes(8).toString('hex')",
        "crypto.getRandomValues(new BigUint64Array(1))[0]",
        "crypto.randomUUID()",
        "Date.now()",
        "+new Date()",
        "process.hrtime.bigint()",
        "await new Promise((done) => setTimeout(() => done(crypto.randomInt(2 ** 47)), 5))",
    ] {
        rig.put(&format!(
            "import crypto from 'node:crypto'; import {{ shared }} from 'dandelion';
             const key = await shared(async () => (await null, Math.random()));
             let state = String({seed});
             const next = () => (state = crypto.createHash('md5').update(state).digest('hex'));
             export const handler = (input) => `${{key}} ${{next()}}`;"
        ));
        let mut words = BTreeSet::new();
        for _ in 0..3 {
            words.extend(rig.text("").await.split(' ').map(String::from));
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        assert_eq!(words.len(), 1 + 3, "{seed}");
    }
}

#[tokio::test]
async fn calls_do_not_share_the_generator_of_a_package() {
    let Some(rig) = rig() else { return };
    let lodash = ("lodash", "exports.random = () => Math.random()");
    for package in [
        "let pool, used = 0;
         exports.id = () => (pool ??= require('crypto').randomBytes(256)).toString('hex', used, used += 8)",
        "let count = Math.random(); exports.id = () => count++",
        "let count = require('lodash').random(); exports.id = () => count++",
        "let seed = process.hrtime.bigint(); exports.id = () => seed++",
    ] {
        let script = "const { id } = require('ids'); id(); exports.handler = (input) => id()";
        put_with(&rig, script, &[("ids", package), lodash]);
        assert_eq!(distinct(&rig, [""; 3]).await, 3, "{package}");
    }
}

#[tokio::test]
async fn a_thread_that_the_top_level_starts_draws_its_own_values() {
    let Some(rig) = rig() else { return };
    rig.put(
        "const source = `const { parentPort: port } = require('worker_threads');
                         port.on('message', () => port.postMessage(Math.random()))`;
         const thread = new (require('worker_threads').Worker)(source, { eval: true });
         exports.handler = (input) => new Promise((done) => thread.on('message', done).postMessage(0))",
    );
    assert_eq!(distinct(&rig, [""; 3]).await, 3);
}

#[tokio::test]
async fn harmless_reads_leave_the_whole_top_level_in_the_snapshot() {
    let Some(rig) = rig() else { return };
    let packages = [
        ("core-js", "exports.key = Math.random()"),
        ("uptime", "exports.since = [new Date(), process.hrtime(), process.pid]"),
        ("pino", "exports.stamp = () => Date.now()"),
    ];
    let script = format!(
        "require('core-js'), require('uptime'), require('pino').stamp();
         class Day extends Date {{}}
         const day = new Day(0), mark = {MARK};
         require('assert')(day instanceof Day && new Date(0).constructor === Date);
         exports.handler = (input) => mark"
    );
    put_with(&rig, &script, &packages);
    assert_eq!(distinct(&rig, [""; 3]).await, 1);
    put_with(&rig, &format!("Date.now(); {script}"), &packages);
    assert_eq!(distinct(&rig, [""; 3]).await, 3);
}
