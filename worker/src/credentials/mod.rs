//! Reads tokens, secrets and the keys of buckets, from the files of `--secrets` and `--tenants`.

pub mod buckets;
pub mod secrets;
pub mod source;
