//! The formats of requests and replies, defined once for the server and its clients.
//!
//! A type that ends in `View` is the JSON of a reply. Nothing here depends on a connection or a
//! tenant.

mod app;
mod cluster;
mod code;
pub mod headers;
mod logs;
mod objects;
mod problem;
mod raw;
mod registry;
mod runs;
mod sets;
mod sets_builder;
mod settings;
mod state;
mod timing;
mod traces;
mod usage;
mod verify;
mod versions;

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, PAD};

pub use app::{AppBody, AppComposition, AppFunction};
pub use cluster::{ClusterView, WorkerView};
pub use code::{BUNDLE, BundleBody, CodeBody, Hashes};
pub use logs::{LineView, LogPage, MAX_LINES};
pub use objects::{
    CollectedView, DamageView, OBJECT_TYPE, ObjectPage, ObjectView, StoredView, VerifiedView,
    parse_id,
};
pub use problem::Problem;
pub use raw::Raw;
pub use registry::{
    AppView, Apps, CompositionView, Compositions, FunctionView, Functions, ImplementationView,
    LayerView, PortView, PortsView,
};
pub use runs::{RunPage, RunStatus, RunView, SucceededRun};
pub use sets::{SETS_TYPE, decode_sets, write_sets};
pub use settings::{ADD, JsonSettings, settings_query};
pub use state::{
    Appended, BookView, Data, MessageView, Messages, Page, QueueView, QueuedView, RecordView,
    Records, Redelivered, Trimmed,
};
pub use timing::StepTiming;
pub(crate) use traces::{TracePage, TraceView};
pub use usage::{QuotasView, UsageView};
pub use verify::VerifyView;
pub use versions::{History, VersionView};

pub(crate) use app::decode_json;
pub(crate) use code::{Lookup, parse_hash};
pub(crate) use objects::named_object;
pub(crate) use problem::status_of;
pub(crate) use sets::{SetsOut, read_json_sets};
pub(crate) use sets_builder::{SetId, SetsBuilder};
pub(crate) use settings::QuerySettings;

/// The most entries on one page of a list, and so the greatest `limit`.
pub const MAX_PAGE: usize = 1000;

/// Writes padding, and reads with or without it.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    PAD.with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Ignores white space, since the `base64` command breaks its lines.
fn from_base64(text: String) -> Result<Vec<u8>, String> {
    let mut digits = text.into_bytes();
    digits.retain(|byte| !byte.is_ascii_whitespace());
    BASE64.decode(digits).map_err(|error| {
        format!("`base64` is not standard base64 ({})", error.to_string().trim_end_matches('.'))
    })
}
