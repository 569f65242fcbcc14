//! Line charts.

use omega_api::text::{printable, shortened};
use plotters::prelude::*;

use super::{Case, Figures, Report, Sample, rounded};
use crate::scenario::number;

const SIZE: (u32, u32) = (720, 380);
const LEGEND_WIDTH: u32 = 190;
const MAX_SERIES: usize = 16;
const MAX_NAME_CHARS: usize = 24;
const COLOURS: [RGBColor; 8] = [
    RGBColor(0x3b, 0x6f, 0xe8),
    RGBColor(0xee, 0x9a, 0x1f),
    RGBColor(0x12, 0xa5, 0x94),
    RGBColor(0x95, 0x58, 0xd9),
    RGBColor(0xd6, 0x3b, 0x4f),
    RGBColor(0x7a, 0xa5, 0x26),
    RGBColor(0x33, 0x3d, 0x4d),
    RGBColor(0xdd, 0x63, 0xa8),
];
/// Values that span this factor get a logarithmic axis.
const WIDE_SPAN: f64 = 50.0;
/// The lowest value that a logarithmic axis shows. Smaller values lie on its edge.
const FLOOR: f64 = 1e-3;
/// A line with more points than this has no dots.
const MAX_DOTS: usize = 30;

type Series = (String, Vec<(f64, f64)>);

/// A chart, ready to be drawn.
#[derive(Clone, Debug)]
pub struct Plot {
    title: String,
    x_label: String,
    series: Vec<Series>,
    /// This is false for plots over time or over a percentage.
    may_be_logarithmic: bool,
}

struct Axis {
    range: std::ops::Range<f64>,
    is_logarithmic: bool,
}

impl Axis {
    fn of(values: impl Iterator<Item = f64> + Clone, may_be_logarithmic: bool, starts_at_zero: bool) -> Axis {
        let (low, high) = (values.clone().fold(f64::INFINITY, f64::min), values.fold(0.0, f64::max));
        if may_be_logarithmic && high > WIDE_SPAN * low.max(FLOOR) && high > 1.0 {
            return Axis { range: low.max(FLOOR).log10().floor()..high.log10().ceil(), is_logarithmic: true };
        }
        let start = if starts_at_zero || low >= high { 0.0 } else { low };
        Axis { range: start..if high > 0.0 { high + 0.03 * (high - start) } else { 1.0 }, is_logarithmic: false }
    }

    fn position(&self, value: f64) -> f64 {
        if self.is_logarithmic { value.max(FLOOR).log10() } else { value }
    }

    fn labels(&self) -> usize {
        if self.is_logarithmic { (self.range.end - self.range.start) as usize + 1 } else { 7 }
    }

    fn label(&self, position: f64) -> String {
        let text = rounded(if self.is_logarithmic { 10f64.powf(position) } else { position });
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
    }
}

impl Plot {
    #[doc(hidden)]
    pub fn new(title: &str, x_label: &str, mut series: Vec<Series>, may_be_logarithmic: bool) -> Plot {
        series.iter_mut().for_each(|(_, points)| points.retain(|(x, y)| x.is_finite() && y.is_finite()));
        let title = match series.len() > MAX_SERIES {
            true => format!("{title} (the first {MAX_SERIES})"),
            false => title.into(),
        };
        series.truncate(MAX_SERIES);
        Plot { title: printable(&title), x_label: printable(x_label), series, may_be_logarithmic }
    }

    /// Returns a file name made of the title's letters and digits, such as `service-conflict-fraction.svg`.
    pub fn file_name(&self) -> String {
        let words = self.title.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        Vec::from_iter(words).join("-").to_lowercase() + ".svg"
    }

    /// Returns a complete SVG document with a white background.
    pub fn to_svg(&self) -> String {
        let mut svg = String::new();
        self.draw(&mut svg).expect("a chart in memory, with finite points");
        svg
    }

