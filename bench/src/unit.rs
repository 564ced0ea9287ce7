//! Formats a figure with its unit.

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    PerSecond,
    Bytes,
    BytesPerSecond,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        let digits = |value: f64| {
            format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
        };
        match self {
            Self::Seconds if value < 1e-3 => format!("{} µs", digits(value * 1e6)),
            Self::Seconds if value < 1.0 => format!("{} ms", digits(value * 1e3)),
            Self::Seconds => format!("{} s", digits(value)),
            Self::PerSecond => format!("{value:.0}/s"),
            Self::Bytes if value < f64::from(1 << 20) => format!("{} KiB", digits(value / 1024.0)),
            Self::Bytes => format!("{} MiB", digits(value / f64::from(1 << 20))),
            Self::BytesPerSecond => format!("{} GiB/s", digits(value / f64::from(1 << 30))),
        }
    }
}
