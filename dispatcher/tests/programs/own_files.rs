//! The read-only files that belong to a function.

use dandelion_dispatcher::{Builder, Code, Item};
use dandelion_test_support::{Requirement, skip};
use futures_util::future::join_all;

use crate::support::{BACKENDS, Rig, TOOLS, all_rigs, finish, printed, rigs, rigs_with};

#[test]
fn a_functions_files_can_be_read_and_not_changed() {
    let files = [("t/a.txt", &b"hello "[..]), ("empty", b"")];
    for rig in all_rigs() {
        rig.put("f", rig.tool(), rig.config(&["cat=t/a.txt", "obey"]), &files);
        let orders = "cat=/app/t/a.txt cat=empty write=t/a.txt remove=empty write=t/new";
        assert_eq!(rig.text("f", orders), "hello hello EROFS\nEROFS\nok\n");
    }
}

#[test]
fn a_functions_files_outlast_a_restart() {
    for backend in BACKENDS.iter() {
        let folder = tempfile::tempdir().unwrap();
        let start = || Rig::new(backend, true, |builder| builder.data_dir(folder.path()));
        let rig = start();
        rig.put("f", rig.tool(), rig.config(&["obey", "cat=a"]), &[("a", b"kept")]);
        assert_eq!(rig.text("f", ""), "kept");
        drop(rig);
        assert_eq!(start().text("f", ""), "kept");
    }
}

#[test]
fn an_added_implementation_has_them_too() {
    let Some(arm) = TOOLS.iter().find(|tool| tool.twin.is_some()) else {
        return skip(Requirement::Backend("cheri"), "an added implementation cannot run");
    };
    let folder = tempfile::tempdir().unwrap();
    let start = |backend| Rig::new(backend, true, |builder| builder.data_dir(folder.path()));
    let rig = start(BACKENDS[0]);
    rig.put("f", rig.tool(), rig.config(&["obey", "cat=a"]), &[("a", b"kept")]);
    rig.dispatcher.add_implementation("f", arm.binary.clone()).unwrap();
    drop(rig);
    assert_eq!(start("cheri").text("f", ""), "kept");

    let in_memory = Rig::new("auto", true, |builder| builder);
    in_memory.put("f", arm, in_memory.config(&["obey", "cat=a"]), &[("a", b"kept")]);
    in_memory.dispatcher.add_implementation("f", arm.twin.clone().unwrap()).unwrap();
    assert_eq!(in_memory.text("f", ""), "kept");
}

#[test]
fn many_functions_on_one_engine_keep_their_own() {
    let roomy = rigs_with(false, |builder| builder);
    for rig in roomy.chain(rigs_with(true, |builder: Builder| builder.code_budget(2 << 20))) {
        let names: Vec<_> = (0..36).map(|number| format!("f{number}")).collect();
        for name in &names {
            rig.put(name, rig.tool(), rig.config(&["obey"]), &[("name", name.as_bytes())]);
        }
        for _ in 0..2 {
            let calls = names.iter().map(|name| rig.start(name, Item::new("cat=name").into()));
            for (name, outcome) in names.iter().zip(finish(join_all(calls))) {
                assert_eq!(&printed(&outcome.unwrap()), name);
            }
        }
    }
}

#[test]
fn a_large_one_is_mapped_and_out_of_a_neighbours_reach() {
    let large = [&b"<"[..], &vec![0; 12 << 20], b">"].concat();
    for rig in rigs() {
        // A copy would not fit.
        let mut config = rig.config(&["obey"]);
        config.memory = 8 << 20;
        rig.put("owner", rig.tool(), config, &[("large", &large)]);
        rig.load(rig.tool(), &["obey"]).text("f", "");
        let mapped = rig.text("owner", "map=large");
        let address = mapped.strip_prefix("<> ").unwrap();
        assert_eq!(rig.text("owner", &format!("peek={address}")), "<");
        rig.error("f", &format!("peek={address}"), Code::FunctionFault);
        rig.error("owner", &format!("poke={address}"), Code::FunctionFault);
        // By now the owner has lost its protection key.
        for number in 0..if rig.backend == "mpk" && rig.snapshot { 15 } else { 0 } {
            let name = format!("other{number}");
            rig.put(&name, rig.tool(), rig.config(&["obey"]), &[]);
            rig.error(&name, &format!("peek={address}"), Code::FunctionFault);
        }
        assert!(rig.text("owner", "map=large").starts_with("<>"));
    }
}
