//! Routes, as a browser or a webhook's sender sees them.

mod access;
mod deploying;
mod files;
mod fuzz;
mod handlers;
mod messages;
mod tools;

use crate::harness::{ECHO, Scratch, Worker};

/// `show` gives back the whole request, `copy` the body, and `say` makes a response of its parameter `text`.
const FUNCTIONS: &str = r#"
[functions]
show = { binary = "echo", inputs = ["request"] }
copy = { binary = "echo", inputs = ["body"] }
say = { binary = "echo", inputs = ["text"], outputs = ["response"] }
"#;

const ROUTES: &str = r#"
    { path = "/show/{*rest}", to = "show", public = true },
    { path = "/copy", methods = ["POST", "PUT"], to = "copy", public = true },
    { path = "/say", to = "say", public = true },
"#;

/// A folder with the binary `app/echo`.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("app/echo.c", ECHO).run("cc app/echo.c -o app/echo").success();
    scratch
}

/// Writes the manifest of `app`, with the usual routes and functions, and further ones.
fn write_app(scratch: &Scratch, routes: &str, functions: &str) {
    scratch
        .write("app/dandelion.toml", format!("routes = [{ROUTES}{routes}]{FUNCTIONS}{functions}"));
}

fn serve(routes: &str, functions: &str, flags: &str) -> (Scratch, Worker) {
    let scratch = scratch();
    write_app(&scratch, routes, functions);
    let worker = scratch.serve(&format!("app --web-listen 0 {flags}"));
    (scratch, worker)
}

/// The path at which `say` gives this `response`.
fn saying(response: &str) -> String {
    format!("/say?text={}", String::from_iter(form_urlencoded::byte_serialize(response.as_bytes())))
}
