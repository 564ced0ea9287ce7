//! Sets as files and as standard streams.

use dandelion_dispatcher::{Code, Item, Join, Set};

use crate::support::{Program, Rig, all_rigs, first_output, printed};

/// Registers the tool as `f`, from the input `a` to `output`.
fn load(rig: &Rig, args: &[&str], output: &str) {
    load_build(rig, rig.tool(), args, output);
}

fn load_build(rig: &Rig, program: &Program, args: &[&str], output: &str) {
    let mut config = rig.config(args);
    (config.inputs, config.outputs) = (vec!["a".into()], vec![output.into()]);
    config.memory = 256 << 20;
    rig.put("f", program, config, &[]);
}

fn named(name: &str) -> Item {
    Item::new(name.to_owned()).with_name(name)
}

#[test]
fn the_index_gives_paths_keys_and_names() {
    let (long, wide) = ("n".repeat(300), format!("x{}", "\u{e9}".repeat(150)));
    let (long_path, wide_path) = (format!("{}~9", &long[..200]), format!("{}~10", &wide[..199]));
    let rows = [
        ("", "0", ""),
        ("x~3", "x~3", "x~3"),
        ("x", "x", "x"),
        ("x", "x~3~1", "x"),
        ("x", "x~4", "x"),
        ("0", "0~5", "0"),
        ("a/b\t\n\0", "a%2Fb%09%0A%00", "a%2Fb%09%0A%00"),
        ("..", "%2E%2E", "%2E%2E"),
        ("5% %41", "5% %2541", "5% %2541"),
        (&long, &long_path, &long),
        (&wide, &wide_path, &wide),
    ];
    let rows = || rows.iter().zip((0..=u32::MAX).rev());
    let items: Set = rows().map(|((name, ..), key)| named(name).with_key(key)).collect();
    let index = rows().map(|((_, path, name), key)| format!("/in/a/{path}\t{key}\t{name}\n"));
    let expected = index.collect::<String>() + "..";
    for rig in all_rigs() {
        load(&rig, &["cat=/in/a.index", "cat=/in/a/%2E%2E"], "stdout");
        assert_eq!(printed(&rig.call("f", items.clone()).unwrap()), expected);
    }
}

#[test]
fn names_and_bytes_survive_a_round_trip() {
    let mut random = fastrand::Rng::with_seed(2);
    let pieces = ["%", "2", "5", "F", "E", "0", "/", ".", "\0", "\n", "\u{e9}", "%2E", "%25", " "];
    let mut name = |_| (0..random.usize(1..6)).map(|_| pieces[random.usize(..14)]).collect();
    let names: std::collections::BTreeSet<String> = (0..2000).map(&mut name).collect();
    let mut items: Vec<_> = names.iter().map(|name| named(name)).collect();
    items.push(Item::new(Vec::from_iter(0..=255)).with_name("\u{ff}bytes"));
    items.push(Item::new("").with_name("\u{ff}empty"));
    for rig in all_rigs() {
        load(&rig, &["mirror"], "b");
        let mut copies = first_output(&rig.call("f", items.clone()).unwrap()).to_vec();
        copies.sort_by(|a, b| a.name().cmp(b.name()));
        assert_eq!(copies.len(), items.len());
        copies.iter().zip(&items).for_each(|(a, b)| {
            assert_eq!((a.name(), a.data()), (b.name(), b.data()));
        });
        assert!(first_output(&rig.call("f", Set::default()).unwrap()).is_empty());
    }
}

#[test]
fn outputs_come_by_key_and_in_natural_order() {
    let paths = ["b/2", "b/10", "b/a9", "b/a10", "b/d/2/x", "b/d/11", "b@7/1", "b@4294967295/0"];
    let mut orders: Vec<_> = paths.iter().rev().map(|path| format!("write=/out/{path}")).collect();
    orders.extend(["write=/out/b/gone", "remove=/out/b/gone", "write=/tmp/x"].map(String::from));
    let expected = paths.map(|path| {
        let (folder, name) = path.split_once('/').unwrap();
        let key = folder.strip_prefix("b@").map_or(0, |key| key.parse().unwrap());
        Item::new(format!("/out/{path}")).with_name(name).with_key(key)
    });
    for rig in all_rigs() {
        load(&rig, &orders.iter().map(String::as_str).collect::<Vec<_>>(), "b");
        assert_eq!(first_output(&rig.call("f", Set::default()).unwrap())[..], expected);
    }
}

