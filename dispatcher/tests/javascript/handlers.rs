//! Parameters, results and programs.

use dandelion_dispatcher::{Item, Set};

use crate::support::{OBEY, assert_has, rig, set, texts};

#[tokio::test]
async fn inputs_take_the_forms_of_their_parameters() {
    let Some(mut rig) = rig() else { return };
    rig.config.outputs = vec!["seen".into(), "items".into(), "unused".into()];
    rig.put(
        "import { Item } from 'dandelion';
        /**
         * @param {Buffer} bytes
         * @param {{ a: number }} json
         * @param {Item[]} items
         */
        export async function handler({ text, bytes, json, items, count = 3, flag = false }) {
          const renamed = items.map((it) => new Item({ name: it.name + '!', key: it.key + 1, data: it.data }));
          return { seen: { text, bytes: [...bytes], json, count, flag }, items: renamed };
        }",
    );
    let bytes = || Set::from(Item::new(vec![0, 255]));
    let items = Item::new("x").with_name("é").with_key(6).into();
    let good =
        [set(&["\u{FFFD}é"]), bytes(), set(&["{\"a\": 1}"]), items, set(&[]), set(&["true\n"])];
    let outcome = rig.call(good.clone()).await.unwrap();
    let seen =
        "{\"text\":\"\u{FFFD}é\",\"bytes\":[0,255],\"json\":{\"a\":1},\"count\":3,\"flag\":true}";
    assert_eq!(texts(&outcome, "seen"), [seen]);
    let item = outcome.output("items").unwrap().iter().next().unwrap();
    assert_eq!((item.name(), item.key(), &item.data()[..]), ("é!", 7, &b"x"[..]));
    assert!(texts(&outcome, "unused").is_empty());
    assert_eq!(rig.dispatcher.function("f").unwrap().backend, Some("mmu"));

    for (index, bad, message) in [
        (0, bytes(), "`text` is not UTF-8 text"),
        (0, set(&["a", "b"]), "`text` takes exactly one item, and was given 2"),
        (2, set(&["{"]), "`json` is not JSON"),
        (4, set(&[""]), "`count` is not a number"),
        (5, set(&["1"]), "`flag` is not `true` or `false`"),
    ] {
        let mut inputs = good.clone();
        inputs[index] = bad;
        assert_has(
            rig.call(inputs).await.unwrap_err().stderr().unwrap(),
            &[message, "/app/f.mjs:7"],
        );
    }
}

#[tokio::test]
async fn results_become_items_and_nothing_outlasts_a_call() {
    let Some(rig) = rig() else { return };
    rig.put(OBEY);
    for (code, expected) in [
        ("return 0.5", "0.5"),
        ("return { a: [null], at: new Date(0) }", r#"{"a":[null],"at":"1970-01-01T00:00:00.000Z"}"#),
        ("return [1, { a: 2 }, 'text', new Uint16Array([0x4241]), [3n > 2]]", "1\n{\"a\":2}\ntextAB[true]\n"),
        ("return '€'.repeat(1024)", &"€".repeat(1024)),
        ("return 'é'.repeat(100000)", &"é".repeat(100_000)),
        ("console.log('aside'); return []", ""),
        ("console.log('now'); setTimeout(() => console.log('later'), 60000)", "now\nlater\n"),
        ("require('fs').promises.writeFile('/out/stdout/file', 'written')", "written"),
        ("return globalThis.count = (globalThis.count ?? 0) + 1", "1"),
        ("return globalThis.count = (globalThis.count ?? 0) + 1", "1"),
        (
            "const zlib = require('zlib'), { promisify } = require('util');
             const key = await promisify(crypto.pbkdf2)('password', 'salt', 2, 4, 'sha1');
             return zlib.gunzipSync(await promisify(zlib.gzip)(key.toString('hex')))",
            // RFC 6070.
            "ea6c014d",
        ),
        (
            "const source = 'require(\"worker_threads\").parentPort.postMessage(6 * 7)';
             return new Promise((done) => new (require('worker_threads').Worker)(source, { eval: true }).on('message', done))",
            "42",
        ),
        ("const deeper = () => 1 + deeper(); try { deeper() } catch (error) { return error.name }", "RangeError"),
        (
            "const hex = '0061736d010000000105016000017f030201000503010001070501016600000a0b010900418080042802000b';
             const { instance } = await WebAssembly.instantiate(Buffer.from(hex, 'hex'));
             try { instance.exports.f() } catch (error) { return error.message }",
            "memory access out of bounds",
        ),
    ] {
        assert_eq!(rig.text(code).await, expected, "{code}");
    }
}

#[tokio::test]
async fn a_script_without_a_handler_is_a_program() {
    let Some(mut rig) = rig() else { return };
    rig.config.args = vec!["f".into(), "--flag".into()];
    rig.put(
        "let text = '';
        process.on('exit', () => console.log('end'));
        process.stdin.on('data', (chunk) => text += chunk).on('end', () => {
          console.log(text.toUpperCase(), process.argv.slice(2), require.main === module);
          process.exitCode = Number(text) || 0;
        });",
    );
    assert_eq!(rig.text("quiet").await, "QUIET [ '--flag' ] true\nend\n");
    assert_eq!(rig.call([set(&["3"])]).await.unwrap_err().exit_code(), Some(3));
}
