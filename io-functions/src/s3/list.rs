//! Lists the objects whose keys start with a prefix.

use std::mem::take;

use chrono::DateTime;
use dandelion_data::Item;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::client::{BucketClient, Call, SMALL, protocol_error};
use super::request::{Request, address, line};
use super::{bare_etag, xml};
use crate::client::{Failure, Meter};
use crate::disk;

/// The most objects that S3 gives at once.
const PAGE: usize = 1000;
/// The most pages of one listing, in case a server never ends it.
const MAX_PAGES: usize = 10_000;

#[derive(Default)]
struct Page {
    objects: Vec<Object>,
    /// Empty on the last page.
    token: String,
}

#[derive(Default)]
struct Object {
    key: String,
    size: u64,
    etag: String,
    modified: String,
}

/// The objects' addresses, their details, and the request for those that `Limit` has left out.
pub(super) async fn list(
    client: &BucketClient,
    request: &Request,
    meter: &Meter,
) -> Result<[Vec<Item>; 3], Failure> {
    let (mut addresses, mut details, mut charge) = (Vec::new(), Vec::new(), meter.charge());
    let (limit, prefix) = (request.limit.unwrap_or(usize::MAX), &*request.key);
    let folder = &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)];
    let (mut token, mut last) = (String::new(), String::new());
    for _ in 0..MAX_PAGES {
        // Asking for one more than the limit shows whether there are more.
        let count = (limit - addresses.len()).saturating_add(1).min(PAGE).to_string();
        // Keys are asked for encoded, since XML cannot hold all that a key can.
        let mut query = vec![("list-type", "2"), ("encoding-type", "url"), ("max-keys", &count)];
        let start = match &*token {
            "" => ("start-after", request.after.as_deref().unwrap_or_default()),
            token => ("continuation-token", token),
        };
        query.extend([("prefix", prefix), start].into_iter().filter(|it| !it.1.is_empty()));
        let (_, document) = client.request(Call { query, ..Call::default() }).await?;
        let page = disk::unblock_if(document.len() > SMALL, move || Page::read(&document)).await?;
        for Object { key, size, etag, modified } in page.objects {
            // Consoles create such empty objects as folder markers.
            if key.ends_with('/') && size == 0 {
                continue;
            }
            if addresses.len() == limit {
                charge.keep();
                let after = line(format!("After: {last}"));
                let next = Item::new(format!("{}\nLimit: {limit}\n{after}", request.address()));
                return Ok([addresses, details, vec![next]]);
            }
            let detail =
                json!({"key": key, "size": size, "etag": bare_etag(&etag), "modified": modified});
            let name = key.strip_prefix(folder).unwrap_or(&key);
            let texts = [address(&request.bucket, &key), detail.to_string()];
            let [address, detail] = texts.map(|text| Item::new(text).with_name(name));
            charge.add(address.weight() + detail.weight())?;
            addresses.push(address);
            details.push(detail);
            last = key;
        }
        token = page.token;
        if token.is_empty() {
            charge.keep();
            return Ok([addresses, details, Vec::new()]);
        }
    }
    Err(Failure::too_large(format!(
        "the listing has over {MAX_PAGES} pages; give a longer prefix, or a `Limit:`"
    )))
}

impl Page {
    fn read(document: &[u8]) -> Result<Self, Failure> {
        let (mut page, mut object, mut size) = (Self::default(), Object::default(), None);
        let [mut is_listing, mut is_truncated, mut is_encoded, mut is_damaged] = [false; 4];
        let is_xml = xml::walk(document, |path, text| match path {
            [root] => is_listing = *root == "ListBucketResult",
            [_, "IsTruncated"] => is_truncated = text.trim() == "true",
            [_, "EncodingType"] => is_encoded = text.trim() == "url",
            [_, "NextContinuationToken"] => page.token = text,
            [_, "Contents", "Key"] => object.key = text,
            [_, "Contents", "ETag"] => object.etag = text,
            [_, "Contents", "Size"] => size = text.trim().parse().ok(),
            [_, "Contents", "LastModified"] => {
                let time = DateTime::parse_from_rfc3339(text.trim());
                object.modified = time.map(|it| format!("{:?}", it.to_utc())).unwrap_or_default();
            }
            [_, "Contents"] => match (size.take(), take(&mut object)) {
                (Some(size), object) if !object.key.is_empty() && !object.modified.is_empty() => {
                    page.objects.push(Object { size, ..object });
                }
                _ => is_damaged = true,
            },
            _ => {}
        });
        if is_xml.is_none() || !is_listing || is_damaged {
            return Err(protocol_error("its listing cannot be read"));
        } else if is_truncated && page.token.is_empty() {
            return Err(protocol_error("its listing is cut short, with no token to go on from"));
        }
        for Object { key, .. } in page.objects.iter_mut().filter(|_| is_encoded) {
            // As in a form, a space may be a `+`.
            let decoded = percent_decode_str(&key.replace('+', " ")).collect();
            *key = String::from_utf8(decoded).map_err(|_| protocol_error("a key is not UTF-8"))?;
        }
        Ok(page)
    }
}
