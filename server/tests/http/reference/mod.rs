//! The reference implementation's routes, with functions that follow its conventions.

mod calls;
mod fetching;
mod malformed;
mod prebuilt;
mod preload;
mod registering;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, Document, bson, doc};

use crate::client::Reply;
use crate::harness::Worker;

static MATMUL: LazyLock<Vec<u8>> = LazyLock::new(|| build("matmul.c"));
static PROBE: LazyLock<Vec<u8>> = LazyLock::new(|| build("probe.c"));

/// Builds with the plain C compiler, so that nothing of our runtime is linked in.
fn build(source: &str) -> Vec<u8> {
    let flags = "-O2 -Wall -Werror -ffreestanding -fno-stack-protector -nostdlib -static -no-pie \
                 -Wl,-Ttext-segment=0x10000";
    let folder = tempfile::tempdir().unwrap();
    let binary = folder.path().join("function");
    let mut command = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/http/functions"));
    let output = command.args(flags.split(' ')).args([source, "-o"]).arg(&binary).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::read(binary).unwrap()
}

fn binary(bytes: impl AsRef<[u8]>) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes: bytes.as_ref().into() }
}

fn numbers(bytes: impl AsRef<[u8]>) -> Vec<i32> {
    bytes.as_ref().iter().map(|&byte| byte.into()).collect()
}

fn matrix(values: &[i64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn item(name: &str, key: i64, data: impl AsRef<[u8]>) -> Document {
    doc! {"identifier": name, "key": key, "data": binary(data)}
}

fn set(identifier: &str, items: impl Into<Vec<Document>>) -> Document {
    doc! {"identifier": identifier, "items": items.into()}
}

/// A set of one unnamed item with key 0.
fn one(identifier: &str, data: impl AsRef<[u8]>) -> Document {
    set(identifier, [item("", 0, data)])
}

fn call(name: &str, sets: impl Into<Vec<Document>>) -> Document {
    doc! {"name": name, "sets": sets.into()}
}

fn inline(text: &str, sets: impl Into<Vec<Document>>) -> Document {
    doc! {"sets": sets.into(), "composition": text}
}

fn function(name: &str, code: &[u8], inputs: &[&str], outputs: &[&str]) -> Document {
    let inputs: Vec<_> = inputs.iter().map(|&input| bson!([input, null])).collect();
    doc! {
        "name": name, "context_size": 0x802_0000, "engine_type": "Process", "binary": binary(code),
        "input_sets": inputs, "output_sets": outputs,
    }
}

/// `probe`, from `a, b` to `x, y`.
fn probe() -> Document {
    function("probe", &PROBE, &["a", "b"], &["x", "y"])
}

const DECLARE_PROBE: &str = "function probe(a, b) => (x, y);";

fn with(mut document: Document, field: &str, value: impl Into<Bson>) -> Document {
    document.insert(field, value);
    document
}

fn without(mut document: Document, field: &str) -> Document {
    document.remove(field).unwrap();
    document
}

impl Worker {
    async fn post(&self, path: &str, body: Document) -> Reply {
        self.ask(&format!("POST {path}"), body.to_vec().unwrap()).await
    }

    async fn hot(&self, request: Document) -> Reply {
        self.post("/hot/compute", request).await
    }

    async fn register(&self, function: Document) -> Reply {
        self.post("/register/function", function).await
    }

    async fn compose(&self, text: &str) -> Reply {
        self.post("/register/composition", doc! {"composition": text}).await
    }

    async fn having_probe(self) -> Self {
        self.register(probe()).await.registered();
        self
    }
}

impl Reply {
    #[track_caller]
    fn registered(&self) {
        assert_eq!(self.bytes(200), b"Function registered");
    }

    /// Compares the encoded bytes, and so the types and the order of the fields too.
    #[track_caller]
    fn has_sets(&self, sets: impl Into<Vec<Document>>) {
        let expected = doc! {"sets": sets.into()};
        assert_eq!(Document::from_reader(self.bytes(200)).unwrap(), expected);
        assert_eq!(self.body, expected.to_vec().unwrap());
    }
}
