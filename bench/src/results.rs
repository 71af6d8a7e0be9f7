//! What was measured, as it is kept in JSON.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::contender::Contender;
use crate::options::Workload;

/// The latest run of each workload.
#[derive(Default, Deserialize, Serialize)]
pub struct Results(Vec<Run>);

/// One workload's rounds. Only figures of one run are ever compared.
#[derive(Deserialize, Serialize)]
pub struct Run {
    pub workload: Workload,
    /// The sizes, in words.
    pub work: String,
    pub command: String,
    pub machine: String,
    pub series: Vec<Series>,
}

/// One contender's value of one metric, in each round.
#[derive(Deserialize, Serialize)]
pub struct Series {
    pub metric: String,
    pub contender: Contender,
    pub values: Vec<f64>,
    /// The contender was stopped in its last round, and that value is what it had used by then.
    pub capped: bool,
}

/// What one turn of one contender yields.
#[derive(Default)]
pub struct Measured(Vec<(String, Figure)>);

/// A value, or if `capped` a lower bound on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    pub capped: bool,
}

impl Results {
    pub fn load(folder: &Path) -> Result<Self> {
        match std::fs::read(folder.join("results.json")) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Self::default()),
            json => serde_json::from_slice(&json?).context("read the earlier results"),
        }
    }

    pub fn with(mut self, run: Run) -> Self {
        self.0.retain(|earlier| earlier.workload != run.workload);
        self.0.push(run);
        self.0.sort_by_key(|run| run.workload);
        self
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder)?;
        Ok(std::fs::write(folder.join("results.json"), serde_json::to_string_pretty(self)? + "\n")?)
    }

    pub fn runs(&self) -> &[Run] {
        &self.0
    }

    pub fn series(&self, workload: Workload, metric: &str) -> impl Iterator<Item = &Series> {
        let runs = self.0.iter().filter(move |run| run.workload == workload);
        runs.flat_map(|run| &run.series).filter(move |series| series.metric == metric)
    }
}

impl Run {
    pub fn new(workload: Workload) -> Self {
        let command = ["bench/run".into()].into_iter().chain(std::env::args().skip(1));
        let command = command.collect::<Vec<_>>().join(" ");
        Self { workload, work: String::new(), command, machine: machine(), series: Vec::new() }
    }

    pub fn add(&mut self, contender: Contender, measured: Measured) {
        for (metric, figure) in measured.0 {
            eprintln!("{:44} {metric}: {figure}", contender.title());
            let same =
                |series: &&mut Series| series.contender == contender && series.metric == metric;
            let Figure { value, capped } = figure;
            match self.series.iter_mut().find(same) {
                Some(series) => {
                    series.values.push(value);
                    series.capped |= capped;
                }
                None => self.series.push(Series { metric, contender, values: vec![value], capped }),
            }
        }
    }
}

impl Measured {
    pub fn add(&mut self, metric: &str, value: f64) {
        self.add_unless_capped(true, metric, value);
    }

    /// Unless the contender `finished` with the right answer, `value` is only a lower bound.
    pub fn add_unless_capped(&mut self, finished: bool, metric: &str, value: f64) {
        self.0.push((metric.into(), Figure { value, capped: !finished }));
    }

    pub fn met_a_cap(&self) -> bool {
        self.0.iter().any(|(_, figure)| figure.capped)
    }
}

impl Series {
    pub fn median(&self) -> Figure {
        let mut values = self.values.clone();
        values.sort_by(f64::total_cmp);
        let middle =
            &values[values.len().saturating_sub(1) / 2..(values.len() / 2 + 1).min(values.len())];
        Figure { value: middle.iter().sum::<f64>() / middle.len() as f64, capped: self.capped }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.capped { "over the cap, at " } else { "" }, number(self.value))
    }
}

/// Three significant digits, or every digit before the point.
pub fn number(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { 2.0 - value.log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 4.0) as usize)
}

fn machine() -> String {
    let field = |file: &str, name: &str| {
        let text = std::fs::read_to_string(file).ok()?;
        Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
    };
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let model =
        field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let kib = field("/proc/meminfo", "MemTotal")
        .and_then(|kib| kib.trim_end_matches(" kB").parse::<u64>().ok());
    format!("{cores} cores of {model}, {} GiB", kib.unwrap_or(0) >> 20)
}
