//! The reply to `POST /v1/verify`.

use dandelion_service::maintenance::Verified;
use serde::{Deserialize, Serialize};

/// What a check of all that is stored has found.
#[derive(Debug, Serialize, Deserialize)]
pub struct VerifyView {
    /// A result for each tenant that was checked.
    pub tenants: Vec<Verified>,
}
