//! A refused request opens no connection. The rules themselves are tested beside their code.

use crate::caller::{Caller, assert_fails};
use crate::server::{Server, response};

#[tokio::test]
async fn nothing_is_allowed_until_the_flag_in_the_error_is_added() {
    let server = Server::ok();
    for host in ["127.0.0.1", "localhost"] {
        let entry = format!("{host}:{}", server.port);
        let (url, before) = (format!("http://{entry}"), server.accepted());
        let refused = Caller::with(|options| options.allow.clear()).get(&url).await;
        assert_fails!(refused, NotAllowed, format!("`--allow-host {entry}`"));
        assert_eq!(server.accepted(), before);
        assert_eq!(Caller::allowing(&entry).get(&url).await.unwrap().body, b"ok");
    }
}

#[tokio::test]
async fn a_name_that_leads_to_loopback_is_refused() {
    let server = Server::ok();
    let refused = Caller::allowing("*").get(format!("http://localhost:{}", server.port)).await;
    assert_fails!(refused, NotAllowed, "loopback address 127.0.0.1");
    assert_eq!(server.accepted(), 0);
}

#[tokio::test]
async fn a_redirect_is_checked_too() {
    let hidden = Server::ok();
    let listed = Server::always(response(&format!("302 Found\r\nlocation: {}", hidden.url), ""));
    let refused = Caller::allowing(&format!("127.0.0.1:{}", listed.port)).get(&listed.url).await;
    assert_fails!(refused, NotAllowed, "after a redirect", format!("127.0.0.1:{}`", hidden.port));
    assert_eq!(hidden.accepted(), 0);
}
