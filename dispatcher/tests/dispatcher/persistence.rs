//! The data folder: what survives, what is removed, and what happens when it is damaged.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use dandelion_dispatcher::{Builder, Bytes, Code, Dispatcher};
use dandelion_store::Store;
use tempfile::TempDir;

use crate::registry::app;
use crate::support::{
    BACKENDS, BINARIES, Rig, binaries_for, builder, config, flow, has_backends, run, set,
};

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn builder(&self) -> Builder {
        builder().data_dir(self.0.path())
    }

    pub fn file(&self, binary: &Bytes) -> PathBuf {
        self.0.path().join("code").join(blake3::hash(binary).to_string())
    }

    pub fn files(&self) -> usize {
        fs::read_dir(self.0.path().join("code")).unwrap().count()
    }
}

#[tokio::test]
async fn registrations_survive_reopening() {
    let folder = Folder::new();
    let state = |of: &Dispatcher| (of.functions(), of.compositions(), of.apps());
    let rig = Rig::new(folder.builder());
    let parts = app(&["f"], &[("a", "y = z(x)"), ("z", "y = f(note(x))")]);
    rig.dispatcher.put_app("shop", parts).unwrap();
    rig.function("gone", &BINARIES.mark_b);
    rig.dispatcher.delete_function("gone").unwrap();
    assert!(folder.builder().build().is_err(), "the folder is in use");
    let before = state(&rig.dispatcher);
    drop(rig);

    // Without its I/O function a composition cannot run, but is not lost.
    let bare = folder.builder().build().unwrap();
    assert!(run(&bare, "a", set([""])).await.unwrap_err().detail().contains("note"));
    drop(bare);
    let rig = Rig::new(folder.builder());
    assert_eq!(state(&rig.dispatcher), before);
    assert_eq!(rig.run("a", set([""])).await, Ok(set(["a"])));
}

#[test]
fn a_text_that_is_accepted_can_be_read_back() {
    let folder = Folder::new();
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let body = flow("y = x");
    for text in [
        utf16(format!("\u{feff}{body}")),
        utf16(format!("\u{feff}#\0\n{body}")),
        // Under the size limit as it comes, and over it as UTF-8.
        utf16(format!("\u{feff}{body} # {}", "語".repeat(1_500_000))),
        format!("\u{feff}#\0\r\n{body}").into(),
    ] {
        let dispatcher = folder.builder().build().unwrap();
        dispatcher.put_composition("main", text).ok();
        let before = dispatcher.composition("main").unwrap();
        drop(dispatcher);
        assert!(folder.builder().build().unwrap().composition("main") == Ok(before));
    }
}

#[tokio::test]
async fn reopening_with_another_backend_moves_what_can_move() {
    if !has_backends(&["mpk", "mmu"]) {
        return;
    }
    let folder = Folder::new();
    let rig = Rig::new(folder.builder().backend("mmu"));
    rig.function("fixed", &BINARIES.fixed);
    rig.flow("main", "y = fixed(x)");
    drop(rig);

    let dispatcher = folder.builder().backend("mpk").build().unwrap();
    assert_eq!(dispatcher.invoke("obey", [("x", set([1]))]).await.unwrap().backends(), ["mpk"]);
    assert_eq!(dispatcher.function("fixed").unwrap().backend, None);
    for name in ["fixed", "main"] {
        assert_eq!(
            run(&dispatcher, name, set([1])).await.unwrap_err().code(),
            Code::InvalidFunction
        );
    }
    drop(dispatcher);
    run(&folder.builder().build().unwrap(), "main", set([1])).await.unwrap();
}

#[tokio::test]
async fn damaged_or_missing_code_fails_its_own_calls_until_it_is_registered_again() {
    let damages: [fn(PathBuf); 2] =
        [|file| fs::write(file, &BINARIES.mark_b).unwrap(), |file| fs::remove_file(file).unwrap()];
    // A module's own file is not read while its compiled code is there.
    let native = BACKENDS.iter().filter(|&&backend| backend != "wasm");
    for (backend, damage) in native.flat_map(|backend| damages.map(|it| (backend, it))) {
        let folder = Folder::new();
        let mark = &binaries_for(backend).mark_a;
        Rig::new(folder.builder()).function("mark", mark);
        damage(folder.file(mark));
        let rig = Rig::new(folder.builder().backend(backend));
        let error = rig.run("mark", set([""])).await.unwrap_err();
        assert!(error.code() == Code::Internal && error.detail().contains("register"), "{error}");
        rig.assert_works().await;
        rig.function("mark", mark);
        assert_eq!(rig.run("mark", set([""])).await, Ok(set(["a"])));
    }
}

