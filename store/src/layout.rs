//! The format version of a data folder, and the names at its top level that several modules use.

/// The version of everything in the data folder. Any change that an older release would misread
/// raises it, and comes with a migration.
pub(crate) const FORMAT: u64 = 1;

pub(crate) const LOCK: &str = "lock";
pub(crate) const REGISTRY: &str = "registry.redb";
pub(crate) const CODE: &str = "code";

/// The staging folder of a restore. No worker starts while it exists.
pub(crate) const RESTORING: &str = "restoring";

/// The subfolder that holds a data folder for each tenant other than the default one.
pub const TENANTS: &str = "tenants";
