//! What `objects gc` and `objects delete` leave alone.

use dandelion_data::ObjectId;

use super::scratch;
use crate::harness::{ECHO, Scratch, Upstream, Worker, finish, function, request, wait_until};

/// Stores an object for each of the `texts`.
fn store<const N: usize>(worker: &Worker, texts: [&str; N]) -> [ObjectId; N] {
    texts.map(|text| {
        assert_eq!(request(&worker.url, "POST /v1/objects", "", text).unwrap().0, 201);
        ObjectId::of(text.as_bytes())
    })
}

/// Collects, and gives those of the `ids` that are left.
fn collect(scratch: &Scratch, worker: &Worker, ids: &[ObjectId]) -> Vec<ObjectId> {
    scratch.ask(worker, "objects gc --older-than 0s").success();
    let listed = scratch.ask(worker, "objects list").text();
    ids.iter().copied().filter(|id| listed.contains(&id.to_string())).collect()
}

#[test]
fn an_id_in_the_state_or_in_a_run_keeps_its_object() {
    let scratch = scratch();
    let flow = "input item nap, id\noutput set bytes\nwoke = system_Sleep(nap)\nbytes = system_Load(id) after woke";
    let worker = scratch.write("nap.flow", flow).serve("nap.flow");
    let ask = |line: &str| scratch.ask(&worker, line).text();
    let texts =
        ["loose", "value", "name", "record", "tag", "message", "input", "reference", "leaf"];
    let ids @ [_, value, name, record, tag, message, input, reference, leaf] =
        store(&worker, texts);
    let [inner] = store(&worker, [&format!("child {leaf}")]);
    ask(&format!("json set doc {{\"photo\":\"{value}\",\"tree\":\"{inner}\"}}"));
    ask(&format!("json set photos/{name} 1"));
    ask(&format!("books append log {record} --tag {tag}"));
    let receipt = ask(&format!("queues push jobs {message}")).trim().to_owned() + "-1";
    ask(&format!("invoke nap --async nap=30d id={input}"));
    let holder = ask(&format!("invoke nap --async nap=30d id=@object:{reference}"));
    assert_eq!(collect(&scratch, &worker, &ids), ids[1..]);

    let delete = format!("objects delete {reference}");
    wait_until("the run has been put away", || {
        scratch.ask(&worker, &delete).failure(1, &[]).contains(holder.trim())
    });
    ask(&format!("runs cancel {holder}"));
    ask(&delete);
    for line in [
        "json delete doc",
        "books trim log 2",
        "queues pop jobs",
        &format!("queues ack jobs {receipt}"),
    ] {
        ask(line);
    }
    wait_until("the rest is collected", || collect(&scratch, &worker, &ids) == [name, input]);
}

#[test]
fn an_id_in_what_is_deployed_or_cached_keeps_its_object() {
    let scratch = scratch();
    let worker = scratch.write("echo.c", ECHO).serve("");
    let ids @ [_, text, argument, variable, file, binary, cached] =
        store(&worker, ["loose", "text", "argument", "variable", "file", "binary", "cached"]);
    let manifest = format!(
        "[functions.bare]\n[functions.program]\nargs = ['{argument}']\nenv = {{ ID = '{variable}' }}\nfiles = ['id.txt']"
    );
    scratch
        .write("app/dandelion.toml", manifest)
        .write(
            "app/id.txt",
            file.to_string().encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        )
        .write("app/program.c", "int main(void) { return 0; }")
        .write("app/bare.c", function(&format!("dandelion_output_text(0, \"{binary}\")")))
        .write("app/load.flow", format!("output set bytes\nbytes = system_Load(\"{text}\")"));
    for line in ["deploy app", "deploy echo.c --memoize", &format!("invoke echo stdin={cached}")] {
        scratch.ask(&worker, line).success();
    }
    assert_eq!(collect(&scratch, &worker, &ids), ids[1..]);
    scratch.ask(&worker, "delete app").success();
    wait_until("the rest is collected", || collect(&scratch, &worker, &ids) == [cached]);
}

#[test]
fn an_id_that_a_run_in_flight_has_only_as_text_keeps_its_object() {
    let (scratch, upstream) = (scratch(), Upstream::start());
    let flow = "input item url, given\noutput set bytes, more, own\nstored = system_Store(\"stored\")\n\
        fetched = system_HTTPGet(url) after stored\nwaited = system_HTTPGet(url) after fetched\n\
        bytes = system_Load(given) after waited\nmore = system_Load(fetched) after waited\n\
        own = system_Load(stored) after waited";
    let flags = format!("--allow-host {}", upstream.address);
    let worker = scratch.write("late.flow", flow).serve(&format!("late.flow {flags}"));
    // In a cluster, another worker does the collection.
    let other = scratch.serve_beside(&flags);
    let [loose, given, fetched] = store(&worker, ["loose", "given", "fetched"]);
    let ids = [loose, given, fetched, ObjectId::of(b"stored")];
    let line = format!(
        "invoke late url=http://{} given={given} --server {}",
        upstream.address, worker.url
    );
    let run = scratch.command(&line).spawn().unwrap();
    upstream.next().answer(&fetched.to_string());
    let waiting = upstream.next();
    assert_eq!(collect(&scratch, other.as_ref().unwrap_or(&worker), &ids), ids[1..]);
    waiting.answer("");
    let outputs = finish(run).json();
    assert_eq!(
        ["bytes", "more", "own"].map(|it| outputs[it][0]["text"].clone()),
        ["given", "fetched", "stored"]
    );
    assert_eq!(collect(&scratch, &worker, &ids), []);
}
