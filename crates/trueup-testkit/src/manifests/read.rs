//! Reading manifests as people write them.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    thread,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::kustomize;
use crate::{Error, Result};

pub(crate) const MAX_BYTES: u64 = 32 << 20;
const MAX_DEPTH: usize = 100;
const MAX_OBJECTS: usize = 10_000;
/// How many times larger than those a dump may be.
const DUMP_SCALE: usize = 20;

/// Kubernetes objects that are applied together. In a race, those without a namespace go to
/// `default`. A namespace that doesn't exist is created.
#[derive(Clone, Debug)]
pub struct Manifests(pub(crate) Batch);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub name: String,
    /// Whether the objects are deleted, not applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delete: bool,
    pub objects: Vec<Manifest>,
    /// Whether the objects keep what their server gave them.
    #[serde(skip)]
    pub is_dump: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// `file:line`.
    pub place: String,
    pub object: Value,
}

impl Manifests {
    /// Reads a file, or a folder's `.yaml`, `.yml` and `.json` files in order of name. A folder with a
    /// `kustomization.yaml` is built by the control plane's kubectl, which may first be downloaded.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_as(path.as_ref(), false)
    }

    /// As [`read`](Self::read), for what `kubectl get -o yaml` has written. The objects keep their uids,
    /// generations and managed fields, and there may be twenty times as many. Subfolders are read too.
    pub fn read_dump(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_as(path.as_ref(), true)
    }

    fn read_as(path: &Path, is_dump: bool) -> Result<Self> {
        let name = path.display().to_string();
        if let Some(folder) = kustomize::folder(path) {
            let mut built = Self::parse(&name, &kustomize::build(folder)?)?;
            // The lines are of no file.
            for manifest in &mut built.0.objects {
                manifest.place = format!(
                    "{name} ({} {})",
                    manifest.text("/kind"),
                    manifest.text("/metadata/name")
                );
            }
            return Ok(built);
        }
        let files = files_in(path, is_dump).map_err(|error| Error::input(&name, error))?;
        let mut manifests = Batch { is_dump, ..Batch::new(&name) };
        for file in files {
            let text = read_up_to(&file, MAX_BYTES * manifests.scale() as u64)?;
            manifests.add_text(&file.display().to_string(), &text)?;
        }
        manifests.not_empty().map(Self)
    }

    /// Parses YAML or JSON: one document or several, each an object, a `List` or an array. Errors and
    /// reports call it `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let mut manifests = Batch::new(name);
        manifests.add_text(name, text)?;
        manifests.not_empty().map(Self)
    }

    /// Takes typed objects, or JSON values. Errors and reports call them `name`.
    pub fn of(name: &str, objects: impl IntoIterator<Item: Serialize>) -> Result<Self> {
        let mut manifests = Batch::new(name);
        for object in objects {
            manifests.add(
                name.into(),
                serde_json::to_value(object).map_err(|error| Error::input(name, error))?,
            )?;
        }
        manifests.not_empty().map(Self)
    }

    /// Each object as it will be applied, after its file and line.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.objects.iter().map(|manifest| (manifest.place.as_str(), &manifest.object))
    }
}

impl Batch {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), delete: false, objects: Vec::new(), is_dump: false }
    }

    fn scale(&self) -> usize {
        if self.is_dump { DUMP_SCALE } else { 1 }
    }

    fn add_text(&mut self, file: &str, text: &str) -> Result<()> {
        // Files that were joined each bring their byte order mark.
        let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
        let text = &text.replace("}\u{feff}{", "}{");
        // JSON is YAML, except for several values in a row, as `jq` prints them.
        let documents = match json_documents(text, self.scale()) {
            Some(documents) => documents,
            None => on_deep_stack(|| yaml_documents(file, text, self.scale()))
                .map_err(|error| Error::input(file, error))??,
        };
        documents
            .into_iter()
            .try_for_each(|(line, document)| self.add(format!("{file}:{line}"), document))
    }

    fn add(&mut self, place: String, mut object: Value) -> Result<()> {
        let is_list = object["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match object {
            Value::Null => Ok(()),
            Value::Array(items) => (items.into_iter().zip(1..))
                .try_for_each(|(item, number)| self.add(format!("{place} (item {number})"), item)),
            _ if is_list && object.get("items").is_some() => {
                self.add(place, object["items"].take())
            }
            _ if self.objects.len() == MAX_OBJECTS * self.scale() => Err(Error::input(
                place,
                format!("more than {},000 objects", self.objects.len() / 1000),
            )),
            _ => {
                let mut manifest = Manifest { place, object };
                manifest.check()?;
                // What `kubectl get` adds belongs to another cluster.
                for field in [
                    "creationTimestamp",
                    "generation",
                    "managedFields",
                    "resourceVersion",
                    "selfLink",
                    "uid",
                ]
                .into_iter()
                .filter(|_| !self.is_dump)
                {
                    manifest.object["metadata"]
                        .as_object_mut()
                        .map(|metadata| metadata.remove(field));
                }
                self.objects.push(manifest);
                Ok(())
            }
        }
    }

    fn not_empty(self) -> Result<Self> {
        if self.objects.is_empty() {
            Err(Error::input(self.name, "holds no objects"))
        } else {
            Ok(self)
        }
    }
}

