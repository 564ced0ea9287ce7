//! The request rates of the worker and its peers, as a picture.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::unit::Unit;

pub struct Bar {
    pub name: &'static str,
    /// Whether each request gets memory of its own.
    pub is_fresh: bool,
    pub rate: f64,
}

const GROUPS: [(bool, &str, RGBColor); 2] = [
    (true, "Fresh memory for each request", RGBColor(0, 114, 178)),
    (false, "All requests share their memory", RGBColor(160, 160, 160)),
];

const ROW: i32 = 26;
const LEFT: i32 = 270;
const LONGEST: f64 = 400.0;

#[expect(clippy::cast_possible_truncation, reason = "pixels, rounded on purpose")]
pub fn svg(bars: &[Bar]) -> Result<String> {
    let (mut svg, most) = (String::new(), bars.iter().map(|bar| bar.rate).fold(1.0, f64::max));
    let height = u32::try_from(bars.len() + 2 * GROUPS.len())? * ROW.unsigned_abs();
    let area = SVGBackend::with_string(&mut svg, (760, height)).into_drawing_area();
    area.fill(&WHITE)?;
    let style = |weight, side| {
        TextStyle::from(("sans-serif", 18, weight).into_font()).pos(Pos::new(side, VPos::Center))
    };
    let mut y = ROW;
    for (is_fresh, title, colour) in GROUPS {
        area.draw_text(title, &style(FontStyle::Bold, HPos::Left), (LEFT, y))?;
        for bar in bars.iter().filter(|bar| bar.is_fresh == is_fresh) {
            y += ROW;
            let end = LEFT + 1 + (LONGEST * bar.rate / most) as i32;
            area.draw_text(bar.name, &style(FontStyle::Normal, HPos::Right), (LEFT - 10, y))?;
            area.draw(&Rectangle::new([(LEFT, y - 9), (end, y + 9)], colour.filled()))?;
            let rate = Unit::PerSecond.show(bar.rate);
            area.draw_text(&rate, &style(FontStyle::Normal, HPos::Left), (end + 8, y))?;
        }
        y += 3 * ROW / 2;
    }
    area.present()?;
    drop(area);
    Ok(svg)
}
