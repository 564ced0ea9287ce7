//! Makes each kind of call that the Rust SDK has.

use std::time::Duration;

use dandelion::{Item, Queue, Result, call, input, objects, start, state, wait_for_signal};

fn main() -> Result<()> {
    let url = input("url").text()?;
    if url == "signals" {
        let first = wait_for_signal("go", None)?.unwrap();
        assert!(wait_for_signal("go", Some(Duration::from_secs(60)))?.is_none());
        print!("{}, then none", first.text()?);
        return Ok(());
    }

    let items = vec![Item::from(b"a\0b").with_name("one").with_key(7), Item::default()];
    let swapped = call("swap", (items, input("url")))?;
    assert_eq!(swapped.text()?, url);
    let [first, second] = swapped.output(1) else { panic!("{swapped:?}") };
    assert_eq!((first.name(), first.key(), first.data()), ("one", 7, &b"a\0b"[..]));
    assert!(second.data().is_empty() && call("swap", ("a", None))?.item().is_err());
    let failed = call("fail", ()).unwrap_err();
    assert_eq!((failed.code(), failed.stderr().trim()), (Some("function_exit"), "no luck"));

    state::set("user/a", &[1, 2])?;
    assert_eq!(state::get("user/a")?, Some(vec![1, 2]));
    assert_eq!(state::increment("user/b", "visits", 2)?, 2);
    state::delete("user/a")?;
    assert_eq!(state::get::<u8>("user/a")?, None);
    assert_eq!(state::names("user/")?, ["user/b"]);
    assert!(state::delete("a\nb").is_err());
    assert_eq!(state::transact("step", &["user/b"], "given")?[0].text()?, "given");
    assert_eq!(objects::get(&objects::put("kept")?)?.text()?, "kept");
    Queue("q").push("mail")?;
    let message = &Queue("q").pop(5, Duration::from_secs(30))?[0];
    assert_eq!(message.item.text()?, "mail");
    assert!(Queue("q").ack(&message.receipt)? && !Queue("q").ack(&message.receipt)?);

    let get = move |number| start("system_HTTPGet", format!("{url}{number}"));
    drop(get(9));
    for (number, pending) in [0, 1, 2].map(get).into_iter().enumerate() {
        assert_eq!(pending.wait()?.parse::<usize>()?, number);
    }
    #[cfg(not(target_family = "wasm"))]
    for thread in [0, 1, 2].map(|it| std::thread::spawn(move || (it, get(it).wait()))) {
        let (number, reply) = thread.join().unwrap();
        assert_eq!(reply?.parse::<u8>()?, number);
    }
    print!("done");
    Ok(())
}