impl Manifest {
    pub fn check(&self) -> Result<()> {
        let refuse = |reason: String| Err(Error::input(&self.place, reason));
        if !self.object.is_object() {
            return refuse(
                "expected a Kubernetes object, with apiVersion, kind and metadata".into(),
            );
        }
        for field in ["apiVersion", "kind", "metadata/name", "metadata/namespace"] {
            let shown = field.replace('/', ".");
            match self
                .object
                .pointer(&format!("/{field}"))
                .filter(|value| !value.is_null() && *value != "")
            {
                None if field == "metadata/namespace" => {}
                None => return refuse(format!("the object has no {shown}")),
                Some(Value::String(text)) => {
                    // These become parts of a URL.
                    let odd = |c: char| {
                        c.is_whitespace() || "%?#".contains(c) || c == '/' && field != "apiVersion"
                    };
                    if text.contains(odd) || text.contains("..") {
                        return refuse(format!("{text:?} is not a valid {shown}"));
                    }
                }
                Some(_) => return refuse(format!("{shown} must be a string; put it in quotes")),
            }
        }
        self.crd().map(drop)
    }

    pub fn text(&self, pointer: &str) -> &str {
        self.object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// Its kind, namespace and name.
    pub fn key(&self) -> (&str, &str, &str) {
        let namespace = Some(self.text("/metadata/namespace")).filter(|name| !name.is_empty());
        (self.text("/kind"), namespace.unwrap_or("default"), self.text("/metadata/name"))
    }

    pub fn crd(&self) -> Result<Option<CustomResourceDefinition>> {
        let crd = (self.text("/kind") == "CustomResourceDefinition")
            .then(|| Deserialize::deserialize(&self.object));
        crd.transpose()
            .map_err(|error| Error::input(&self.place, format_args!("not a valid CRD: {error}")))
    }
}

/// A file itself, or a folder's manifests in order of name.
fn files_in(path: &Path, recurses: bool) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().to_lowercase());
        let is_wanted = match path.is_dir() {
            true => recurses && !path.is_symlink(),
            false => [".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension)),
        };
        if is_wanted && !name.starts_with('.') {
            files.extend(files_in(&path, recurses)?);
        }
    }
    files.sort();
    Ok(files)
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    read_up_to(path, MAX_BYTES)
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes.
fn read_up_to(path: &Path, most: u64) -> Result<String> {
    let file = path.display();
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|opened| opened.take(most + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::input(&file, error))? as u64 > most {
        return Err(Error::input(file, format!("is larger than {} MiB", most >> 20)));
    }
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
                Error::input(
                    format_args!("{file}:{line}"),
                    "is not UTF-8; save it in that encoding",
                )
            });
        }
    };
    let units: Vec<_> = bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
    String::from_utf16(&units).map_err(|error| Error::input(file, error))
}

fn json_documents(text: &str, scale: usize) -> Option<Vec<(u64, Value)>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    while documents.len() <= MAX_OBJECTS * scale {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += line_at(&text.as_bytes()[counted..], start - counted) - 1;
        counted = start;
        let Some(value) = values.next() else { return Some(documents) };
        documents.push((line, value.ok()?));
    }
    None
}

fn yaml_documents(file: &str, text: &str, scale: usize) -> Result<Vec<(u64, Value)>> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_documents: MAX_OBJECTS * scale, max_nodes: 1_000_000 * scale, max_events: 2_000_000 * scale, max_total_scalar_bytes: 2 * MAX_BYTES as usize * scale, enforce_alias_anchor_ratio: false },
        // As kubectl reads `defaultMode: 0644`.
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    let documents: Vec<Spanned<Value>> =
        serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            if matches!(error.without_snippet(), serde_saphyr::Error::NonFiniteFloat { .. }) {
                let reason = "a value looks like a number that is too large; put it in quotes";
                return Error::input(format_args!("{file}:{line}"), reason);
            }
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            // What the parser quotes may be a Secret's value.
            let unquoted = message.split('`').next().unwrap_or_default();
            Error::input(format_args!("{file}:{line}"), unquoted.trim_end_matches([' ', ':']))
        })?;
    Ok(documents.into_iter().map(|document| (document.referenced.line(), document.value)).collect())
}

/// Unoptimised, the YAML parser needs more stack for [`MAX_DEPTH`] levels than a test's thread has.
fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work)?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn line_at(bytes: &[u8], offset: usize) -> u64 {
    bytes[..offset].iter().filter(|&&byte| byte == b'\n').count() as u64 + 1
}
