//! Writing to the terminal. Colour is dropped when output is piped or `NO_COLOR` is set.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use trueup::text::printable;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Unlike `print!`, this doesn't panic when the reader has gone.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = anstream::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

/// How many columns to fill: `COLUMNS`, or the width of a terminal on any standard stream, or 80.
pub fn width() -> usize {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = || terminal_size::terminal_size().map(|(width, _)| width.0.into());
    asked.filter(|columns| *columns > 0).or_else(measured).unwrap_or(80)
}

/// Prints an error and its causes, leaving out those that it already quotes.
pub fn report(error: &anyhow::Error) {
    let mut text = String::new();
    for cause in error.chain().map(|cause| cause.to_string()) {
        if !text.contains(&cause) {
            text += &format!("{}{cause}", if text.is_empty() { "" } else { ": " });
        }
    }
    let lines: Vec<String> = text.lines().map(printable).collect();
    anstream::eprintln!("{RED}error:{RED:#} {}", lines.join("\n  "));
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
