//! Names: what may be registered, replaced and removed.

use dandelion_dispatcher::{App, Code, Error, FunctionConfig, Registered};

use crate::support::{BINARIES, Rig, builder, config, flow, has_backends, set};

fn code<T>(result: Result<T, Error>) -> Option<Code> {
    result.err().map(|error| error.code())
}

pub fn app(functions: &[&str], compositions: &[(&str, &str)]) -> App {
    let mut app = App::default();
    functions.iter().for_each(|name| app.add_function(name, BINARIES.mark_a.clone(), config()));
    compositions.iter().for_each(|(name, statements)| app.add_composition(name, flow(statements)));
    app
}

#[test]
fn what_is_called_cannot_be_removed_or_reshaped() {
    let rig = Rig::new(builder());
    let dispatcher = &rig.dispatcher;
    rig.flow("inner", "y = for each i in obey(x) : inner(i)");
    rig.flow("outer", "y = inner(x)");
    let put = |config| dispatcher.put_function("obey", BINARIES.mark_a.clone(), config);
    assert_eq!(put(config()), Ok(Registered::Replaced));
    assert_eq!(code(put(FunctionConfig::default())), Some(Code::Conflict));
    let reshaped = flow("input set more \n y = x");
    assert_eq!(code(dispatcher.put_composition("inner", reshaped)), Some(Code::Conflict));
    assert_eq!(code(dispatcher.delete_function("obey")), Some(Code::Conflict));
    assert!(dispatcher.delete_composition("inner").unwrap_err().detail().contains("`outer`"));

    dispatcher.delete_composition("outer").unwrap();
    dispatcher.delete_composition("inner").unwrap();
    dispatcher.delete_function("obey").unwrap();
    assert_eq!(code(dispatcher.target("obey")), Some(Code::NotFound));
}

#[tokio::test]
async fn mistakes_are_refused_with_their_codes() {
    let rig = Rig::new(builder());
    let dispatcher = &rig.dispatcher;
    rig.flow("main", "y = x");
    let put = |name, config| code(dispatcher.put_function(name, BINARIES.obey.clone(), config));
    for name in ["", "a/b", "1st", "system_Mine"] {
        assert_eq!(put(name, config()), Some(Code::InvalidRequest), "{name}");
    }
    for name in ["main", "note"] {
        assert_eq!(put(name, config()), Some(Code::Conflict), "{name}");
    }
    let spoilers: [fn(&mut FunctionConfig); 6] = [
        |config| config.inputs.push("x".into()),
        |config| config.memory = 1,
        |config| config.timeout *= 2,
        |config| config.ok_exit.clear(),
        |config| config.backend = Some("abacus".into()),
        |config| config.content_type = Some("a/b\r\n".into()),
    ];
    for spoil in spoilers {
        let mut config = config();
        spoil(&mut config);
        assert_eq!(put("new", config), Some(Code::InvalidFunction));
    }
    assert_eq!(code(dispatcher.put_function("new", "text", config())), Some(Code::InvalidFunction));
    let error = dispatcher.put_composition("new", flow("y = obay(x)")).unwrap_err();
    assert_eq!((error.code(), error.line()), (Code::InvalidComposition, Some(3)));
    assert_eq!(code(dispatcher.delete_function("main")), Some(Code::NotFound));
    assert_eq!(code(dispatcher.delete_function("note")), Some(Code::NotFound));
    assert_eq!(
        code(dispatcher.invoke("main", [("z", set([1]))]).await),
        Some(Code::InvalidRequest)
    );
    assert_eq!((dispatcher.functions().len(), dispatcher.compositions().len()), (1, 1));
}

#[tokio::test]
async fn an_app_changes_whole_or_not_at_all() {
    let rig = Rig::new(builder());
    let dispatcher = &rig.dispatcher;
    let first = app(&["f", "spare"], &[("main", "y = later(x)"), ("later", "y = f(x)")]);
    assert_eq!(dispatcher.put_app("shop", first), Ok(Registered::Created));
    rig.flow("outside", "y = main(x)");
    let state = || (dispatcher.functions(), dispatcher.compositions(), dispatcher.apps());
    let before = state();
    for (name, parts, expected) in [
        ("shop", app(&["g"], &[("main", "y = f(x)")]), Code::InvalidComposition),
        ("shop", app(&["g"], &[]), Code::Conflict),
        ("shop", app(&["main"], &[("main", "y = x")]), Code::InvalidRequest),
        ("shop", app(&[], &[]), Code::InvalidRequest),
        ("rival", app(&["g", "spare"], &[]), Code::Conflict),
    ] {
        assert_eq!(code(dispatcher.put_app(name, parts)), Some(expected));
        assert_eq!(state(), before);
    }
    assert_eq!(code(dispatcher.delete_app("shop")), Some(Code::Conflict));

    let second = app(&["g"], &[("main", "y = g(g(x))")]);
    assert_eq!(dispatcher.put_app("shop", second), Ok(Registered::Replaced));
    assert_eq!(code(dispatcher.function("spare")), Some(Code::NotFound));
    rig.function("g", &BINARIES.mark_b);
    assert_eq!(dispatcher.app("shop").unwrap().functions, ["g"]);
    assert_eq!(rig.run("outside", set([""])).await, Ok(set(["bb"])));

    dispatcher.delete_composition("outside").unwrap();
    dispatcher.delete_app("shop").unwrap();
    assert_eq!((dispatcher.apps(), dispatcher.compositions()), (vec![], vec![]));
}

#[test]
fn a_function_gets_the_fastest_backend_that_can_hold_it_unless_it_names_one() {
    if !has_backends(&["mpk", "mmu"]) {
        return;
    }
    let rig = Rig::new(builder());
    rig.function("fixed", &BINARIES.fixed);
    let backend = |name| rig.dispatcher.function(name).unwrap().backend;
    assert_eq!((backend("obey"), backend("fixed")), (Some("mpk"), Some("mmu")));
    let mut config = config();
    config.backend = Some("mpk".into());
    let result = rig.dispatcher.put_function("fixed", BINARIES.fixed.clone(), config);
    assert_eq!(code(result), Some(Code::InvalidFunction));
}
