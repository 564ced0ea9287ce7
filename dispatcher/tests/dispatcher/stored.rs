//! What a tenant's registrations take, and the quota on that.

use std::fs;

use dandelion_dispatcher::{App, Code, Dispatcher, TenantConfig};

use crate::support::{BINARIES, builder, config, flow};

fn tenant(parent: &Dispatcher, stored: usize) -> Dispatcher {
    let mut config = TenantConfig::new("t");
    config.stored = Some(stored);
    parent.tenant(config).unwrap()
}

#[test]
fn a_change_over_the_quota_is_refused_whole_and_shrinking_always_works() {
    let folder = tempfile::tempdir().unwrap();
    let files = || fs::read_dir(folder.path().join("tenants/t/code")).unwrap().count();
    let parent = builder().data_dir(folder.path()).build().unwrap();
    let (a, b) = (&BINARIES.mark_a, &BINARIES.mark_b);
    let own = tenant(&parent, a.len().max(b.len()) + 2000);
    // A file counts once, and a replaced one no more.
    for (name, binary) in [("f", b), ("f", a), ("g", a)] {
        own.put_function(name, binary.clone(), config()).unwrap();
    }
    let stored = own.usage().stored;
    assert!(stored > a.len());

    let mut app = App::default();
    app.add_function("fits", a.clone(), config());
    app.add_function("too_much", b.clone(), config());
    let long = flow(&format!("#{}\ny = f(x)", "x".repeat(2000)));
    for result in [own.put_app("app", app), own.put_composition("long", long)] {
        assert_eq!(result.unwrap_err().code(), Code::LimitExceeded);
    }
    assert_eq!((own.functions().len(), own.usage().stored, files()), (2, stored, 1));

    drop(own);
    let own = tenant(&parent, 1);
    assert_eq!(own.usage().stored, stored);
    assert_eq!(own.put_function("h", a.clone(), config()).unwrap_err().code(), Code::LimitExceeded);
    // Each deployment has a new seed.
    (0..10).for_each(|_| _ = own.put_function("f", a.clone(), config()).unwrap());
    own.delete_function("f").and_then(|()| own.delete_function("g")).unwrap();
    assert_eq!((own.usage().stored, files(), parent.usage().stored), (0, 0, 0));
}
