//! Python and JavaScript handlers that take a `Request`, and those that were written for AWS Lambda.

use dandelion_test_support::{Requirement, has_program, skip};
use serde_json::{Value, json};

use crate::harness::{Page, Scratch, assert_has, every_byte};

const MANIFEST: &str = r#"
routes = [
    { path = "/page/{*rest}", to = "page", public = true },
    { path = "/aws/{id}/{*rest}", to = "aws", public = true },
]

[functions]
page = {}
aws = { lambda = true, timeout = "20s", memory = "512MiB", calls = ["system_HTTP"] }
"#;

fn json_of(page: &Page, status: u16) -> Value {
    serde_json::from_str(&page.text(status)).unwrap()
}

/// `page` shows its request, and `aws` its event, or else returns what the event's body says.
fn check(ending: &str, page: &str, aws: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write(&format!("app/page.{ending}"), page).write(&format!("app/aws.{ending}"), aws);
    scratch.write("key", "not-for-callers");
    scratch.write("secrets", "secrets.key = { file = 'key', hosts = ['a.test'] }");
    scratch.write("app/dandelion.toml", MANIFEST);
    let worker = scratch.serve("app --web-listen 0 --secrets secrets");
    let headers = "Twice: 1\r\ntwice: 2\r\ncookie: a=1; b=2\r\nx-forwarded-for: 10.0.0.1\r\n";

    let page = worker.visit("POST /page/caf%C3%A9?q=a+b&q=c", headers, "a\r\n\r\né");
    let shown = json!(["POST", "/page/café", ["a b", "c"], "1, 2", "127.0.0.1", "a\r\n\r\né"]);
    assert_eq!(json_of(&page, 201), shown);
    assert_eq!(
        (page.headers("set-cookie").len(), page.headers("content-type")),
        (2, vec!["application/json"])
    );
    assert_eq!(worker.visit("PUT /page/copy", "", every_byte()).body, every_byte());
    assert_eq!(worker.visit("GET /page/header?v=fine", "", "").headers("said"), ["fine"]);
    assert_eq!(worker.visit("GET /page/header?v=a%0D%0Ab:+c", "", "").status, 500);
    let direct =
        scratch.ask(&worker, "invoke page request=http://a.test/page/copy --output response");
    assert_eq!(direct.text(), "HTTP/1.1 200 OK\r\n\r\n");
    scratch.ask(&worker, "invoke page request=hello").failure(1, &["is not an HTTP request"]);

    let page = worker.visit("PUT /aws/a%20b/c/d?q=1&q=%C3%A9&event=x", headers, [0, 255]);
    let mut event = json_of(&page, 200)["event"].take();
    let context = event.as_object_mut().unwrap().remove("requestContext").unwrap();
    let expected = json!({
        "version": "2.0", "routeKey": "ANY /aws/{id}/{rest+}", "rawPath": "/aws/a%20b/c/d",
        "rawQueryString": "q=1&q=%C3%A9&event=x", "queryStringParameters": {"q": "1,é", "event": "x"},
        "pathParameters": {"id": "a b", "rest": "c/d"}, "cookies": ["a=1", "b=2"],
        "headers": {
            "host": "a.test", "twice": "1,2", "content-length": "2", "x-forwarded-for": "127.0.0.1",
            "x-forwarded-host": "a.test", "x-forwarded-proto": "http",
        },
        "body": "AP8=", "isBase64Encoded": true,
    });
    assert_eq!(event, expected);
    assert_eq!([&context["http"]["method"], &context["http"]["sourceIp"]], ["PUT", "127.0.0.1"]);

    assert_eq!(worker.visit("POST /aws/a/b", "", "text=%7B%7Bsecret%3Akey%7D%7D").status, 400);
    assert_eq!(
        worker
            .visit("POST /aws/a/b", "content-length: 134217729\r\nexpect: 100-continue\r\n", "")
            .status,
        413
    );

    let returning = |result: Value| {
        worker.visit("POST /aws/a/b", "content-type: application/json\r\n", result.to_string())
    };
    let page = returning(json!({
        "statusCode": 418, "headers": {"Number": 7}, "cookies": ["a=1", "b=2"], "body": "AP8=", "isBase64Encoded": true,
    }));
    assert_eq!(
        (page.status, &page.body[..], page.headers("number")),
        (418, &[0, 255][..], vec!["7"])
    );
    assert_eq!(page.headers("set-cookie"), ["a=1", "b=2"]);
    assert_eq!([json!("é"), json!([200])].map(|it| returning(it).text(200)), ["é", "[200]"]);
    for bad in
        [json!({"headers": {"a": "1\r\nb: 2"}}), json!({"body": {}}), json!({"statusCode": 101})]
    {
        let mut result = json!({"statusCode": 200});
        result.as_object_mut().unwrap().extend(bad.as_object().unwrap().clone());
        assert_eq!(returning(result).status, 500, "{bad}");
    }

    let invoke = |inputs: &str| scratch.ask(&worker, &format!("invoke aws {inputs}"));
    let [first, second] = [r#"event={"n":1}"#, ""].map(|it| invoke(it).json());
    assert_eq!([&first["event"], &second["event"]], [&json!({"n": 1}), &json!({})]);
    assert_eq!(first["context"], json!(["aws", "512", 20]));
    assert_ne!(first["id"], second["id"]);
    assert_eq!(invoke(r#"event={"body":"null"}"#).text(), "null");
    invoke("event={").failure(1, &["the event is not JSON"]);
    invoke("event=1 event=2").failure(1, &["it takes one event"]);
    assert_has(&invoke(r#"event={"body":"{"}"#).failure(1, &[]), &[&format!("aws.{ending}")]);
    scratch
}

#[test]
fn in_python() {
    if let Err(error) = dandelion_libc::python::status() {
        return skip(Requirement::Python, error);
    }
    let scratch = check("py", include_str!("page.py"), include_str!("aws.py"));
    let run = |script: &str, flags: &str| {
        let script = format!("from dandelion import Request, Response\n{script}");
        scratch.write("f.py", script).run(&format!("run f.py {flags}"))
    };
    run("def handler(req: Request): pass", "").failure(2, &["rename `req`"]);
    run("def handler(): return Response()", "").failure(1, &["`-> Response`"]);
    run("def main(event, context): pass", "--lambda").failure(2, &["`lambda_handler`"]);
    run("", "--lambda --inputs a,b").failure(2, &["one input"]);
}

#[test]
fn in_javascript() {
    if !has_program("node") {
        return;
    }
    let scratch = check("js", include_str!("page.js"), include_str!("aws.js"));
    let run = |handler: &str, flags: &str| {
        let script = format!("/** @param {{Request}} req */\nexports.handler = {handler}");
        scratch.write("f.js", script).run(&format!("run f.js {flags}"))
    };
    run("(req) => 1", "").failure(2, &["rename `req`"]);
    run("() => new Response()", "").failure(1, &[r#"outputs = ["response"]"#]);
    let ended =
        run("(e, c, back) => { back(null, 1); setTimeout(console.log, 9, 'later') }", "--lambda");
    assert_eq!((&*ended.stdout, ended.stderr.contains("later")), (&b"1"[..], true));
    run("(e, c, back) => setTimeout(back, 9, new Error('no luck'))", "--lambda")
        .failure(1, &["no luck"]);
}
