//! The geometry of the HTML report's plots. Positions are percentages, so that a plot fills any
//! width while its text keeps its size.

use super::tables::figure;
use crate::report::format::{CurvePoint, HistogramReport, Report, SearchReport, UnitReport};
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

/// What the decibels of a plot stand for.
#[derive(Clone, Copy)]
enum Measure {
    Sqnr,
    /// Ten times the logarithm, so that equal ratios are equal heights.
    Kl,
}

impl Measure {
    fn spell(self, value: f64) -> String {
        match self {
            Self::Sqnr => decibels(value),
            Self::Kl => format!("KL {}", figure(10f64.powf(value / 10.0))),
        }
    }
}

/// Maps decibels to the height of a plot.
struct Scale {
    measure: Measure,
    low: f64,
    high: f64,
    step: f64,
}

impl Scale {
    fn covering(measure: Measure, values: impl Iterator<Item = f64>) -> Option<Self> {
        let (low, high) = values
            .filter(|value| value.is_finite())
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let step = [2.0, 5.0, 10.0, 20.0].into_iter().find(|step| high - low <= 6.0 * step).unwrap_or(50.0);
        Some(Self { measure, low: (low / step).floor() * step, high: ((high / step).floor() + 1.0) * step, step })
    }

    fn place(&self, value: f64) -> f64 {
        100.0 * (self.high - value) / (self.high - self.low)
    }

    fn ticks(&self) -> Vec<Label> {
        let values = (0..).map(|tick| self.high - f64::from(tick) * self.step).take_while(|&value| value >= self.low);
        let text = |value: f64| match self.measure {
            Measure::Sqnr => format!("{value} dB"),
            Measure::Kl => format!("{:.0e}", 10f64.powf(value / 10.0)),
        };
        values.map(|value| Label { at: spell(self.place(value)), text: text(value) }).collect()
    }

    /// Marks for the points that have a finite value, not joined by a line.
    fn series(&self, class: &'static str, title: &'static str, points: Vec<Point>) -> Series {
        let mark = |Point { x, decibels, name, unit }| Mark {
            x: spell(x),
            y: spell(self.place(decibels)),
            title: format!("{name}: {}", self.measure.spell(decibels)),
            unit,
        };
        let marks = points.into_iter().filter(|point| point.decibels.is_finite()).map(mark).collect();
        Series { class, title, line: String::new(), marks }
    }
}

/// What a [`Mark`] is made from.
struct Point {
    x: f64,
    decibels: f64,
    name: String,
    unit: Option<usize>,
}

impl Series {
    fn joined(self) -> Self {
        Self { line: self.marks.iter().map(|mark| format!("{},{} ", mark.x, mark.y)).collect(), ..self }
    }
}

fn spell(position: f64) -> String {
    format!("{position:.2}")
}

pub fn error_by_depth(report: &Report) -> Option<Plot> {
    let units = &report.units;
    let all_figures = units.iter().flat_map(|unit| [unit.accumulated_sqnr_db, unit.sqnr_db, unit.effect_db]);
    let scale = Scale::covering(Measure::Sqnr, all_figures.flatten())?;
    let x = |position: usize| 100.0 * (position as f64 + 0.5) / units.len() as f64;
    let points = |figure: fn(&UnitReport) -> Option<f64>| {
        let point = |(position, unit): (usize, &UnitReport)| {
            Some(Point { x: x(position), decibels: figure(unit)?, name: unit.name.clone(), unit: Some(position) })
        };
        units.iter().enumerate().filter_map(point).collect()
    };
    let series = [
        scale.series("accumulated", "Accumulated", points(|unit| unit.accumulated_sqnr_db)).joined(),
        scale.series("own", "Own error", points(|unit| unit.sqnr_db)),
        scale.series("effect", "Effect on output", points(|unit| unit.effect_db)),
    ];
    let labelled = (0..units.len()).step_by(units.len().div_ceil(4));
    let x_ticks =
        labelled.map(|position| Label { at: spell(x(position)), text: units[position].name.clone() }).collect();
    Some(Plot { y_ticks: scale.ticks(), x_ticks, series: series.into() })
}

pub fn search_curve(search: &SearchReport) -> Option<Plot> {
    let curve = &search.curve;
    let measure = if curve.iter().all(|point| point.kl.is_some()) { Measure::Kl } else { Measure::Sqnr };
    let height = |point: &CurvePoint| point.kl.map_or(point.sqnr_db, |kl| 10.0 * kl.log10());
    let scale = Scale::covering(measure, curve.iter().map(height))?;
    let sizes = || curve.iter().map(|point| point.weight_bytes);
    let (least, most) = (sizes().min()?, sizes().max()?);
    let x = |bytes: u64| 5.0 + 90.0 * (bytes - least) as f64 / (most - least).max(1) as f64;

    let (mut predicted, mut measured, mut chosen) = (Vec::new(), Vec::new(), Vec::new());
    for (position, step) in curve.iter().enumerate() {
        let name =
            format!("{}, {} raised", wording::bytes(step.weight_bytes), wording::count(step.raised_units, "unit"));
        let point = Point { x: x(step.weight_bytes), decibels: height(step), name, unit: None };
        if position == search.chosen {
            chosen.push(point);
        } else if step.is_measured {
            measured.push(point);
        } else {
            predicted.push(point);
        }
    }
    let series = vec![
        scale.series("accumulated", "Predicted", predicted).joined(),
        scale.series("own", "Measured", measured),
        scale.series("effect", "Chosen", chosen),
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
