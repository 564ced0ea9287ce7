//! The formats of requests and replies, for the server and its clients alike.

mod app;
mod cluster;
mod gatherer;
mod objects;
mod problem;
mod raw;
mod runs;
mod sets;
mod settings;
mod state;
mod traces;
mod upkeep;
mod usage;
mod views;

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, PAD};

pub use app::{AppBody, AppComposition, AppFunction};
pub use cluster::{ClusterView, WorkerView};
pub use objects::{
    CollectedView, DamageView, OBJECT_TYPE, ObjectPage, ObjectView, StoredView, VerifiedView,
    parse_id,
};
pub use problem::Problem;
pub use raw::Raw;
pub use runs::{RunPage, RunView};
pub use sets::{SETS_TYPE, decode_sets, write_sets};
pub use settings::{JOINS, RUNTIMES, query_of_config};
pub use state::{BookView, Data, MessageView, Messages, Page, QueueView, RecordView, Records};
pub(crate) use traces::{TracePage, TraceView};
pub use upkeep::VerifyView;
pub use usage::{QuotasView, UsageView};
pub use views::{
    AppView, Apps, CompositionView, Compositions, FunctionView, Functions, ImplementationView,
    PortView, PortsView,
};

pub(crate) use gatherer::{Gatherer, SetId};
pub(crate) use objects::named_object;
pub(crate) use problem::status_of;
pub(crate) use sets::{SetsOut, gather_json};
pub(crate) use settings::Settings;

/// Writes padding, and reads with or without it.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    PAD.with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Ignores white space, since the `base64` command breaks its lines.
fn from_base64(mut text: String) -> Result<Vec<u8>, String> {
    let decoded = BASE64.decode(&text).or_else(|_| {
        text.retain(|c| !c.is_ascii_whitespace());
        BASE64.decode(&text)
    });
    decoded.map_err(|error| {
        format!("`base64` is not standard base64 ({})", error.to_string().trim_end_matches('.'))
    })
}

fn without_bom(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}
