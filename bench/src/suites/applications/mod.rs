//! The applications by which serverless systems are judged, each beside its usual baseline.

pub mod bulk;
pub mod bursts;
pub mod c_build;
pub mod polybench;
pub mod social;
