//! The S3 functions against SeaweedFS.

use dandelion_data::{Budget, Item, NoRoom, Set};
use dandelion_io_functions::{Bucket, IoError};

use crate::caller::{Caller, assert_fails};
use crate::seaweed::{BUCKET, KEY_ID, SECRET_KEY, Seaweed};

const MIB: usize = 1 << 20;

impl Caller {
    /// Calls `system_S3{verb}` with one request.
    pub async fn s3(&self, verb: &str, request: &str) -> Result<Vec<Set>, IoError> {
        self.call(&format!("system_S3{verb}"), vec![Item::new(request.to_owned())]).await
    }

    pub async fn put(&self, request: &str, bodies: Vec<Item>) -> Result<Vec<Set>, IoError> {
        self.call_with("system_S3Put", vec![Item::new(request.to_owned()).into(), bodies.into()])
            .await
    }
}

pub fn texts(set: &Set) -> Vec<&str> {
    set.iter().map(|item| str::from_utf8(item.data()).unwrap()).collect()
}

/// This is a single test, since the server takes seconds to start.
#[tokio::test]
async fn a_real_server_keeps_lists_and_removes_objects() {
    let Some(server) = Seaweed::start() else { return };
    let bucket = Bucket::new(BUCKET, Some(&server.endpoint), None).unwrap();
    let caller = |bucket: Bucket| {
        Caller::with(|options| (options.allow, options.buckets) = (vec![], vec![bucket]))
    };
    let signed = caller(bucket.clone().with_keys(KEY_ID, SECRET_KEY, None).unwrap());
    keys_pass_unchanged(&signed).await;
    ranges_and_etags(&signed).await;
    listings_have_pages(&signed).await;
    large_objects_go_in_parts_and_spill(signed).await;

    let wrong = caller(bucket.clone().with_keys(KEY_ID, "another", None).unwrap());
    assert_fails!(
        wrong.s3("Get", "s3://data/digits").await,
        Permanent,
        "403 SignatureDoesNotMatch"
    );
    assert_fails!(
        caller(bucket).s3("List", "s3://data").await,
        Permanent,
        "403",
        "AWS_ACCESS_KEY_ID"
    );
}

async fn keys_pass_unchanged(caller: &Caller) {
    let mut names = [
        "a b",
        "a+b",
        "a%20b",
        "100%",
        "é/日本語 🌼",
        "a..b/..c",
        "x?y=1&z#<\"'>",
        "end ",
        " start",
        "~*",
        "t\tb",
        "line\nbreak",
    ];
    names.sort();
    let body = |name: &str| {
        Item::new([name.as_bytes(), &Vec::from_iter(0..=255)].concat()).with_name(name)
    };
    let bodies = Vec::from(names.map(body));
    let put = caller.put("s3://data/odd +%/", bodies.clone()).await.unwrap();
    let address = |name| match name {
        "line\nbreak" => r#""s3://data/odd +%/line\nbreak""#.into(),
        name => format!("s3://data/odd +%/{name}"),
    };
    assert_eq!(texts(&put[0]), names.map(address));
    let listed = caller.s3("List", "s3://data/odd +%/").await.unwrap();
    let mut addresses = listed[0].to_vec();
    addresses.sort_by(|a, b| a.name().cmp(b.name()));
    assert_eq!(addresses, *put[0]);
    let got = caller.call("system_S3Get", addresses.clone()).await.unwrap();
    assert_eq!((&*got[0], &got[1]), (&*bodies, &put[1]));

    for _again in 0..2 {
        assert_eq!(caller.call("system_S3Delete", addresses.clone()).await.unwrap()[0], put[0]);
    }
    assert!(caller.s3("List", "s3://data/odd").await.unwrap()[0].is_empty());
    assert_fails!(
        caller.s3("Get", "s3://data/odd +%/a b").await,
        Permanent,
        "`s3://data/odd +%/a b`",
        "404 NoSuchKey"
    );
}

async fn ranges_and_etags(caller: &Caller) {
    caller.put("s3://data/empty", vec![Item::new("")]).await.unwrap();
    for request in ["s3://data/empty", "s3://data/empty\nRange: bytes=-8"] {
        assert_eq!(texts(&caller.s3("Get", request).await.unwrap()[0]), [""]);
    }
    let put = caller.put("s3://data/digits\n", vec![Item::new("0123456789")]).await.unwrap();
    let (etag, get) = (texts(&put[1])[0], async |line: &str| {
        caller.s3("Get", &format!("\u{feff}s3://data/digits\r\n{line}\r\n")).await
    });
    for (range, expected) in [
        ("2-4", "234"),
        ("7-", "789"),
        ("-2", "89"),
        ("8-99", "89"),
        ("0-0", "0"),
        ("-99", "0123456789"),
    ] {
        let got = get(&format!("range: bytes={range}\nIf-Match: {etag}")).await.unwrap();
        assert_eq!(texts(&got[0]), [expected]);
    }
    assert_fails!(get("Range: bytes=10-").await, Permanent, "past the end");
    let listed = caller.s3("List", "s3://data/dig").await.unwrap();
    let detail: serde_json::Value = serde_json::from_slice(listed[1][0].data()).unwrap();
    assert_eq!(
        (&detail["key"], &detail["size"], &detail["etag"]),
        (&"digits".into(), &10.into(), &etag.into())
    );
    assert!(humantime::parse_rfc3339(detail["modified"].as_str().unwrap()).is_ok());
    caller.put("s3://data/digits", vec![Item::new("changed")]).await.unwrap();
    assert_fails!(get(&format!("If-Match: {etag}")).await, Permanent, "has changed");
}

async fn listings_have_pages(caller: &Caller) {
    let bodies = (0..1100).map(|number| Item::new("x").with_name(&format!("{number:04}")));
    let all = caller.put("s3://data/many/", bodies.collect()).await.unwrap().remove(0);
    let whole = caller.s3("List", "s3://data/many/").await.unwrap();
    assert!(whole[0] == all && whole[1].len() == 1100 && whole[2].is_empty());
    let (mut pages, mut next) = (Vec::new(), Some("s3://data/many/\nLimit: 550".to_owned()));
    while let Some(request) = next {
        let page = caller.s3("List", &request).await.unwrap();
        next = texts(&page[2]).pop().map(String::from);
        pages.push(page[0].clone());
    }
    assert!(pages == [all.slice(0..550), all.slice(550..1100)]);
}

async fn large_objects_go_in_parts_and_spill(mut caller: Caller) {
    let mut bytes = vec![0; 20 * MIB + 1];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let put = caller.put("s3://data/large", vec![Item::new(bytes.clone())]).await.unwrap();
    assert!(texts(&put[1])[0].ends_with("-3"), "an etag ends in the number of parts: {put:?}");
    (caller.budget, caller.disk) = (Budget::new(4 * MIB), Budget::new(30 * MIB));
    let got = caller.s3("Get", "s3://data/large").await.unwrap();
    assert!(got[0][0].data() == &bytes);
    assert_eq!((caller.budget.used(), caller.disk.used()), (0, bytes.len()));
    let full = caller.s3("Get", "s3://data/large").await.err();
    assert!(matches!(full, Some(IoError::NoRoom(NoRoom::Now(_)))), "{full:?}");
    let part = caller.s3("Get", "s3://data/large\nRange: bytes=8000000-8999999").await.unwrap();
    assert!(part[0][0].data() == &bytes[8_000_000..9_000_000]);
}
