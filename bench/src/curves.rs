//! Latency against load on one backend, as a table and as a picture.

use std::fmt;

use anyhow::Result;
use plotters::prelude::*;

use crate::unit::Unit;

/// Colour-blind readers can tell these apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(0, 158, 115), RGBColor(230, 159, 0), RGBColor(204, 121, 167)];

pub struct Curves {
    pub backend: &'static str,
    pub is_emulated: bool,
    /// The offered loads, in requests a second, in ascending order.
    pub rates: Vec<f64>,
    pub mixes: Vec<Mix>,
}

/// The results for one mix of hot and cold calls.
pub struct Mix {
    /// The percentage of hot calls.
    pub hot: usize,
    /// The highest throughput, in requests a second.
    pub peak: f64,
    /// p50 and p99 in seconds, at each rate.
    pub latencies: Vec<[f64; 2]>,
}

impl Curves {
    pub fn title(&self) -> String {
        let emulated = if self.is_emulated { " (emulated)" } else { "" };
        format!("128×128 product on {}{emulated}", self.backend)
    }

    /// Plots p50 and p99 side by side, on one logarithmic scale.
    pub fn svg(&self) -> Result<String> {
        let all = || self.mixes.iter().flat_map(|mix| &mix.latencies).flatten().map(|it| it * 1e3);
        let milliseconds = all().fold(f64::MAX, f64::min) / 1.5..all().fold(0.0, f64::max) * 1.5;
        let rates = 0.0..self.rates.last().unwrap_or(&1.0) * 1.05;

        let mut svg = String::new();
        let whole = SVGBackend::with_string(&mut svg, (880, 320)).into_drawing_area();
        whole.fill(&WHITE)?;
        for (side, area) in whole.split_evenly((1, 2)).into_iter().enumerate() {
            let mut chart = ChartBuilder::on(&area)
                .caption(format!("{}, {}", self.title(), ["p50", "p99"][side]), ("sans-serif", 18))
                .margin(12)
                .x_label_area_size(40)
                .y_label_area_size(52)
                .build_cartesian_2d(rates.clone(), milliseconds.clone().log_scale())?;
            chart
                .configure_mesh()
                .light_line_style(TRANSPARENT)
                .label_style(("sans-serif", 14))
                .x_desc("requests a second")
                .y_desc("milliseconds")
                .x_labels(7)
                .x_label_formatter(&|rate| format!("{rate:.0}"))
                .y_label_formatter(&label)
                .draw()?;
            for (mix, colour) in self.mixes.iter().zip(COLOURS) {
                let times = mix.latencies.iter().map(|both| both[side] * 1e3);
                let points = self.rates.iter().copied().zip(times);
                let style = colour.filled().stroke_width(2);
                chart
                    .draw_series(LineSeries::new(points, style).point_size(3))?
                    .label(format!("{}% hot, peak {}", mix.hot, Unit::PerSecond.show(mix.peak)))
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
            }
            if side == 0 {
                chart
                    .configure_series_labels()
                    .position(SeriesLabelPosition::UpperLeft)
                    .label_font(("sans-serif", 14))
                    .background_style(WHITE.mix(0.8))
                    .draw()?;
            }
        }
        whole.present()?;
        drop(whole);
        Ok(svg)
    }
}

/// On a logarithmic axis, only 1, 2 and 5 times a power of ten have room for a label.
fn label(time: &f64) -> String {
    let text = ((time * 100.0).round() / 100.0).to_string();
    if matches!(text.trim_matches(['0', '.']), "1" | "2" | "5") { text } else { String::new() }
}

impl fmt::Display for Curves {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, open-loop load; p50 / p99:\n\n| Hot | Peak |", self.title())?;
        self.rates.iter().try_for_each(|rate| write!(f, " At {rate:.0}/s |"))?;
        writeln!(f, "\n|---|---|{}", "---|".repeat(self.rates.len()))?;
        for Mix { hot, peak, latencies } in &self.mixes {
            write!(f, "| {hot}% | {} |", Unit::PerSecond.show(*peak))?;
            for both in latencies {
                write!(f, " {} |", both.map(|it| Unit::Seconds.show(it)).join(" / "))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_and_the_picture_have_every_point() {
        let mix = |hot, slow: f64| Mix {
            hot,
            peak: 900.0 / slow,
            latencies: vec![[1e-3 * slow, 2e-3 * slow], [3e-3 * slow, 0.05 * slow]],
        };
        let mixes = vec![mix(100, 1.0), mix(0, 2.0)];
        let curves = Curves { backend: "mmu", is_emulated: false, rates: vec![90.0, 800.0], mixes };
        let (table, svg) = (curves.to_string(), curves.svg().unwrap());
        assert!(
            table.ends_with("| 0% | 450/s | 2.00 ms / 4.00 ms | 6.00 ms / 100 ms |\n"),
            "{table}"
        );
        assert!(svg.contains("0% hot, peak 450/s"), "{svg}");
        assert_eq!(svg.matches("<circle").count(), 8);
    }
}
