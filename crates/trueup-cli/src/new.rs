//! `trueup new`: a project to start an operator from.

use std::{
    collections::BTreeMap,
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use minijinja::{Environment, UndefinedBehavior};
use serde_json::json;

use crate::terminal;

const FILES: [(&str, &str); 16] = [
    ("Cargo.toml", include_str!("../templates/Cargo.toml.j2")),
    ("README.md", include_str!("../templates/README.md.j2")),
    ("Dockerfile", include_str!("../templates/Dockerfile.j2")),
    (".gitignore", include_str!("../templates/ignore.j2")),
    (".dockerignore", include_str!("../templates/ignore.j2")),
    (".github/workflows/ci.yml", include_str!("../templates/ci.yml.j2")),
    ("manifests/sample.yaml", include_str!("../templates/sample.yaml.j2")),
    (".cargo/config.toml", include_str!("../templates/config.toml.j2")),
    ("monitoring/dashboard.json", include_str!("../templates/dashboard.json.j2")),
    ("monitoring/prometheus.yaml", include_str!("../templates/monitoring.yaml.j2")),
    ("src/api.rs", include_str!("../templates/api.rs.j2")),
    ("src/controller.rs", include_str!("../templates/controller.rs.j2")),
    ("src/lib.rs", include_str!("../templates/lib.rs.j2")),
    ("src/main.rs", include_str!("../templates/main.rs.j2")),
    ("tests/operator.rs", include_str!("../templates/test.rs.j2")),
    ("tests/simulated.rs", include_str!("../templates/simulated.rs.j2")),
];

const WEBHOOKS: (&str, &str) = ("src/webhooks.rs", include_str!("../templates/webhooks.rs.j2"));

/// Cargo's own folders, and the packages that the project takes from the checkout.
const TAKEN_NAMES: &str = "build deps examples incremental trueup trueup-judge trueup-protobuf trueup-sim trueup-testkit trueup-webhook";
/// The derived code names these without a path, and Kubernetes has its own `List`.
const TAKEN_KINDS: &str =
    "Box Clone Default Err From Into List None Ok Option Result Self Some String Vec";

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trueup new website-operator --kind Website --group example.com"
)]
pub struct Args {
    /// The project's folder, which must be new or empty. Its name becomes the operator's
    name: PathBuf,
    /// The custom resource's kind, such as Website
    #[arg(long, value_parser = kind)]
    kind: String,
    /// Its API group: a domain that is yours
    #[arg(long, default_value = "example.com", value_parser = group)]
    group: String,
    /// Add a mutating and a validating webhook
    #[arg(long)]
    webhooks: bool,
    /// Take the library from this checkout [default: the one that this command was built from]
    #[arg(long, value_name = "DIR")]
    trueup_path: Option<PathBuf>,
    /// Take the library from this Git repository
    #[arg(long, value_name = "URL", conflicts_with = "trueup_path")]
    trueup_git: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let (folder, values) = (&args.name, args.values()?);
    match fs::read_dir(folder).map(|mut entries| entries.next().is_none()) {
        Ok(is_empty) => ensure!(is_empty, "{folder:?} is not empty, and nothing is overwritten"),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error).with_context(|| format!("cannot use {folder:?}")),
    }
    let mut templates = Environment::empty();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    let files = Vec::from_iter(FILES.into_iter().chain(args.webhooks.then_some(WEBHOOKS)));
    for (path, template) in &files {
        let (path, text) = (folder.join(path), templates.render_str(template, values.clone())?);
        write_new(&path, &(text + "\n")).with_context(|| format!("cannot write {path:?}"))?;
    }
    // Where lines break depends on how long the names are. Without rustfmt, the code builds as it is.
    let sources = files.iter().map(|(path, _)| path).filter(|path| path.ends_with(".rs"));
    let mut rustfmt = Command::new("rustfmt");
    _ = rustfmt
        .arg("--edition=2024")
        .args(sources)
        .current_dir(folder)
        .stderr(Stdio::null())
        .status();
    Ok(terminal::print(&format!(
        "Wrote an operator for {} in {folder:?}. There, `cargo test` tests it, and README.md says how to run it.\n",
        args.kind
    ))?)
}

