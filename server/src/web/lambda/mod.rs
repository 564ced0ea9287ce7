//! Plays API Gateway, with its payload format 2.0, for a function with the setting `lambda`. The function itself
//! only ever takes JSON and gives JSON.

mod event;
mod result;

use dandelion_dispatcher::Target;
use dandelion_service::TargetExt;

pub(super) use event::event;
pub(super) use result::response;

/// The largest body of a request or a response. Each is copied into JSON in memory. AWS's limit is 6 MB.
const MAX_BODY: usize = 128 << 20;

#[inline]
pub(super) fn applies_to(target: &Target) -> bool {
    target.spec().entry.function().is_some_and(|it| it.config.lambda)
}