#[test]
fn files_that_nothing_refers_to_are_removed() {
    let folder = Folder::new();
    drop(Rig::new(folder.builder()));
    fs::write(folder.0.path().join("code/.tmp-left-by-a-crash"), "x").unwrap();
    let rig = Rig::new(folder.builder());
    assert_eq!(folder.files(), 1);

    rig.function("twin", &BINARIES.obey);
    rig.function("obey", &BINARIES.mark_b);
    assert_eq!(folder.files(), 2);
    rig.dispatcher.delete_function("twin").unwrap();
    assert!(!folder.file(&BINARIES.obey).exists());
    rig.dispatcher.put_app("refused", app(&["f"], &[("main", "y = nothing(x)")])).unwrap_err();
    assert_eq!(folder.files(), 1);
}

#[tokio::test]
async fn code_is_evicted_under_its_budget_and_loaded_again() {
    for backend in BACKENDS.iter() {
        let folder = Folder::new();
        let rig = Rig::new(folder.builder().backend(backend).engines(1).code_budget(1));
        let names: Vec<_> = (0..12).map(|n| format!("f{n}")).collect();
        let binaries = [&rig.binaries.mark_a, &rig.binaries.mark_b].into_iter().cycle();
        names.iter().zip(binaries).for_each(|(name, binary)| rig.function(name, binary));
        let calls = names.iter().fold("i".into(), |inner: String, name| format!("{name}({inner})"));
        rig.flow("main", &format!("y = for each i in x : {calls}"));
        for _ in 0..4 {
            assert_eq!(rig.run("main", set([""; 3])).await, Ok(set(["abababababab"; 3])));
        }
        // Only a function that is no longer loaded misses its file.
        fs::remove_file(folder.file(&rig.binaries.mark_a)).unwrap();
        let _ = fs::remove_dir_all(folder.0.path().join("compiled"));
        rig.assert_works().await;
        assert_eq!(rig.run("f0", set([""])).await.unwrap_err().code(), Code::Internal);
    }
}

/// Data folders of this format exist, so these texts must never be edited to suit the code.
#[tokio::test]
async fn records_of_format_1_are_read_and_gain_only_a_deployment_when_written() {
    const FUNCTION: &str = concat!(
        r#"{"function":{"app":"shop","blake3":"HASH","size":SIZE,"facts":{"unshareable":null},"#,
        r#""inputs":["x"],"outputs":["y"],"memory":16777216,"timeout":{"secs":90,"nanos":500000000},"#,
        r#""backend":"auto","ok_exit":[0,1],"content_type":"text/plain"}}"#,
    );
    const COMPOSITION: &str =
        r#"{"composition":{"app":null,"text":"input set x\noutput set y\ny = mark(x)"}}"#;
    let (folder, binary) = (Folder::new(), &BINARIES.mark_a);
    let hash = blake3::hash(binary);
    let function =
        FUNCTION.replace("HASH", &hash.to_hex()).replace("SIZE", &binary.len().to_string());
    let records = [("main", COMPOSITION), ("mark", &function)];
    let open = || Store::open(folder.0.path()).unwrap();
    open().records.commit(&records.map(|(name, text)| (name, Some(text.into())))).unwrap();
    fs::write(folder.file(binary), binary).unwrap();

    let dispatcher = folder.builder().build().unwrap();
    let mut config = config();
    (config.timeout, config.ok_exit) = (Duration::from_millis(90_500), vec![0, 1]);
    (config.backend, config.content_type) = (Some("auto".into()), Some("text/plain".into()));
    assert_eq!(dispatcher.function("mark").unwrap().config, config);
    assert_eq!(dispatcher.target("main").unwrap().content_type("y"), Some("text/plain"));
    assert_eq!(run(&dispatcher, "main", set([""])).await, Ok(set(["a"])));

    dispatcher.put_function("mark", binary.clone(), config).unwrap();
    dispatcher.put_composition("main", flow("y = mark(x)")).unwrap();
    drop(dispatcher);
    let parse = |text: &[u8]| serde_json::from_slice::<serde_json::Value>(text).unwrap();
    let mut written: Vec<_> = open().records.all().unwrap().iter().map(|it| parse(&it.1)).collect();
    assert!(written[1]["function"].as_object_mut().unwrap().remove("deployment").is_some());
    // The app's versions follow.
    assert_eq!(written[..2], records.map(|(_, text)| parse(text.as_bytes())));

    open().records.commit(&[("mark", Some("{".into()))]).unwrap();
    assert!(folder.builder().build().err().unwrap().detail().contains("`mark`"));
    assert!(folder.file(binary).exists());
}