    fn draw(&self, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
        let points = self.series.iter().flat_map(|(_, points)| points);
        let x = Axis::of(points.clone().map(|point| point.0), self.may_be_logarithmic, false);
        let y = Axis::of(points.map(|point| point.1), self.may_be_logarithmic, true);
        let (area, font) = (SVGBackend::with_string(svg, SIZE).into_drawing_area(), |size| ("sans-serif", size));
        area.fill(&WHITE)?;
        let (left, legend) = area.split_horizontally(SIZE.0 - LEGEND_WIDTH);
        let mut chart = ChartBuilder::on(&left)
            .caption(&self.title, font(20))
            .margin(14)
            .x_label_area_size(42)
            .y_label_area_size(52)
            .build_cartesian_2d(x.range.clone(), y.range.clone())?;
        (chart.configure_mesh().max_light_lines(0).bold_line_style(BLACK.mix(0.1)).label_style(font(15)))
            .x_desc(&self.x_label)
            .x_labels(x.labels())
            .y_labels(y.labels())
            .x_label_formatter(&|position| x.label(*position))
            .y_label_formatter(&|position| y.label(*position))
            .draw()?;
        for (index, (name, points)) in self.series.iter().enumerate() {
            let colour = COLOURS[index % COLOURS.len()].mix(if index < COLOURS.len() { 1.0 } else { 0.45 });
            let line = LineSeries::new(
                points.iter().map(|it| (x.position(it.0), y.position(it.1))),
                colour.filled().stroke_width(2),
            );
            chart.draw_series(line.point_size(if points.len() > MAX_DOTS { 0 } else { 2 }))?;
            let top = 50 + 20 * index as i32;
            legend.draw(&PathElement::new([(0, top + 6), (18, top + 6)], colour.stroke_width(3)))?;
            legend.draw(&Text::new(shortened(&printable(name), MAX_NAME_CHARS), (24, top), font(15)))?;
        }
        Ok(area.present()?)
    }
}

impl Report {
    /// Returns the report's plots. For a sweep over numbers, they show each scheduler's main figures along the sweep.
    /// Otherwise they show the first seed's run over time.
    pub fn plots(&self) -> Vec<Plot> {
        let values: Option<Vec<f64>> = self.cases.iter().map(|case| number(case.value.as_ref()?)).collect();
        match self.sweep.as_ref().zip(values) {
            Some((label, values)) => self.along_the_sweep(label, &values),
            None => self.over_time(),
        }
    }

    fn along_the_sweep(&self, label: &str, values: &[f64]) -> Vec<Plot> {
        type Measure = fn(&Figures) -> f64;
        let measures: [(&str, Measure); 6] = [
            ("mean wait in seconds", |it| it.wait_mean_s),
            // From a job's arrival until its last pod is placed. The wait ends earlier, at the first attempt that finds
            // room for any pod.
            ("mean start in seconds", |it| it.start_mean_s),
            ("busyness", |it| it.busyness),
            ("conflict fraction", |it| it.conflict_fraction),
            ("mean completion in seconds", |it| it.completion_mean_s),
            ("mean slowdown", |it| it.slowdown_mean),
        ];
        let cases = Vec::from_iter(self.cases.iter().zip(values.iter().copied()));
        let plot = |scheduler: &str, (title, measure): (&str, Measure)| {
            let line = |cases: &[(&Case, f64)]| {
                let points = cases.iter().filter_map(|(case, x)| Some((*x, measure(case.schedulers.get(scheduler)?))));
                let name = Some(cases[0].0.variant.as_str()).filter(|name| !name.is_empty()).unwrap_or(scheduler);
                (name.to_owned(), points.collect())
            };
            let series = cases.chunk_by(|a, b| a.0.variant == b.0.variant).map(line).collect();
            Plot::new(&format!("{scheduler}: {title}"), label, series, true)
        };
        let schedulers = self.cases.iter().take(1).flat_map(|case| case.schedulers.keys());
        let plots = schedulers.flat_map(|scheduler| measures.map(|measure| plot(scheduler, measure)));
        plots.filter(|plot| plot.series.iter().any(|(_, points)| !points.is_empty())).collect()
    }

    fn over_time(&self) -> Vec<Plot> {
        let longest = self.cases.iter().filter_map(|case| Some(case.runs.first()?.seconds)).fold(0.0, f64::max);
        let units = [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0)];
        let (unit, seconds) =
            units.into_iter().find(|(_, seconds)| longest > 3.0 * seconds).unwrap_or(("seconds", 1.0));
        let plot = |title: &str, measure: fn(&Sample) -> f64| {
            let line = |case: &Case| {
                let name =
                    format!("{} {}", case.variant, case.value.as_ref().map(omega_api::text::plain).unwrap_or_default());
                let name = Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or(&self.name).to_owned();
                (
                    name,
                    case.runs
                        .iter()
                        .take(1)
                        .flat_map(|run| &run.timeline)
                        .map(|it| (it.seconds / seconds, measure(it)))
                        .collect(),
                )
            };
            Plot::new(title, unit, self.cases.iter().map(line).collect(), false)
        };
        vec![plot("Percent of CPU taken", |it| 100.0 * it.cpu_utilisation), plot("Waiting pods", |it| it.waiting_pods)]
    }
}