#[test]
fn only_some_places_can_be_written() {
    let orders = "write=/tmp/a/b write=here write=/in/stdin/0 write=/in/new remove=/in/stdin/0 \
                  write=/out/file write=/out/other/x write=/out/stdout@4294967296/x stat=/etc/shadow";
    for rig in all_rigs() {
        let results = rig.load(rig.tool(), &["obey"]).text("f", orders).replace('\n', " ");
        assert_eq!(results, "ok ok EROFS EROFS EROFS EACCES ENOENT ENOENT ENOENT ");
        assert_eq!(rig.text("f", "stat=/tmp/a stat=here"), "ENOENT\nENOENT\n");
    }
}

#[test]
fn a_listing_ends_though_entries_arrive() {
    for rig in all_rigs() {
        for program in rig.tools() {
            rig.load(program, &["write=/tmp/a", "rename-all=/tmp", "stat=/tmp/ax"]);
            assert_eq!(rig.text("f", ""), "ok\nok\n");
        }
    }
}

#[test]
fn several_items_on_standard_input_need_a_join() {
    let (long, bytes) = ("x".repeat(1000), Vec::from_iter(0..=255));
    let items: Set = ["a\n", "b", ""].into_iter().map(Item::new).collect();
    for rig in all_rigs() {
        let error = rig.load(rig.tool(), &["cat=/dev/stdin"]).call("f", items.clone()).unwrap_err();
        assert!(error.detail().contains("`join`") && error.code() != Code::Internal, "{error:?}");
        assert_eq!(printed(&rig.call("f", Set::default()).unwrap()), "");
        let outcome = rig.call("f", Item::new(bytes.clone())).unwrap();
        assert_eq!(first_output(&outcome)[0].data(), &bytes);
        for (join, joined, end) in [(Join::Lines, "a\nb\n\n", "\n"), (Join::Bytes, "a\nb", "")] {
            let mut config = rig.config(&["cat=/dev/stdin"]);
            config.join = Some(join);
            rig.put("f", rig.tool(), config, &[]);
            assert_eq!(printed(&rig.call("f", items.clone()).unwrap()), joined);
            // It fills the reader's buffer exactly.
            assert_eq!(rig.text("f", &long), long.clone() + end);
        }
    }
}

/// With glibc, whose system calls do not each cost a signal.
#[test]
fn a_hundred_thousand_files_go_in_and_out() {
    for rig in all_rigs() {
        // An emulator would take a minute, and so would a debug build of Wasmtime.
        let count = if matches!(rig.backend, "cheri" | "wasm") { 10_000 } else { 100_000 };
        let items: Set = (0..count).map(|number| Item::new(number.to_string())).collect();
        load_build(&rig, rig.glibc_tool(), &["mirror"], "b");
        let outcome = rig.call("f", items.clone()).unwrap();
        let copies = first_output(&outcome);
        assert_eq!(copies.len(), items.len());
        let is_copy = |(a, b): (&Item, &Item)| a.data() == b.data() && a.name() == b.data();
        assert!(copies.iter().zip(items.iter()).all(is_copy));
    }
}

#[test]
fn what_is_printed_in_a_loop_inherits_name_and_key() {
    let item = |data, name, key| Item::new(data).with_name(name).with_key(key);
    for rig in all_rigs() {
        let flow = "input set xs\noutput set ys\nys = for each x in xs : f(x)";
        rig.load(rig.tool(), &["obey"]).dispatcher.put_composition("each", flow).unwrap();
        let xs = vec![item("say=1", "one", 5), item("write=/out/stdout@9/own", "two", 6)];
        let expected = [item("1", "one", 5), item("/out/stdout@9/own", "own", 9)];
        assert_eq!(first_output(&rig.call("each", xs).unwrap())[..], expected);
    }
}
