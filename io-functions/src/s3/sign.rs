//! AWS Signature Version 4, as S3 takes it: over the path exactly as it is sent.
//!
//! The crate `object_store` is not used, because it resolves `.` and `..` in a path before it
//! signs, and cannot name a key like `a//b`.

use std::fmt::Write;
use std::time::SystemTime;

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderValue, Request};
use ring::digest::{SHA256, digest};
use ring::hmac;

use crate::bucket::Keys;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// SHA-256 in hexadecimal.
pub(super) fn hash(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes).as_ref())
}

/// Signs all the headers of `request`, which must have its query sorted and encoded already.
pub(super) fn sign<B>(
    request: &mut Request<B>,
    body_hash: &str,
    (keys, region): (&Keys, &str),
    now: SystemTime,
) -> Result<(), http::Error> {
    let time = humantime::format_rfc3339_seconds(now).to_string().replace(['-', ':'], "");
    let headers = request.headers_mut();
    headers.insert("x-amz-date", time.parse()?);
    headers.insert("x-amz-content-sha256", body_hash.parse()?);
    if let Some(token) = &keys.token {
        headers.insert("x-amz-security-token", secret(token)?);
    }

    // hyper adds the host later, as `Host` or `:authority`.
    let (uri, host) = (request.uri(), HOST);
    let host = uri.authority().map(|authority| (host.as_str(), authority.as_str()));
    let others = request.headers().iter();
    let others = others.map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()));
    let mut headers: Vec<_> = others.chain(host).collect();
    headers.sort_unstable();
    let names = headers.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(";");
    let lines: String =
        headers.iter().flat_map(|&(name, value)| [name, ":", value, "\n"]).collect();
    let (method, query) = (request.method().as_str(), uri.query().unwrap_or_default());
    let canonical = [method, uri.path(), query, &lines, &names, body_hash].join("\n");

    let scope = [&time[.."YYYYMMDD".len()], region, "s3", "aws4_request"];
    let text = [ALGORITHM, &time, &scope.join("/"), &hash(canonical.as_bytes())].join("\n");
    let first = format!("AWS4{}", keys.secret).into_bytes();
    let signature = scope.into_iter().chain([&*text]).fold(first, |key, text| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().into()
    });
    let (id, scope, signature) = (&keys.id, scope.join("/"), hex(&signature));
    let value = format!(
        "{ALGORITHM} Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}"
    );
    request.headers_mut().insert(AUTHORIZATION, secret(&value)?);
    Ok(())
}

fn secret(text: &str) -> Result<HeaderValue, http::Error> {
    let mut value = HeaderValue::from_str(text)?;
    value.set_sensitive(true);
    Ok(value)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two of the examples in Amazon's description of the algorithm.
    #[test]
    fn signatures_are_the_published_ones() {
        let keys = Keys {
            id: "AKIAIOSFODNN7EXAMPLE".into(),
            secret: "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".into(),
            token: None,
        };
        let then = humantime::parse_rfc3339("2013-05-24T00:00:00Z").unwrap();
        let get = |rest| Request::get(format!("https://examplebucket.s3.amazonaws.com/{rest}"));
        for (request, signature) in [
            (
                get("test.txt").header("range", "bytes=0-9"),
                "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41",
            ),
            (
                get("?max-keys=2&prefix=J"),
                "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7",
            ),
        ] {
            let mut request = request.body(()).unwrap();
            sign(&mut request, &hash(b""), (&keys, "us-east-1"), then).unwrap();
            let header = request.headers()[AUTHORIZATION].to_str().unwrap();
            assert!(header.ends_with(signature), "{header}");
        }
    }
}
