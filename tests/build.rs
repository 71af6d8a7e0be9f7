//! Copies the database example, with a place to stop after each of its reconciler's awaits.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    const EXAMPLE: &str = "../examples/database.rs";
    println!("cargo::rerun-if-changed={EXAMPLE}");
    let text = fs::read_to_string(EXAMPLE)?.replace("//!", "//");
    let stops = text.matches(".await?;").count();
    let text = text.replace(".await?;", ".await?; super::stop().await;");
    let copy = Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("database.rs");
    fs::write(copy, format!("{text}\npub const STOPS: usize = {stops};\n"))
}
