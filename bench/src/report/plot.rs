//! The headline figures as bar charts, on linear scales from zero.

use crate::options::Workload::{self, *};
use crate::results::{Results, Series};
use crate::workloads::{cold_start, counting, replicas};

const PANELS: [(Workload, &str, &str); 6] = [
    (Counting, "Counting", counting::PEAK_MEMORY),
    (Counting, "Counting", counting::EVENT_CPU),
    (Counting, "Counting", counting::START_CPU),
    (ColdStart, "Real server", cold_start::WALL),
    (Replicas, "Replicas", replicas::WALL[0]),
    (Replicas, "Replicas", replicas::WALL[1]),
];

const PANEL_WIDTH: usize = 600;
const PANEL_HEIGHT: usize = 290;
const LABELS: usize = 285;
const LONGEST_BAR: f64 = 170.0;

pub fn svg(results: &Results) -> String {
    let panels = PANELS.iter().map(|&(workload, work, metric)| {
        (format!("{work}: {metric}"), Vec::from_iter(results.series(workload, metric)))
    });
    let panels: Vec<_> = panels.filter(|(_, series)| !series.is_empty()).collect();
    let (width, height) = (2 * PANEL_WIDTH, panels.len().div_ceil(2) * PANEL_HEIGHT);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
"##
    );
    for (index, (title, series)) in panels.iter().enumerate() {
        let (x, y) = (index % 2 * PANEL_WIDTH, index / 2 * PANEL_HEIGHT);
        svg += &format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", panel(title, series));
    }
    svg + "</svg>\n"
}

fn panel(title: &str, series: &[&Series]) -> String {
    let longest =
        series.iter().map(|series| series.median().value).fold(f64::MIN_POSITIVE, f64::max);
    let mut svg =
        format!("<text x=\"12\" y=\"24\" font-size=\"14\" font-weight=\"bold\">{title}</text>\n");
    for (row, series) in series.iter().enumerate() {
        let (figure, name, y) = (series.median(), series.contender.title(), 38 + 20 * row);
        let length = (figure.value / longest * LONGEST_BAR).max(1.0);
        let colour = match (!series.contender.is_ours(), figure.capped) {
            (_, true) => "#d5d9de",
            (true, _) => "#8792a0",
            (false, _) => "#0b6bcb",
        };
        let (name_x, value_x, text_y) = (LABELS - 8, LABELS as f64 + length + 6.0, y + 11);
        svg += &format!(
            r#"<text x="{name_x}" y="{text_y}" text-anchor="end">{name}</text>
<rect x="{LABELS}" y="{y}" width="{length:.1}" height="14" fill="{colour}"/>
<text x="{value_x:.1}" y="{text_y}">{figure}</text>
"#
        );
    }
    svg
}
