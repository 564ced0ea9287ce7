//! Following `Location`.

use crate::caller::{Caller, assert_fails};
use crate::server::{Server, response};

/// Redirects `/STATUS` to `location`, and answers any other path.
fn redirecting(location: &str) -> Server {
    let location = location.to_owned();
    Server::answering(move |request| match request.path()[1..].parse::<u16>() {
        Ok(status) => response(&format!("{status} Moved\r\nlocation: {location}"), ""),
        Err(_) => response("200 OK", ""),
    })
}

#[tokio::test]
async fn the_status_decides_the_method_and_the_body() {
    for (status, method, then) in [
        (301, "POST", "GET"),
        (302, "POST", "GET"),
        (302, "PUT", "PUT"),
        (303, "PUT", "GET"),
        (303, "HEAD", "HEAD"),
        (307, "POST", "POST"),
        (308, "POST", "POST"),
    ] {
        let server = redirecting("né w?a");
        let text = format!("{method} {}/{status}\ncontent-type: a/b\n\nbody", server.url);
        Caller::new().http(text).await.unwrap();
        let [_, next] = &server.requests()[..] else { panic!("{status}") };
        assert_eq!((next.method(), next.path()), (then, "/n%C3%A9%20w?a"));
        let content = (next.header("content-type"), &*next.body);
        assert_eq!(
            content,
            if then == method { (Some("a/b"), &b"body"[..]) } else { (None, &[][..]) }
        );
    }
}

#[tokio::test]
async fn credentials_stay_with_their_origin() {
    let other = redirecting("/end");
    let first = redirecting(&format!("{}/302", other.url));
    let secrets = "cookie: secret\nx-api-key: secret\naccept: a/b";
    for server in [&other, &first] {
        let text = format!("GET http://me:pw@127.0.0.1:{}/302\n{secrets}", server.port);
        Caller::new().get(text).await.unwrap();
    }
    let [_, same, crossed, after] = &other.requests()[..] else { panic!() };
    for name in ["authorization", "cookie", "x-api-key"] {
        assert!(same.header(name).is_some(), "{name}");
        assert_eq!((crossed.header(name), after.header(name)), (None, None));
    }
    assert_eq!(after.header("accept"), Some("a/b"));
}

#[tokio::test]
async fn a_loop_or_another_scheme_is_an_error() {
    for (location, why, requests) in [("/302", "10 redirects", 11), ("data:,a", "http://", 1)] {
        let server = redirecting(location);
        assert_fails!(Caller::new().http(format!("{}/302", server.url)).await, Permanent, why);
        assert_eq!(server.requests().len(), requests);
    }
}

#[tokio::test]
async fn ten_redirects_are_followed_and_no_more() {
    let server = Server::answering(|request| match request.path()[1..].parse::<u8>().unwrap() {
        0 => response("200 OK", "end"),
        left => response(&format!("302 Found\r\nlocation: /{}", left - 1), ""),
    });
    assert_eq!(Caller::new().get(format!("{}/10", server.url)).await.unwrap().body, b"end");
    let result = Caller::new().get(format!("{}/11", server.url)).await;
    assert_fails!(result, Permanent, "more than 10 redirects");
}

#[tokio::test]
async fn without_a_location_the_response_is_final() {
    let server = Server::always(response("302 Found", "here"));
    assert_eq!(Caller::new().http(&server.url).await.unwrap().body, b"here");
}
