//! How buckets and the HTTP cache are configured.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::harness::{Run, Scratch, Upstream, assert_has, saved_forms};

const GET: &str = "input item address\noutput item body\nbody = system_S3Get(address)";

/// An S3 server that answers each request with the text of that request.
fn mirror() -> String {
    format!("http://{}", Upstream::answering(str::to_owned))
}

#[test]
fn a_single_user_names_buckets_and_has_keys_in_the_usual_variables() {
    let (scratch, endpoint) = (Scratch::new(), mirror());
    let command = |line: &str| {
        let mut command = scratch.write("get.flow", GET).command(&format!("run get.flow {line}"));
        command.env("AWS_ENDPOINT_URL", &endpoint).env("AWS_REGION", "eu-west-9");
        command.env("AWS_ACCESS_KEY_ID", "my-id").env("AWS_SECRET_ACCESS_KEY", "my-secret");
        command
    };
    let request = command("address=s3://b/k --s3-bucket a,b").run().text();
    assert_has(&request, &["GET /b/k ", "Credential=my-id/", "/eu-west-9/s3/"]);
    let line =
        format!("address=s3://b/k --s3-bucket b --s3-region r --s3-endpoint {endpoint}/base/");
    assert_has(&command(&line).run().text(), &["GET /base/b/k ", "/r/s3/"]);
    command("address=s3://c/k --s3-bucket b").run().failure(1, &["--s3-bucket c"]);
    command("--s3-bucket s3://b").run().failure(2, &["only the name"]);
    command("--s3-bucket b")
        .env("AWS_ENDPOINT_URL", "here")
        .run()
        .failure(2, &["AWS_ENDPOINT_URL"]);
    command("--s3-bucket b").env_remove("AWS_ACCESS_KEY_ID").run().failure(2, &["set both"]);
}

#[test]
fn a_file_of_buckets_is_read_however_it_was_saved_and_its_mistakes_show_no_key() {
    let scratch = Scratch::new();
    scratch.write("get.flow", GET).write("id", "my-id\r\n").write("secret", "my-secret\n");
    let head = format!("[buckets.\"b.1\"]\nendpoint = \"{}\"\n", mirror());
    let id = format!("{head}access_key_id = {{ file = \"id\" }}\n");
    let run = |text: Vec<u8>| {
        scratch.write("s.toml", text).run("run get.flow address=s3://b.1/k --secrets s.toml")
    };
    for text in saved_forms(&format!("{id}secret_access_key = {{ file = \"secret\" }}\n")) {
        assert_has(&run(text).text(), &["GET /b.1/k ", "Credential=my-id/"]);
    }
    for (text, words) in [
        (format!("{id}secret_access_key = \"my-secret\""), "from a variable or a file"),
        (format!("{id}secret_access_key = {{ env = \"my-secret\" }}"), "is not set"),
        (format!("{id}secret_acces_key = \"my-secret\""), "did you mean `secret_access_key`"),
        (id.clone(), "give both"),
        (head.replace("http://", "http://me:my-secret@"), "not an endpoint"),
        (head.replace("\"b.1\"", "b.1"), "in quotes"),
    ] {
        assert!(!run(text.into()).failure(2, &["s.toml:", words]).contains("my-secret"));
    }
}

#[test]
fn each_tenant_has_its_own_buckets_and_cache() {
    let (scratch, endpoint, count) = (Scratch::new(), mirror(), AtomicUsize::new(0));
    let web = Upstream::answering_with("cache-control: max-age=600\r\n", move |_| {
        count.fetch_add(1, Relaxed).to_string()
    });
    let tenant = |name, more: &str| {
        format!(
            "[tenants.{name}]\ntokens = [{{ role = \"deploy\", value = \"{name}\" }}]\nallow_host = \"{web}\"\n{more}\n"
        )
    };
    let bucket = format!("buckets.own = {{ endpoint = \"{endpoint}\" }}");
    let tenants = [tenant("a", &bucket), tenant("b", ""), tenant("c", "http_cache = 0")].concat();
    let get = "input item url\noutput item body\nbody = system_HTTPGet(url)";
    let flags =
        format!("--tenants t.toml --http-cache 1MiB --s3-bucket first --s3-endpoint {endpoint}");
    let worker = scratch
        .write("t.toml", tenants)
        .write("get.flow", GET)
        .write("web.flow", get)
        .serve(&flags);
    let ask = |token, line: &str| scratch.ask(&worker, &format!("{line} --token {token}"));
    let fetch_twice = |token| {
        ask(token, "deploy get.flow").success();
        ask(token, "deploy web.flow").success();
        [(); 2].map(|()| ask(token, &format!("invoke web url=http://{web}/")).text()).concat()
    };
    assert_eq!(["a", "b", "c"].map(fetch_twice), ["00", "11", "23"]);
    assert_has(&ask("a", "invoke get address=s3://own/k").text(), &["GET /own/k "]);
    ask("a", "invoke get address=s3://first/k").failure(1, &["not configured"]);
    ask("b", "invoke get address=s3://own/k").failure(1, &["not configured"]);
}
