//! The buckets that the S3 functions may reach, from a TOML table or from `--s3-bucket`.

use std::env;

use dandelion_dispatcher::io::{Bucket, InvalidBucket};

use super::source::read_from;
use crate::failure::{Failure, Result};
use crate::toml_file::{Key, TomlFile, Value};

const EXAMPLE: &str = r#"buckets.NAME = { region = "eu-central-1" }"#;
const KEYS: [&str; 6] =
    ["endpoint", "region", "access_key_id", "secret_access_key", "session_token", "read_only"];

#[derive(clap::Args)]
pub struct BucketFlags {
    /// A bucket that compositions may use, with the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    s3_bucket: Vec<String>,
    /// Where those buckets are [default: $AWS_ENDPOINT_URL_S3, $AWS_ENDPOINT_URL, or Amazon's]
    #[arg(long, value_name = "URL")]
    s3_endpoint: Option<String>,
    /// Their region [default: $AWS_REGION, $AWS_DEFAULT_REGION, or us-east-1]
    #[arg(long, value_name = "REGION")]
    s3_region: Option<String>,
}

impl BucketFlags {
    /// Adds its buckets to those of `--secrets`.
    pub fn add_to(&self, buckets: &mut Vec<Bucket>) -> Result {
        let variable =
            |name| env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        let setting = |flag: &Option<String>, names: [_; 2]| {
            flag.clone().or_else(|| names.into_iter().find_map(variable))
        };
        let endpoint = setting(&self.s3_endpoint, ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
        let region = setting(&self.s3_region, ["AWS_REGION", "AWS_DEFAULT_REGION"]);
        let keys =
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(variable);
        for name in self.s3_bucket.iter().map(|name| name.trim()) {
            if buckets.iter().any(|bucket| bucket.name() == name) {
                return Err(Failure::invalid(format!(
                    "the bucket `{name}` is configured twice; keep one"
                )));
            }
            let bucket = bucket(name, &endpoint, &region, &keys).map_err(|error| {
                Failure::invalid(match error {
                    Some(error @ InvalidBucket::Name) => format!("--s3-bucket {name}: {error}"),
                    Some(error @ InvalidBucket::Endpoint) => {
                        format!("in --s3-endpoint or AWS_ENDPOINT_URL: {error}")
                    }
                    Some(error @ InvalidBucket::Region) => {
                        format!("in --s3-region or AWS_REGION: {error}")
                    }
                    Some(error) => format!("in the AWS_ variables: {error}"),
                    None => {
                        "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or no key at all"
                            .into()
                    }
                })
            })?;
            buckets.push(bucket);
        }
        Ok(())
    }
}

/// The error is `None` if only some of the keys are given.
fn bucket(
    name: &str,
    endpoint: &Option<String>,
    region: &Option<String>,
    keys: &[Option<String>; 3],
) -> Result<Bucket, Option<InvalidBucket>> {
    let bucket = Bucket::new(name, endpoint.as_deref(), region.as_deref())?;
    match keys {
        [Some(id), Some(secret), token] => Ok(bucket.with_keys(id, secret, token.as_deref())?),
        [None, None, None] => Ok(bucket),
        _ => Err(None),
    }
}

pub fn of_table(file: &TomlFile, table: &Value) -> Vec<Bucket> {
    let entries = file.table(table, EXAMPLE).into_iter().flatten();
    entries.filter_map(|(name, value)| read(file, name, value)).collect()
}

fn read(file: &TomlFile, name: &Key, whole: &Value) -> Option<Bucket> {
    let (table, before) = (file.table(whole, EXAMPLE)?, file.mistakes());
    let (mut endpoint, mut region, mut is_read_only) = (None, None, false);
    let mut keys = [None, None, None];
    for (key, value) in table {
        let text = || file.scalar(value, |text| Ok::<_, String>(text.trim().to_owned()));
        match &*key.get_ref().replace('-', "_") {
            "endpoint" => endpoint = text(),
            "region" => region = text(),
            "access_key_id" => keys[0] = read_key(file, value),
            "secret_access_key" => keys[1] = read_key(file, value),
            "session_token" => keys[2] = read_key(file, value),
            "read_only" => is_read_only = file.boolean(value).unwrap_or_default(),
            word if value.get_ref().is_table()
                && !word.contains("key")
                && !word.contains("token") =>
            {
                let help = format!(
                    r#"put a name with dots in quotes: buckets."{}.{word}""#,
                    name.get_ref()
                );
                file.complain(key.span(), format!("unknown key `{word}`"), help);
            }
            _ => file.unknown_key(key, &KEYS),
        }
    }
    if file.mistakes() > before {
        return None;
    }
    let complain = |error: Option<InvalidBucket>| {
        let culprit = match error {
            Some(InvalidBucket::Endpoint) => table.get("endpoint"),
            Some(InvalidBucket::Region) => table.get("region"),
            _ => None,
        };
        let missing =
            "a key is missing; give both `access_key_id` and `secret_access_key`, or no key at all";
        let error = error.map_or(missing.into(), |error| error.to_string());
        file.complain_with(culprit.map_or(name.span(), Value::span), &error);
    };
    let bucket = bucket(name.get_ref(), &endpoint, &region, &keys).map_err(complain).ok()?;
    Some(bucket.read_only(is_read_only))
}

fn read_key(file: &TomlFile, value: &Value) -> Option<String> {
    let mut entries = value.get_ref().as_table().into_iter().flatten();
    match (entries.next(), entries.next()) {
        (Some((source, place)), None) if matches!(&**source.get_ref(), "env" | "file") => {
            read_from(file, "key", source.get_ref(), place)
        }
        _ => {
            let help = r#"write { env = "VARIABLE" } or { file = "PATH" }"#;
            file.complain(value.span(), "a key is read from a variable or a file", help);
            None
        }
    }
}
