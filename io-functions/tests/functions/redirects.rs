//! Following `Location`.

use dandelion_io_functions::Secret;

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

/// Sends `/in` on to `/home` with a session, and shows there the cookies that it gets.
fn login() -> Server {
    Server::answering(|request| match request.path() {
        "/in" => {
            response("302 Found\r\nlocation: home#top\r\nset-cookie: id=new; HttpOnly", "moved")
        }
        _ => {
            response("200 OK\r\ndandelion-url: forged", request.header("cookie").unwrap_or("none"))
        }
    })
}

#[tokio::test]
async fn the_head_shows_each_redirect_and_the_final_url() {
    let Server { url, port, .. } = login();
    let reply = Caller::new().get(format!("http://me:pw@127.0.0.1:{port}/in")).await.unwrap();
    let expected = format!(
        "HTTP/1.1 200 OK\ncontent-length: 6\ndandelion-url: {url}/home#top\n\
         dandelion-redirect-1: 302 {url}/in\ndandelion-redirect-1-location: home#top\n\
         dandelion-redirect-1-set-cookie: id=new; HttpOnly\ndandelion-redirect-1-content-length: 5\n"
    );
    assert_eq!(String::from_utf8(reply.head).unwrap(), expected);
}

#[tokio::test]
async fn a_cookie_set_on_the_way_serves_that_request_alone() {
    let (server, caller) = (login(), Caller::new());
    let reply = caller.http(format!("POST {}/in\ncookie: id=old; a=b", server.url)).await.unwrap();
    assert_eq!(reply.body, b"a=b; id=new");
    assert_eq!(caller.get(format!("{}/home", server.url)).await.unwrap().body, b"none");
    let away = redirecting(&format!("{}/home\r\nset-cookie: id=mine", server.url));
    assert_eq!(caller.get(format!("{}/302", away.url)).await.unwrap().body, b"none");
}

#[tokio::test]
async fn a_request_can_stop_at_a_redirect() {
    let (server, caller) =
        (redirecting("app://done?code=1"), Caller::with(|it| it.cache = 1 << 20));
    let first = redirecting(&format!("{}/303", server.url));
    for (url, count) in [(format!("{}/303", server.url), 0), (format!("{}/302", first.url), 1)] {
        let text = format!("GET {url}\nDandelion-Redirects: {count}");
        for reply in [caller.get(&text).await, caller.http(&text).await] {
            let head = String::from_utf8(reply.unwrap().head).unwrap();
            assert!(
                head.starts_with("HTTP/1.1 303 Moved\nlocation: app://done?code=1\n"),
                "{head}"
            );
        }
    }
    assert!(server.requests().iter().all(|request| !request.head.contains("dandelion-redirects")));
}

#[tokio::test]
async fn no_secret_shows_in_what_a_redirect_leaves() {
    let (end, caller) = (Server::ok(), |own: &Server| {
        let host = format!("127.0.0.1:{}", own.port).parse().unwrap();
        Caller::with(|it| it.secrets = vec![Secret::new("key", "hidden-key", vec![host]).unwrap()])
    });
    for location in ["/end?hidden-key".into(), format!("{}\r\nset-cookie: k=hidden-key", end.url)] {
        let own = redirecting(&location);
        let head = caller(&own).get(format!("{}/302", own.url)).await.unwrap().head;
        let head = String::from_utf8(head).unwrap();
        assert!(head.contains("{{secret:key}}") && !head.contains("hidden"), "{head}");
    }
    assert!(!end.requests()[0].head.contains("hidden"));
}
