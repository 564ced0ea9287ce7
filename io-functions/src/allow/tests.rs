//! Tests both checks on made-up DNS answers. Nothing is resolved or sent.

use url::Url;

use super::*;

const PUBLIC: &str = "93.184.216.34 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:93.184.216.34 \
                      64:ff9b::5db8:d822 2002:5db8:d822::1";
const SPECIAL: &str = "0.0.0.0 127.0.0.1 127.9.9.9 10.1.2.3 172.31.255.255 192.168.0.1 \
                       169.254.169.254 168.63.129.16 100.100.100.200 192.0.0.192 224.0.0.1 \
                       255.255.255.255 :: ::1 fe80::1 fec0::1 fd00:ec2::254 ff02::1 2001::1 \
                       ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:a00:1::";

fn decide(list: &str, url: &str, answer: &str) -> Result<Vec<SocketAddr>, Refusal> {
    let list: Vec<_> = list.split_whitespace().map(|entry| entry.parse().unwrap()).collect();
    let answer: Vec<_> = answer.split_whitespace().map(|ip| ip.parse().unwrap()).collect();
    let url = Url::parse(url).unwrap();
    let (host, port) = (url.host().unwrap().to_owned(), url.port_or_known_default().unwrap());
    check_host(&list, &host, port)?;
    check_addresses(&list, &host, port, &answer)
}

#[test]
fn the_host_and_port_must_match_an_entry() {
    for (list, url, allowed) in [
        ("", "http://a.test", false),
        ("a.test", "http://A.TEST.:81", true),
        ("a.test", "http://b.a.test", false),
        ("a.test", "http://a.test@b.test", false),
        ("a.test", "http://b.test\\@a.test", false),
        ("a.test:443", "https://a.test", true),
        ("a.test:443 b.test:80", "http://a.test", false),
        ("*.a.test", "http://c.b.a.test", true),
        ("*.a.test", "http://a.test", false),
        ("*.a.test", "http://ba.test", false),
        ("0.0.0.0/0", "http://a.test", false),
        ("127.0.0.1", "http://127.0.0.1:9", true),
        ("127.0.0.1", "http://127.0.0.2", false),
        ("127.0.0.1", "http://localhost", false),
        ("10.0.0.0/8", "http://10.9.9.9", true),
        ("::1", "http://[0::1]:9", true),
        ("::/0", "http://[::ffff:10.0.0.1]", false),
    ] {
        assert_eq!(decide(list, url, "").is_ok(), allowed, "{list} {url}");
    }
}

#[test]
fn every_spelling_of_an_address_is_that_address() {
    for host in ["2130706433", "0x7f000001", "0177.0.0.1", "127.1", "①②⑦.0.0.1", "[::ffff:7f00:1]"]
    {
        let url = format!("http://{host}/");
        assert!(decide("*", &url, "").is_err(), "{host}");
        assert!(decide("127.0.0.1", &url, "").is_ok(), "{host}");
    }
}

#[test]
fn a_name_leads_only_to_public_or_listed_addresses() {
    for list in ["a.test", "*.test", "*", "a.test localhost"] {
        for address in PUBLIC.split(' ') {
            assert_eq!(decide(list, "http://a.test", address).unwrap().len(), 1, "{address}");
        }
        for address in SPECIAL.split(' ') {
            let refusal = decide(list, "http://a.test", address).unwrap_err().to_string();
            let (_, flag) = refusal.trim_end_matches('`').split_once("--allow-host ").unwrap();
            let list = format!("{list} {flag}");
            assert_eq!(decide(&list, "http://a.test", address).unwrap().len(), 1, "{refusal}");
            assert!(decide(&list, "http://a.test:81", address).is_err(), "{refusal}");
        }
    }
}

#[test]
fn only_the_allowed_part_of_an_answer_is_used() {
    let allowed = decide("a.test 10.0.0.0/8", "http://a.test", "127.0.0.1 10.0.0.1 fd00::1");
    assert_eq!(allowed.unwrap(), ["10.0.0.1:80".parse().unwrap()]);
}

#[test]
fn localhost_means_loopback_when_listed_by_name() {
    assert_eq!(decide("localhost", "http://localhost", "127.0.0.1 ::1").unwrap().len(), 2);
    assert!(decide("localhost", "http://localhost", "10.0.0.1").is_err());
    assert!(decide("*", "http://localhost", "127.0.0.1").is_err());
}
