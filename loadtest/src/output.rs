//! Reports as tables, and plots as SVG files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use serde::Serialize;
use serde_json::Value;

const PANEL_SIZE: (u32, u32) = (760, 230);

/// A column for each report, and a row for each figure that any of them has.
pub fn print_side_by_side<'a>(reports: impl IntoIterator<Item = (String, &'a (impl Serialize + 'a))>) -> Result<()> {
    let (mut headings, mut rows) = (String::new(), BTreeMap::<String, BTreeMap<usize, String>>::new());
    for (column, (heading, report)) in reports.into_iter().enumerate() {
        headings += &format!("{heading:>14}");
        let mut unseen = vec![(String::new(), serde_json::to_value(report)?)];
        while let Some((name, value)) = unseen.pop() {
            match value {
                Value::Object(parts) => {
                    unseen.extend(parts.into_iter().map(|(key, part)| (format!("{name} {key}"), part)))
                }
                Value::Null | Value::String(_) => {}
                figure => drop(rows.entry(name).or_default().insert(column, figure.to_string())),
            }
        }
    }
    println!("{:<34}{headings}", "");
    for (name, figures) in rows {
        let cell = |column| format!("{:>14}", figures.get(&column).map_or("", |figure| figure.trim_end_matches(".0")));
        let columns = figures.last_key_value().map_or(0, |(last, _)| last + 1);
        println!("{:<34}{}", name.trim_start(), (0..columns).map(cell).collect::<String>());
    }
    Ok(())
}

pub struct Panel {
    pub title: String,
    pub points: Vec<(f64, f64)>,
    /// If given, the points stand at 0, 1, 2 and so on, and have these names.
    pub names: Vec<String>,
}

/// One above the other.
pub fn plot(path: &Path, panels: &[Panel]) -> Result<()> {
    let page = SVGBackend::new(path, (PANEL_SIZE.0, PANEL_SIZE.1 * panels.len() as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, Panel { title, points, names }) in page.split_evenly((panels.len(), 1)).iter().zip(panels) {
        let (right, top) = points.iter().fold((1.0_f64, 1.0_f64), |(right, top), &(x, y)| (right.max(x), top.max(y)));
        let mut chart = ChartBuilder::on(area)
            .caption(title, ("sans-serif", 17))
            .margin(12)
            .margin_right(40)
            .x_label_area_size(24)
            .y_label_area_size(64)
            .build_cartesian_2d(0.0..right, 0.0..top * 1.1)?;
        let name = |&x: &f64| match names.is_empty() {
            true => format!("{x:.0}"),
            false => names.get(x as usize).filter(|_| x.fract() == 0.0).cloned().unwrap_or_default(),
        };
        let whole = |y: &f64| format!("{y:.0}");
        chart
            .configure_mesh()
            .max_light_lines(0)
            .y_labels(6)
            .x_label_formatter(&name)
            .y_label_formatter(&whole)
            .draw()?;
        let line = LineSeries::new(points.iter().copied(), BLUE.filled());
        chart.draw_series(line.point_size(if names.is_empty() { 0 } else { 3 }))?;
    }
    page.present().with_context(|| format!("cannot write {}", path.display()))
}
