//! Functions with binaries for several machines.

use dandelion_dispatcher::{App, Bytes, Code, Dispatcher, Error, Runtime};

use crate::persistence::Folder;
use crate::support::{BACKENDS, BINARIES, Rig, builder, config, has_backends, morello, run, set};

fn machines(dispatcher: &Dispatcher, name: &str) -> Vec<&'static str> {
    dispatcher.function(name).unwrap().implementations.iter().map(|each| each.machine).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, code: Code, words: &[&str]) {
    let error = result.unwrap_err();
    assert!(error.code() == code && words.iter().all(|it| error.detail().contains(it)), "{error}");
}

#[tokio::test]
async fn one_is_kept_for_each_machine_until_the_function_is_replaced() {
    let Some(arm) = morello() else { return };
    let folder = Folder::new();
    let dispatcher = folder.builder().build().unwrap();
    let add = |binary: &Bytes| dispatcher.add_implementation("f", binary.clone());
    assert_refused(add(&arm.mark_b), Code::NotFound, &["without `add`"]);
    dispatcher.put_app("shop", crate::registry::app(&["f"], &[])).unwrap();
    for binary in [&arm.mark_a, &arm.mark_b, &BINARIES.obey] {
        add(binary).unwrap();
    }
    assert_refused(add(&"text".into()), Code::InvalidFunction, &["`f`"]);
    let info = dispatcher.function("f").unwrap();
    let listed = info.implementations.iter().map(|each| (each.blake3.clone(), each.size));
    let expected = [&BINARIES.obey, &arm.mark_b].map(|it| (blake3::hash(it).to_string(), it.len()));
    assert!(listed.eq(expected));
    assert_eq!(
        (info.app.as_deref(), info.backend, &info.note),
        (Some("shop"), Some(BACKENDS[0]), &None)
    );
    assert_eq!(run(&dispatcher, "f", set([1])).await, Ok(set([1])));
    drop(dispatcher);

    let dispatcher = folder.builder().build().unwrap();
    assert_eq!(dispatcher.function("f"), Ok(info));
    assert!(folder.file(&arm.mark_b).exists());
    dispatcher.put_function("f", BINARIES.mark_a.clone(), config()).unwrap();
    assert_eq!(machines(&dispatcher, "f"), ["x86_64"]);
    dispatcher.roll_back("shop", None).unwrap();
    assert_eq!(machines(&dispatcher, "f"), ["x86_64", "aarch64"]);
    dispatcher.delete_app("shop").unwrap();
    assert_eq!(folder.files(), 0);
}

#[test]
fn an_app_registers_every_implementation() {
    let Some(arm) = morello() else { return };
    let dispatcher = builder().build().unwrap();
    let put = |owner, other: &Bytes, runtime| {
        let (mut app, mut config) = (App::default(), config());
        config.runtime = runtime;
        app.add_function("f", arm.mark_a.clone(), config);
        app.add_implementation(owner, other.clone());
        dispatcher.put_app("shop", app)
    };
    let (x86, python) = (&BINARIES.mark_b, Some(Runtime::Python));
    assert_refused(put("g", x86, None), Code::InvalidRequest, &["`g`"]);
    assert_refused(put("f", &arm.mark_b, None), Code::InvalidFunction, &["two", "AArch64"]);
    assert_refused(put("f", &"text".into(), None), Code::InvalidFunction, &["`f`"]);
    assert_refused(put("f", x86, python), Code::InvalidFunction, &["script"]);
    put("f", x86, None).unwrap();
    assert_eq!(machines(&dispatcher, "f"), ["aarch64", "x86_64"]);
    assert_eq!(dispatcher.function("f").unwrap().blake3, blake3::hash(x86).to_string());
}

#[test]
fn a_binary_that_nothing_here_runs_is_refused_with_the_remedy() {
    let Some(arm) = morello() else { return };
    let put = |of_worker, of_function: &str, binary: &Bytes| {
        let mut config = config();
        config.backend = Some(of_function.into());
        builder().backend(of_worker).build().unwrap().put_function("f", binary.clone(), config)
    };
    let code = Code::InvalidFunction;
    assert_refused(put(BACKENDS[0], "auto", &arm.obey), code, &["AArch64", "`--backend auto`"]);
    assert_refused(put("auto", BACKENDS[0], &arm.obey), code, &["AArch64", "its `backend`"]);
    let cheri = dandelion_dispatcher::backends().into_iter().find(|each| each.name == "cheri");
    if let Some(problem) = cheri.unwrap().problem {
        assert_refused(put("auto", "auto", &arm.obey), code, &[&problem]);
        assert_refused(put("auto", "cheri", &arm.obey), code, &[&problem]);
    } else {
        let words = ["x86-64", "`dandelion cc --target aarch64`", "`add=true`"];
        assert_refused(put("auto", "cheri", &BINARIES.obey), code, &words);
        assert_refused(put("cheri", "auto", &BINARIES.obey), code, &words);
    }
}

#[tokio::test]
async fn hardware_is_preferred_and_each_start_chooses_again() {
    if !has_backends(&["cheri"]) {
        return;
    }
    let (arm, folder) = (morello().unwrap(), Folder::new());
    let dispatcher = folder.builder().build().unwrap();
    dispatcher.put_function("f", arm.mark_b.clone(), config()).unwrap();
    assert!(dispatcher.function("f").unwrap().note.unwrap().contains("emulated"));
    assert_eq!(run(&dispatcher, "f", set([""])).await, Ok(set(["b"])));
    dispatcher.add_implementation("f", BINARIES.mark_a.clone()).unwrap();
    assert_eq!(run(&dispatcher, "f", set([""])).await, Ok(set(["a"])));
    drop(dispatcher);

    for (backend, mark) in [("auto", "a"), ("cheri", "b"), (BACKENDS[0], "a")] {
        let dispatcher = folder.builder().backend(backend).build().unwrap();
        assert_eq!(run(&dispatcher, "f", set([""])).await, Ok(set([mark])));
    }
}

#[tokio::test]
async fn a_composition_mixes_machines() {
    if !has_backends(&["cheri"]) {
        return;
    }
    let rig = Rig::new(builder());
    rig.function("a", &BINARIES.mark_a);
    rig.function("b", &morello().unwrap().mark_b);
    rig.flow("main", "y = for each i in x : a(b(b(a(i))))");
    for _ in 0..20 {
        let outcome = rig.dispatcher.invoke("main", [("x", set(0..9))]).await.unwrap();
        assert_eq!(outcome.output("y"), Some(&set((0..9).map(|n| format!("{n}abba")))));
        assert_eq!(outcome.backends(), [BACKENDS[0], "cheri"]);
    }
}
