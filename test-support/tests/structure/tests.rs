//! The checker itself, on small crates.

use std::fs;
use std::path::Path;

use crate::cycles;
use crate::references::Crate;

fn read(files: &[(&str, &str)]) -> Crate {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    Crate::read(folder.path(), Path::new("lib.rs"))
}

/// The members of each cycle.
fn cycles_in(files: &[(&str, &str)]) -> Vec<String> {
    let members = |cycle: cycles::Cycle<'_>| Vec::from_iter(cycle.0.into_keys()).join(" ");
    cycles::find(&read(files)).into_iter().map(members).collect()
}

/// Whether `a`, with this text, uses `b`, which uses it.
fn closes_cycle(root: &str, a: &str) -> bool {
    let root = format!("mod a; mod b; {root}");
    let b = "use crate::a::A; pub struct B; pub fn f() {}";
    !cycles_in(&[("lib.rs", &root), ("a.rs", a), ("b.rs", b)]).is_empty()
}

#[test]
fn every_way_to_name_a_module_is_followed() {
    for a in [
        "use crate::b;",
        "use crate::{b::{self}, c};",
        "use super::b::B as Other;",
        "use crate::b::*;",
        "use super::*;",
        "mod inner { use super::super::b::B; }",
        "fn f(_: Vec<crate::b::B>) {}",
        "fn f() { super::b::f() }",
        "fn f() { use crate::b::f; }",
        "fn f() { assert!(matches!(x, crate::b::B)); }",
        "macro_rules! m { () => { $crate::b::f() } }",
        r#"struct A(#[serde(with = "crate::b")] u8);"#,
        "#[cfg(not(test))] use crate::b;",
        "#[cfg(any(test, unix))] use crate::b;",
        "fn f() { #[cfg(test)] g(); crate::b::f(); }",
    ] {
        assert!(closes_cycle("", a), "{a}");
    }
}

#[test]
fn names_are_followed_through_the_root() {
    for (root, a) in [
        ("pub use b::B;", "use crate::B;"),
        ("use self::b::{B as C};", "fn f() { super::C::new(); }"),
        ("pub use crate::b::*;", "use crate::B;"),
        ("use b::B; type C = B; struct D(C);", "use crate::D;"),
        ("struct D; impl D { fn f() { b::f() } }", "use crate::D;"),
    ] {
        assert!(closes_cycle(root, a), "{root} {a}");
    }
}

#[test]
fn tests_comments_and_other_names_close_no_cycle() {
    for (root, a) in [
        ("", "#[cfg(test)] mod tests { use crate::b; }"),
        ("", "#[cfg(test)] mod file_that_is_not_read;"),
        ("", "#![cfg(test)] use crate::b;"),
        ("", "#[cfg(all(unix, test))] use crate::b;"),
        ("", "impl A { #[cfg(test)] fn f() { crate::b::f() } }"),
        ("", "struct A { #[cfg(test)] b: crate::b::B }"),
        ("", "fn f() { #[cfg(test)] crate::b::f(); }"),
        ("", "/// See [`crate::b`].\nstruct A;"),
        ("", "mod b {} mod inner { use super::b; } use b::B; use other::b::C;"),
        ("pub use b::B; pub use other::C;", "use crate::C;"),
        ("pub use b::*; const C: u8 = 0;", "use crate::C;"),
        ("fn main() { b::f() }", r#"global_asm!("call {}", sym crate::main);"#),
        ("fn f(b: u8) -> u8 { b }", "use crate::f;"),
        ("struct D; #[cfg(test)] impl D { fn f() { b::f() } }", "use crate::D;"),
    ] {
        assert!(!closes_cycle(root, a), "{root} {a}");
    }
}

#[test]
fn separate_cycles_are_told_apart_from_what_only_uses_them() {
    let edges = ["ab", "bc", "ca", "cd", "de", "ed", "fa", "gg"];
    let module = |name| {
        let uses = edges.iter().filter_map(|edge| edge.strip_prefix(name));
        format!(
            "mod {name} {{ {} }}",
            uses.map(|it| format!("use crate::{it};")).collect::<String>()
        )
    };
    assert_eq!(
        cycles_in(&[("lib.rs", &String::from_iter(('a'..='g').map(module)))]),
        ["a b c", "d e"]
    );
}

#[test]
fn a_cycle_is_shown_with_its_files_and_lines() {
    let source = read(&[
        ("lib.rs", r#"mod a; #[cfg_attr(unix, path = "other/b.rs")] mod b;"#),
        ("a.rs", "mod deep;"),
        ("a/deep/mod.rs", "mod deeper;"),
        ("a/deep/deeper.rs", "\nuse crate::b::B;"),
        ("other/b.rs", "mod inner;"),
        ("other/inner.rs", "use crate::a::A;"),
    ]);
    assert_eq!(
        cycles::find(&source)[0].to_string(),
        "these modules form a cycle: a, b\n    a -> b at a/deep/deeper.rs:2\n    b -> a at other/inner.rs:1\n"
    );
}

#[test]
fn hidden_items_are_found() {
    let root = "#[doc(hidden)] pub mod a {}
        impl A { #[cfg_attr(unix, doc(hidden))] pub fn f() {} }
        #[doc(hidden)] pub use a::B;
        /// Not `#[doc(hidden)]`.
        #[doc(inline)] pub use a::C;";
    let places = read(&[("lib.rs", root)]).hidden.into_iter().map(|place| place.to_string());
    assert_eq!(Vec::from_iter(places), ["lib.rs:1", "lib.rs:2", "lib.rs:3"]);
}
