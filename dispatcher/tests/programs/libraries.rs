//! Dynamically linked programs, and the libraries that they load later.

use std::path::Path;
use std::sync::LazyLock;

use dandelion_dispatcher::{App, Code};
use dandelion_libc::bundle::{Bundler, Root};
use dandelion_test_support::{Requirement, has, shared_setup};

use crate::support::{BACKENDS, Program, Rig, build_for_all, preferred, rigs};

/// Where Debian's cross compiler has its libraries.
const CROSS_ROOT: &str = "/usr/aarch64-linux-gnu";

static PROGRAMS: LazyLock<Vec<Program>> =
    LazyLock::new(|| shared_setup(|| build("cc -pie", "plugins.c", "-lm")));
static PLUGINS: LazyLock<Vec<Program>> =
    LazyLock::new(|| shared_setup(|| build("cc -shared", "plugins.c", "-DPLUGIN=1")));

fn build(how: &str, source: &str, flags: &str) -> Vec<Program> {
    build_for_all(how, source, &format!("-O1 -fPIC -Wall -Wextra -Werror {flags}"))
}

/// Registers the one of `programs` that the rig can hold as `f`, with its libraries and one of `plugins`.
fn load(rig: &Rig, programs: &[Program], plugins: &[Program], early: &[&str]) {
    let (program, folder) = (rig.holding(programs).next().unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("program"), &program.binary).unwrap();
    let root = if program.twin.is_some() {
        Root::tree(Path::new(CROSS_ROOT)).unwrap()
    } else {
        Root::host()
    };
    let bundle = Bundler::new(&root.with_app(folder.path())).program("/app/program").unwrap();
    let mut app = App::default();
    app.add_function("f", bundle, rig.config(early));
    rig.holding(plugins)
        .take(1)
        .for_each(|plugin| app.add_file("f", "plugin.so", plugin.binary.clone()).unwrap());
    rig.dispatcher.put_app("app", app).unwrap();
}

#[test]
fn libraries_that_are_loaded_during_start_up_run_on_every_backend() {
    // Without a snapshot, nothing would scan its code.
    for rig in rigs().filter(|rig| rig.snapshot || rig.backend != "mpk") {
        load(&rig, &PROGRAMS, &PLUGINS, &["load"]);
        assert!((0..3).all(|_| rig.text("f", "use user") == rig.text("f", "use") + "function\n"));
        assert!(["41 3.476\n", "42 3.448\n"].contains(&&*rig.text("f", "use")));
    }
}

#[test]
fn a_dynamic_program_has_threads_and_may_be_linked_at_a_fixed_address() {
    for rig in rigs().filter(|rig| rig.snapshot && rig.backend != "mpk") {
        load(&rig, &build("cc -no-pie", "waits.c", "-lm"), &[], &["pool"]);
        assert_eq!(rig.text("f", "ask many ask"), "1\n2\n");
    }
}

#[test]
fn a_library_that_is_loaded_in_a_call_needs_mmu() {
    for rig in rigs().filter(|rig| rig.snapshot) {
        load(&rig, &PROGRAMS, &PLUGINS, &[]);
        if rig.backend == "mmu" {
            assert_eq!(rig.text("f", "load use"), rig.text("f", "load use"));
        } else {
            assert!(
                rig.error("f", "load use", Code::FunctionExit).detail().contains("writable code")
            );
        }
    }
}

/// A new linker restores registers with `xrstor` there.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_library_with_tls_descriptors_works() {
    let plugins = build("cc -shared", "plugins.c", "-DPLUGIN=3");
    let flags = "-O1 -fPIC -DPLUGIN=3 -mtls-dialect=gnu2";
    let with_descriptors = Vec::from_iter(crate::support::build("cc -shared", "plugins.c", flags));
    let [expected, found] = [&plugins, &with_descriptors].map(|plugins| {
        let rig = Rig::new("auto", true, |builder| builder);
        load(&rig, &PROGRAMS, plugins, &["load"]);
        rig.text("f", "use")
    });
    assert_eq!(found, expected);
}

#[test]
fn auto_moves_a_program_off_mpk_only_when_it_must() {
    if !has(Requirement::Backend("mpk"), preferred() == "mpk" && BACKENDS.contains(&"mmu")) {
        return;
    }
    let stray = build("cc -shared", "plugins.c", "-DPLUGIN=2");
    for (plugins, early, input, backend, note) in [
        (&*PLUGINS, &["load"][..], "use", "mpk", ""),
        (&*PLUGINS, &[], "load use", "mmu", "generates code"),
        (&stray, &["load"], "use", "mmu", "wrpkru"),
    ] {
        let rig = Rig::new("auto", true, |builder| builder);
        load(&rig, &PROGRAMS, plugins, early);
        assert_eq!(rig.text("f", input), rig.text("f", input));
        let info = rig.dispatcher.function("f").unwrap();
        assert!(
            info.backend == Some(backend)
                && info.note.as_deref().unwrap_or_default().contains(note),
            "{info:?}"
        );
    }
    let pinned = Rig::new("mpk", true, |builder| builder);
    load(&pinned, &PROGRAMS, &stray, &["load"]);
    assert!(
        pinned
            .call("f", dandelion_dispatcher::Item::new("use"))
            .unwrap_err()
            .detail()
            .contains("wrpkru")
    );
}
