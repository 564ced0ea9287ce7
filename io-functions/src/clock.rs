//! `system_Time`: the real time, as an input.

use std::time::{SystemTime, UNIX_EPOCH};

use dandelion_data::{Item, Set};

use crate::{IoCall, IoError, IoFunction, IoFuture};

pub(crate) struct Clock;

impl IoFunction for Clock {
    fn name(&self) -> &str {
        "system_Time"
    }

    fn inputs(&self) -> &[&str] {
        &[]
    }

    fn outputs(&self) -> &[&str] {
        &["time", "nanoseconds"]
    }

    fn call(&self, _: IoCall) -> IoFuture<'_> {
        Box::pin(async { describe(SystemTime::now()) })
    }
}

fn describe(time: SystemTime) -> Result<Vec<Set>, IoError> {
    // This is checked first, because `humantime` panics on a time before 1970.
    let unix = time
        .duration_since(UNIX_EPOCH)
        .map_err(|_| IoError::Failed("the worker's clock is set before 1970".into()))?;
    let texts = [humantime::format_rfc3339_nanos(time).to_string(), unix.as_nanos().to_string()];
    Ok(texts.map(|text| Item::new(text).into()).into())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn both_forms_name_the_same_instant_with_all_nine_digits() {
        let sets = describe(UNIX_EPOCH + Duration::new(1_709_164_800, 500)).unwrap();
        assert_eq!(sets[0][0].data(), "2024-02-29T00:00:00.000000500Z");
        assert_eq!(sets[1][0].data(), "1709164800000000500");
        assert!(describe(UNIX_EPOCH - Duration::from_secs(1)).is_err());
    }
}
