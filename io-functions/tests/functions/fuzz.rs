//! Fuzzes what servers answer: the values of the headers that the client acts on, and S3's documents.

use std::sync::Arc;

use dandelion_data::Item;
use dandelion_io_functions::Bucket;
use dandelion_test_support::{Tally, rounds};
use http::HeaderValue;
use parking_lot::Mutex;

use crate::caller::Caller;
use crate::server::Server;

struct Sample {
    function: &'static str,
    /// `URL` stands for the server's.
    request: &'static str,
    status: u16,
    headers: &'static [(&'static str, &'static str)],
    body: &'static str,
}

const DATE: &str = "Sat, 01 Jan 2000 00:00:00 GMT";

const SAMPLES: [Sample; 6] = [
    Sample {
        function: "system_HTTPGet",
        request: "URL/a/b",
        status: 302,
        headers: &[
            ("location", "../c%20d?e=1#f"),
            ("set-cookie", "a=1; Max-Age=60; Path=/; Domain=127.0.0.1"),
            ("set-cookie", "b=\"2\"; Expires=Fri, 01 Jan 2100 00:00:00 GMT; Secure"),
        ],
        body: "",
    },
    Sample {
        function: "system_HTTPGet",
        request: "URL/",
        status: 200,
        headers: &[
            ("cache-control", "max-age=600, s-maxage=60, stale-while-revalidate=5"),
            ("age", "5"),
            ("date", "Fri, 01 Jan 2100 00:00:00 GMT"),
            ("expires", "Sat, 02 Jan 2100 00:00:00 GMT"),
            ("last-modified", DATE),
            ("vary", "accept, accept-language"),
            ("etag", "W/\"1\""),
            ("content-encoding", "identity"),
        ],
        body: "body",
    },
    Sample {
        function: "system_HTTPGet",
        request: "URL/",
        status: 403,
        headers: &[("retry-after", "120"), ("date", DATE)],
        body: "slow down",
    },
    Sample {
        function: "system_S3Get",
        request: "s3://b/k\nRange: bytes=2-4",
        status: 206,
        headers: &[("content-range", "bytes 2-4/10"), ("etag", "\"1\"")],
        body: "",
    },
    Sample {
        function: "system_S3List",
        request: "s3://b/",
        status: 200,
        headers: &[],
        body: "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>true</IsTruncated>\
            <NextContinuationToken>t&amp;1</NextContinuationToken><Contents><Key>a%2Fb+&#233;</Key><Size>12</Size>\
            <ETag><![CDATA[\"1\"]]></ETag><LastModified>2024-01-01T00:00:00.000Z</LastModified></Contents>\
            <CommonPrefixes><Prefix>c/</Prefix></CommonPrefixes></ListBucketResult>",
    },
    Sample {
        function: "system_S3Delete",
        request: "s3://b/k",
        status: 403,
        headers: &[("x-amz-bucket-region", "eu-west-1")],
        body: "<Error><Code>AccessDenied</Code><Message>No &lt;entry&gt;</Message></Error>",
    },
];

#[tokio::test]
async fn a_mutated_response_is_used_or_refused_in_printable_words() {
    // Only a call's first request gets the mutant. Later ones get a plain answer, so that retries end at once.
    let next = Arc::<Mutex<Option<Vec<u8>>>>::default();
    let answers = next.clone();
    let server = Server::answering(move |_| {
        answers.lock().take().unwrap_or_else(|| crate::server::response("200 OK", "0123456789"))
    });
    // A redirect can lead nowhere else.
    let caller = Caller::with(|options| {
        options.allow = vec![format!("127.0.0.1:{}", server.port).parse().unwrap()];
        options.buckets = vec![Bucket::new("b", Some(&server.url), None).unwrap()];
        options.cache = 1 << 20;
    });
    let mut tally = Tally::default();
    for (number, mut round) in rounds(1000).enumerate() {
        let Sample { function, request, status, headers, body } = round.pick(&SAMPLES);
        let changed = round.usize(..headers.len() + usize::from(!body.is_empty()));
        let mut response = format!("HTTP/1.1 {status} Status\r\n").into_bytes();
        for (index, (name, value)) in headers.iter().enumerate() {
            let mut value = if index == changed { round.mutant(value) } else { Vec::from(*value) };
            // The framing is hyper's to parse.
            value.retain(|&byte| HeaderValue::from_bytes(&[byte]).is_ok());
            response.extend([name.as_bytes(), b": ", &value, b"\r\n"].concat());
        }
        let body = match *body {
            "" => b"234".into(),
            _ if changed == headers.len() => round.mutant(body),
            _ => Vec::from(*body),
        };
        response.extend(format!("content-length: {}\r\n\r\n", body.len()).bytes().chain(body));
        *next.lock() = Some(response);

        let request = request.replace("URL", &format!("{}/{number}", server.url));
        let result = caller.call(function, vec![Item::new(request)]).await;
        if let Err(error) = &result {
            let text = error.to_string();
            assert!(!text.contains(char::is_control) && text.len() < 2000, "{text:?}");
        }
        tally.count(result.is_ok());
    }
    tally.assert_both_sides();
}
