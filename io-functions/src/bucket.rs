//! The configuration of an S3 bucket that compositions may use.

use std::fmt;

use url::Url;

/// A bucket that the S3 functions may reach, and the keys to it, which no function sees.
#[derive(Clone)]
pub struct Bucket {
    pub(crate) name: String,
    /// Without a final slash.
    pub(crate) endpoint: String,
    pub(crate) region: String,
    pub(crate) keys: Option<Keys>,
    pub(crate) is_read_only: bool,
}

#[derive(Clone)]
pub(crate) struct Keys {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
}

/// Why a [`Bucket`] cannot be made. It never quotes a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidBucket {
    /// The name is not a valid bucket name.
    #[error(
        "this cannot be the name of a bucket; write only the name, in up to 255 letters, digits, \
         `.`, `-` and `_`"
    )]
    Name,
    /// The endpoint is not a plain HTTP or HTTPS URL.
    #[error(
        "this is not an endpoint; write it like https://s3.example.com or http://127.0.0.1:8333"
    )]
    Endpoint,
    /// The region is not a valid region name.
    #[error("this is not a region; write it like eu-central-1")]
    Region,
    /// A key has characters that a signed request cannot carry.
    #[error("a key is empty or has a space or a special character; it must be visible ASCII")]
    Key,
}

impl Bucket {
    /// A bucket that is accessed anonymously. By default the `region` is `us-east-1`, and the
    /// `endpoint` is Amazon's in that region.
    pub fn new(
        name: &str,
        endpoint: Option<&str>,
        region: Option<&str>,
    ) -> Result<Self, InvalidBucket> {
        let region = region.unwrap_or("us-east-1");
        if !is_word(name, b".-_") {
            return Err(InvalidBucket::Name);
        } else if !is_word(region, b"-_") {
            return Err(InvalidBucket::Region);
        }
        let amazon = format!("https://s3.{region}.amazonaws.com");
        let url = Url::parse(endpoint.unwrap_or(&amazon)).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https")
                && !url.as_str().contains(['@', '?', '#'])
                && url.as_str().len() <= 1024
                && url.as_str().parse::<http::Uri>().is_ok()
        });
        let endpoint = url.ok_or(InvalidBucket::Endpoint)?.as_str().trim_end_matches('/').into();
        Ok(Self {
            name: name.into(),
            endpoint,
            region: region.into(),
            keys: None,
            is_read_only: false,
        })
    }

    /// Sets the access key's id and secret, and its session token if it has one.
    pub fn with_keys(
        self,
        id: &str,
        secret: &str,
        token: Option<&str>,
    ) -> Result<Self, InvalidBucket> {
        let is_key = |key: &str| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        if ![id, secret].into_iter().chain(token).all(is_key) {
            return Err(InvalidBucket::Key);
        }
        let keys = Keys { id: id.into(), secret: secret.into(), token: token.map(Into::into) };
        Ok(Self { keys: Some(keys), ..self })
    }

    /// Whether puts and deletes are refused, whatever the keys allow.
    #[must_use]
    pub fn read_only(self, is_read_only: bool) -> Self {
        Self { is_read_only, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

fn is_word(text: &str, marks: &[u8]) -> bool {
    text.len() <= 255
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Bucket");
        fields.field("name", &self.name).field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}
