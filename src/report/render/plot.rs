//! The geometry of the HTML report's plots. Positions are percentages, so that a plot fills any
//! width while its text keeps its size.

use super::tables::figure;
use crate::report::format::{HistogramReport, Report, SearchReport, UnitReport};
use crate::wording::{self, decibels};

pub struct Plot {
    /// From the top.
    pub y_ticks: Vec<Label>,
    pub x_ticks: Vec<Label>,
    pub series: Vec<Series>,
}

pub struct Label {
    pub at: String,
    pub text: String,
}

pub struct Series {
    pub class: &'static str,
    pub title: &'static str,
    /// SVG points; empty if the marks are not joined.
    pub line: String,
    pub marks: Vec<Mark>,
}

pub struct Mark {
    pub x: String,
    pub y: String,
    pub title: String,
    /// The position of the unit that the mark stands for.
    pub unit: Option<usize>,
}

/// Maps decibels to the height of a plot.
struct Scale {
    low: f64,
    high: f64,
    step: f64,
}

impl Scale {
    fn covering(values: impl Iterator<Item = f64>) -> Option<Self> {
        let (low, high) = values
            .filter(|value| value.is_finite())
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let step = [2.0, 5.0, 10.0, 20.0].into_iter().find(|step| high - low <= 6.0 * step).unwrap_or(50.0);
        Some(Self { low: (low / step).floor() * step, high: ((high / step).floor() + 1.0) * step, step })
    }

    fn place(&self, value: f64) -> f64 {
        100.0 * (self.high - value) / (self.high - self.low)
    }

    fn ticks(&self) -> Vec<Label> {
        let values = (0..).map(|tick| self.high - f64::from(tick) * self.step).take_while(|&value| value >= self.low);
        values.map(|value| Label { at: spell(self.place(value)), text: format!("{value} dB") }).collect()
    }

    fn series(
        &self,
        class: &'static str,
        title: &'static str,
        is_joined: bool,
        points: impl Iterator<Item = (f64, f64, String, Option<usize>)>,
    ) -> Series {
        let finite = points.filter(|(_, value, ..)| value.is_finite());
        let marks = finite.map(|(x, value, name, unit)| Mark {
            x: spell(x),
            y: spell(self.place(value)),
            title: format!("{name}: {}", decibels(value)),
            unit,
        });
        let marks: Vec<_> = marks.collect();
        let line = marks.iter().filter(|_| is_joined).map(|mark| format!("{},{} ", mark.x, mark.y)).collect();
        Series { class, title, line, marks }
    }
}

fn spell(position: f64) -> String {
    format!("{position:.2}")
}

pub fn error_by_depth(report: &Report) -> Option<Plot> {
    type Figure = fn(&UnitReport) -> Option<f64>;
    let figures: [(_, _, Figure); 3] = [
        ("accumulated", "Accumulated", |unit| unit.accumulated_sqnr_db),
        ("own", "Own error", |unit| unit.sqnr_db),
        ("effect", "Effect on output", |unit| unit.effect_db),
    ];
    let units = &report.units;
    let scale = Scale::covering(figures.iter().flat_map(|(.., figure)| units.iter().filter_map(figure)))?;
    let x = |position: usize| 100.0 * (position as f64 + 0.5) / units.len() as f64;
    let series = figures.map(|(class, title, figure)| {
        let points = units
            .iter()
            .enumerate()
            .filter_map(|(position, unit)| Some((x(position), figure(unit)?, unit.name.clone(), Some(position))));
        scale.series(class, title, class == "accumulated", points)
    });
    let labelled = (0..units.len()).step_by(units.len().div_ceil(4));
    let x_ticks =
        labelled.map(|position| Label { at: spell(x(position)), text: units[position].name.clone() }).collect();
    Some(Plot { y_ticks: scale.ticks(), x_ticks, series: series.into() })
}

pub fn search_curve(search: &SearchReport) -> Option<Plot> {
    let curve = &search.curve;
    let scale = Scale::covering(curve.iter().map(|point| point.sqnr_db))?;
    let sizes = || curve.iter().map(|point| point.weight_bytes);
    let (least, most) = (sizes().min()?, sizes().max()?);
    let x = |bytes: u64| 5.0 + 90.0 * (bytes - least) as f64 / (most - least).max(1) as f64;
    let points = |shown: &dyn Fn(usize) -> bool| {
        let shown = curve.iter().enumerate().filter(|(position, _)| shown(*position));
        let name =
            |bytes: u64, raised: usize| format!("{}, {} raised", wording::bytes(bytes), wording::count(raised, "unit"));
        shown
            .map(|(_, point)| {
                (x(point.weight_bytes), point.sqnr_db, name(point.weight_bytes, point.raised_units), None)
            })
            .collect::<Vec<_>>()
            .into_iter()
    };
    let series = vec![
        scale.series("accumulated", "Predicted", true, points(&|position| !curve[position].is_measured)),
        scale.series(
            "own",
            "Measured",
            false,
            points(&|position| curve[position].is_measured && position != search.chosen),
        ),
        scale.series("effect", "Chosen", false, points(&|position| position == search.chosen)),
    ];
    let x_ticks =
        [least, least.midpoint(most), most].map(|bytes| Label { at: spell(x(bytes)), text: wording::bytes(bytes) });
    Some(Plot { y_ticks: scale.ticks(), x_ticks: x_ticks.into(), series })
}

/// A histogram with logarithmic heights, in a box 100 wide and 30 high.
pub struct Bars {
    pub outline: String,
    /// The left edge and the width of the chosen range.
    pub window: Option<[String; 2]>,
    pub ends: [String; 2],
}

pub fn bars(histogram: &HistogramReport, range: Option<[f32; 2]>) -> Bars {
    let range = range.map(|range| range.map(f64::from));
    let [low, high] =
        range.map_or([histogram.min, histogram.max], |[min, max]| [histogram.min.min(min), histogram.max.max(max)]);
    let x = |value: f64| 100.0 * (value - low) / (high - low);
    let tallest = (histogram.counts.iter().copied().max().unwrap_or(1) as f64).ln_1p();
    let width = (histogram.max - histogram.min) / histogram.counts.len() as f64;
    let steps = histogram.counts.iter().zip(1..).map(|(&count, end)| {
        format!(
            "V{:.0}H{:.1}",
            30.0 - 28.0 * (count as f64).ln_1p() / tallest,
            x(histogram.min + f64::from(end) * width)
        )
    });
    Bars {
        outline: format!("M{:.1} 30{}V30Z", x(histogram.min), steps.collect::<String>()),
        window: range.map(|[min, max]| [spell(x(min)), spell(x(max) - x(min))]),
        ends: [low, high].map(figure),
    }
}
