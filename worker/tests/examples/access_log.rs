//! `access-log`.

use crate::app::App;
use crate::harness::{Run, assert_has, has_go};

#[test]
fn its_cases_pass_and_a_log_may_be_compressed() {
    if !has_go() {
        return;
    }
    let app = App::example("access-log");
    assert_has(&app.command("test app").run().text(), &["3 passed"]);
    let line = "::1 - - [01/Feb/2026:10:00:00 +0000] \"GET /a HTTP/1.1\" 200 5\n";
    app.0.write("log.gz", app.0.other("gzip").feed(line.repeat(1000).as_bytes()).success().stdout);
    assert_has(&app.command("run app logs=@log.gz").run().text(), &["1000 requests, 5000 bytes"]);
}
