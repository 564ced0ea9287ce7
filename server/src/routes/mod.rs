//! The handlers of `/v1` and `/metrics`, to which the router passes authenticated requests.

pub(crate) mod backup;
pub(crate) mod code;
pub(crate) mod invoke;
pub(crate) mod monitoring;
pub(crate) mod objects;
pub(crate) mod registry;
pub(crate) mod runs;
pub(crate) mod state;
pub(crate) mod versions;
