//! Layers, and code that is sent by hash, on several workers.

use super::TestCluster;
use crate::harness::request;

const CAT: &str = r#"#include <stdio.h>
int main(void) {
    FILE *file = fopen("/usr/share/x", "r");
    for (int byte; (byte = getc(file)) != EOF;) putchar(byte);
}"#;

#[test]
fn layers_reach_every_worker_and_every_recording() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let (a, b, scratch) = (cluster.worker("a", ""), cluster.worker("b", ""), &cluster.scratch);
    let manifest = "[functions.cat]\nroot = '../root'\nfiles = '/usr/share/x'";
    scratch.write("app/cat.c", CAT).write("app/dandelion.toml", manifest);
    scratch.write("root/usr/share/x", "layered");
    scratch.ask(&a, "deploy app").success();
    assert_eq!(scratch.ask(&b, "invoke cat").text(), "layered");

    let run = scratch.ask(&b, "invoke cat --async").text();
    scratch.ask(&b, &format!("runs wait {run}")).success();
    scratch.ask(&b, &format!("runs export {run} -o saved")).success();
    std::fs::remove_dir_all(scratch.path("root")).unwrap();
    assert!(scratch.run("replay saved").text().contains("layered"));

    // A load balancer may give the upload to one worker, and the deployment to another.
    let hash = blake3::hash(b"text");
    let deploy = || {
        let code = format!(r#"{{"binary": "{hash}"}}"#);
        request(&b.url, "PUT /v1/functions/f?bundle=true", "", &code).unwrap().1["code"].take()
    };
    assert_eq!(deploy(), "not_found");
    assert_eq!(request(&a.url, &format!("PUT /v1/code/{hash}"), "", "text").unwrap().0, 204);
    assert_eq!(deploy(), "invalid_function");
}
