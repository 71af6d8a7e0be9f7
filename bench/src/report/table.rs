//! Markdown tables.

use crate::results::{Run, Series, number};

/// Contenders down the side and metrics across, or for a lone contender one metric a row.
pub fn of_run(run: &Run) -> String {
    let metrics = distinct(run.series.iter().map(|series| &*series.metric));
    let contenders = distinct(run.series.iter().map(|series| series.contender));
    let cell = |contender, metric| {
        let series = run
            .series
            .iter()
            .find(|series| series.contender == contender && series.metric == metric);
        series.map_or("not run".into(), spread)
    };
    let rows: Vec<Vec<String>> = match contenders[..] {
        [only] => {
            let rows = metrics.iter().map(|&metric| vec![metric.into(), cell(only, metric)]);
            [vec![String::new(), only.title().into()]].into_iter().chain(rows).collect()
        }
        _ => {
            let head = [""].iter().chain(&metrics).map(|&metric| metric.into()).collect();
            let rows = contenders.iter().map(|&contender| {
                let cells = metrics.iter().map(|&metric| cell(contender, metric));
                [contender.title().into()].into_iter().chain(cells).collect()
            });
            [head].into_iter().chain(rows).collect()
        }
    };
    let Run { workload, work, command, machine, .. } = run;
    format!("## {workload:?}\n\n{work}. `{command}` on {machine}.\n\n{}", markdown(&rows))
}

/// The first row is the head. Columns are padded, so that it reads in a terminal too.
pub fn markdown(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let rule: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    [&rows[0], &rule].into_iter().chain(&rows[1..]).map(line).collect()
}

/// The median, and the range if the rounds differed.
fn spread(series: &Series) -> String {
    let values = || series.values.iter().copied();
    let (low, high) =
        (number(values().fold(f64::MAX, f64::min)), number(values().fold(0.0, f64::max)));
    if low == high {
        series.median().to_string()
    } else {
        format!("{} ({low} to {high})", series.median())
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}
