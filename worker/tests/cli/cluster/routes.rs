//! Routes and their files on several workers.

use super::TestCluster;

#[test]
fn every_worker_serves_an_apps_routes_once_it_is_deployed() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.worker(name, "--web-listen 0"));
    let scratch = &cluster.scratch;
    let deploy = |name: &str, version: &str| {
        let manifest = format!(
            "routes = [{{ path = '/{{*file}}', files = 'public', public = true }},
                       {{ path = '/{version}', to = 'hi', public = true, rate_limit = '1/h' }}]"
        );
        scratch.write("app/dandelion.toml", manifest).write("app/public/index.html", version);
        scratch.write("app/hi.flow", format!("output item out\nout = \"{version}\""));
        scratch.ask(&a, &format!("deploy app --name {name}"))
    };
    for version in ["one", "two"] {
        deploy("app", version).success();
        for path in ["", version] {
            assert_eq!(b.visit(&format!("GET /{path}"), "", "").text(200), version);
        }
    }
    assert_eq!(b.visit("GET /one", "", "").status, 404);

    // Another deployment does not refill the route's bucket, and a collection keeps its files.
    scratch
        .write("other.flow", "output item out\nout = \"\"")
        .ask(&b, "deploy other.flow")
        .success();
    assert_eq!(b.visit("GET /two", "", "").status, 429);
    scratch.ask(&b, "objects gc --older-than 0s").success();
    let late = cluster.worker("c", "--web-listen 0");
    assert_eq!(late.visit("GET /", "", "").text(200), "two");
    scratch.ask(&late, "verify").success();
    scratch.ask(&late, "delete app").success();
    assert_eq!([&a, &b].map(|it| it.visit("GET /", "", "").status), [404; 2]);
}