impl Args {
    /// What the templates can name. A path or a URL is in quotes: a JSON string is a TOML one too.
    fn values(&self) -> Result<BTreeMap<&'static str, String>> {
        let checkout = self.trueup_git.is_none().then(|| self.checkout()).transpose()?;
        let source = |name: &str| match &checkout {
            Some(checkout) => format!("path = {}", json!(format!("{checkout}/crates/{name}"))),
            None => format!("git = {}", json!(self.trueup_git)),
        };
        Ok(BTreeMap::from([
            ("name", self.package()?),
            ("kind", self.kind.clone()),
            ("singular", self.kind.to_lowercase()),
            ("group", self.group.clone()),
            ("rust", env!("CARGO_PKG_RUST_VERSION").into()),
            ("channel", json!(trueup_testkit::channel()).to_string()),
            ("runtime", source("trueup")),
            ("sim", source("trueup-sim")),
            ("testkit", source("trueup-testkit")),
            ("webhooks", if self.webhooks { source("trueup-webhook") } else { String::new() }),
            ("checkout", checkout.map_or(String::new(), |path| json!(path).to_string())),
        ]))
    }

    /// The name of the package and of the Deployment, whose namespace adds `-system` to it.
    fn package(&self) -> Result<String> {
        let folder = std::path::absolute(&self.name)?;
        let given = folder.file_name().unwrap_or_default().to_string_lossy();
        let name = given.to_lowercase().replace('_', "-");
        ensure!(
            is_label(&name) && name.len() <= 56 && name.starts_with(char::is_alphabetic),
            "{given:?} can't name an operator: start with a letter, and use up to 56 letters, digits and inner hyphens"
        );
        ensure!(
            !is_among(&name, TAKEN_NAMES),
            "{given:?} can't name an operator: Cargo has a use for it"
        );
        Ok(name)
    }

    fn checkout(&self) -> Result<String> {
        let built_from = Path::new(env!("CARGO_MANIFEST_DIR"));
        let start = self.trueup_path.as_deref().unwrap_or(built_from).canonicalize();
        let is_checkout =
            |folder: &&Path| folder.join("crates/trueup-testkit/Cargo.toml").is_file();
        match (
            start.iter().flat_map(|start| start.ancestors()).find(is_checkout),
            &self.trueup_path,
        ) {
            (Some(found), _) => {
                Ok(found.to_str().with_context(|| format!("{found:?} is not UTF-8"))?.into())
            }
            (None, Some(given)) => bail!("{given:?} is not a checkout of trueup"),
            (None, None) => {
                bail!("say where the library is, with --trueup-path DIR or --trueup-git URL")
            }
        }
    }
}

fn write_new(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::create_new(path)?.write_all(text.as_bytes())
}

fn kind(text: &str) -> Result<String> {
    // Its list's kind adds four characters, and must be a DNS label.
    ensure!(
        text.starts_with(|c: char| c.is_ascii_uppercase())
            && text.len() <= 59
            && text.chars().all(|c| c.is_ascii_alphanumeric()),
        "a kind starts with a capital, and has up to 59 letters and digits"
    );
    ensure!(!is_among(text, TAKEN_KINDS), "Rust or Kubernetes has a use for that name");
    Ok(text.into())
}

fn group(text: &str) -> Result<String> {
    // The CRD's name puts the plural before it, in at most 253 characters.
    ensure!(
        text.contains('.') && text.len() <= 190 && text.split('.').all(is_label),
        "a group is a domain in lower case, such as example.com"
    );
    let is_under = |domain: &&str| text == *domain || text.ends_with(&format!(".{domain}"));
    ensure!(
        !["k8s.io", "kubernetes.io"].iter().any(is_under),
        "the server keeps k8s.io and kubernetes.io for APIs that Kubernetes has approved"
    );
    Ok(text.into())
}

fn is_label(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&text.len()) && text.chars().all(is_allowed) && text.trim_matches('-') == text
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|taken| taken == word)
}
