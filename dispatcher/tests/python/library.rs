//! What a script can import.

use dandelion_dispatcher::Item;

use crate::support::rigs;

#[tokio::test]
async fn the_standard_library_works() {
    for rig in rigs() {
        rig.put(include_str!("library.py"));
        assert_eq!(rig.text(&[]).await, "all work");
    }
}

#[tokio::test]
async fn a_call_may_load_an_extension_module() {
    let Some(mut rig) = rigs().into_iter().next() else { return };
    rig.config.backend = None;
    rig.put(
        "from email.header import decode_header, make_header
def handler(subject: str): return str(make_header(decode_header(subject)))",
    );
    assert_eq!(rig.text(&[&["=?gb2312?B?xOO6ww==?="]]).await, "你好");
}

#[tokio::test]
async fn the_library_s_bytecode_is_used() {
    let script = "import sys
def handler():
    compiled = []
    sys.addaudithook(lambda event, details: event == 'compile' and compiled.append(details[1]))
    __import__('colorsys')
    return str(compiled)";
    for rig in rigs() {
        rig.put(script);
        assert_eq!(rig.text(&[]).await, "[]");
    }
}

#[tokio::test]
async fn an_app_brings_modules_packages_and_files() {
    let files = [
        ("near.py", "WORD = 'a'"),
        ("site-packages/f/__init__.py", "WORD = 'b'"),
        ("page.txt", "c"),
    ];
    let script = "import f, near, pathlib
def handler(): return near.WORD + f.WORD + (pathlib.Path(__file__).parent / 'page.txt').read_text()";
    for rig in rigs() {
        rig.try_put(script, &files).unwrap();
        assert_eq!(rig.text(&[]).await, "abc");
    }
}

#[tokio::test]
async fn a_function_does_not_hide_the_module_of_its_name() {
    for rig in rigs() {
        let script = "import html\ndef handler(text: str): return html.escape(text)";
        rig.dispatcher.put_function("html", script, rig.config).unwrap();
        let outcome = rig.dispatcher.invoke("html", [("text", Item::new("<").into())]).await;
        assert_eq!(&outcome.unwrap().output("stdout").unwrap()[0].data()[..], b"&lt;");
    }
}
