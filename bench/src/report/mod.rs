//! The results as tables and a plot.

mod plot;
mod table;

use std::path::Path;

use anyhow::Result;

use crate::results::Results;

/// Writes the results to `folder`, with their tables and their plot.
pub fn save(results: &Results, folder: &Path) -> Result<()> {
    results.save(folder)?;
    std::fs::write(folder.join("results.md"), markdown(results))?;
    Ok(std::fs::write(folder.join("results.svg"), plot::svg(results))?)
}

pub fn markdown(results: &Results) -> String {
    let tables = results.runs().iter().map(table::of_run);
    tables.collect::<Vec<_>>().join("\n")
}
