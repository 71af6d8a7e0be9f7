//! The plan, as text and as JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;
use serde_json::{Value, json};
use trueup::{text::printable, why::diff};
use trueup_testkit::race::{Altered, Rehearsed};

use super::{
    harm::{self, Harm},
    source::Source,
};
use crate::terminal::{BOLD, GREEN, RED, YELLOW};

const LONGEST_VALUE: usize = 200;
const HIDDEN: &str = "(hidden)";

#[derive(Serialize)]
pub struct Report {
    /// The version of this form.
    format: u32,
    pub verdict: Verdict,
    /// Why there is no verdict.
    troubles: Vec<String>,
    harms: Vec<Harmed>,
    changes: Vec<Change>,
    unknowns: Vec<String>,
}

/// Each is its exit status.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    NoChange = 0,
    Changes = 1,
    Unknown = 2,
    Destructive = 3,
}

#[derive(Serialize)]
struct Harmed {
    harm: Harm,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    action: &'static str,
    api_version: Value,
    kind: Value,
    namespace: Value,
    name: Value,
    fields: Vec<Field>,
}

#[derive(Serialize)]
struct Field {
    path: String,
    old: Option<Value>,
    new: Option<Value>,
}

impl Report {
    pub fn new(
        rehearsed: &Rehearsed,
        source: &Source,
        with_status: bool,
        with_events: bool,
    ) -> Self {
        let (mut harms, mut changes, mut elsewhere, mut matters) =
            (Vec::new(), Vec::new(), BTreeSet::new(), false);
        for altered in &rehearsed.altered {
            let Some(mut change) = Change::of(altered, rehearsed) else { continue };
            let is_event = change.kind == "Event" && change.api_version == "v1";
            if !source.has_namespace(&change.namespace) {
                let is_lock =
                    change.kind == "Lease" && change.api_version == "coordination.k8s.io/v1";
                let namespace = change.namespace.as_str().filter(|_| !is_event && !is_lock);
                elsewhere.extend(namespace.map(str::to_owned));
                continue;
            }
            for (harm, what) in harm::of(altered) {
                harms.push(Harmed {
                    harm,
                    message: format!("{} {}", change.object(), rehearsed.hide(&what)),
                });
            }
            let is_status = |field: &Field| field.path.split(['.', '[']).next() == Some("status");
            matters |=
                !is_event && (change.action != "update" || !change.fields.iter().all(is_status));
            change.fields.retain(|field| with_status || !is_status(field));
            change.fields.iter_mut().for_each(|field| field.path = rehearsed.hide(&field.path));
            if (with_events || !is_event)
                && (change.action != "update" || !change.fields.is_empty())
            {
                changes.push(change);
            }
        }
        harms.extend(
            rehearsed
                .refused
                .iter()
                .map(|write| Harmed { harm: Harm::Refused, message: format!("refused: {write}") }),
        );
        harms.sort_by_key(|harmed| harmed.harm);

        let mut troubles = rehearsed.troubles.clone();
        let mut unknowns = Vec::from_iter(rehearsed.notes.iter().map(|note| rehearsed.hide(note)));
        let mut unread = BTreeMap::<_, Vec<_>>::new();
        for (resource, reason) in &source.unread {
            unread.entry(reason).or_default().push(&**resource);
            if rehearsed.read.contains(resource)
                && !resource.starts_with("customresourcedefinitions")
            {
                troubles.push(format!(
                    "the operator uses {resource}, which couldn't be copied ({reason})"
                ));
            }
        }
        unknowns.extend(unread.iter().map(|(reason, names)| {
            format!("these couldn't be copied ({reason}): {}", names.join(", "))
        }));
        if !elsewhere.is_empty() {
            troubles.push(format!(
                "the operator writes in namespaces that weren't copied: add `-n {}`",
                Vec::from_iter(elsewhere).join(",")
            ));
        }
        let verdict = match () {
            () if !troubles.is_empty() => Verdict::Unknown,
            () if !harms.is_empty() => Verdict::Destructive,
            () if matters => Verdict::Changes,
            () => Verdict::NoChange,
        };
        Self { format: 1, verdict, troubles, harms, changes, unknowns }
    }
}

impl Change {
    fn of(Altered { before, between, after, .. }: &Altered, rehearsed: &Rehearsed) -> Option<Self> {
        let metadata = |object: &Value, field| object["metadata"][field].clone();
        let action = match (before, after) {
            (None, None) => "temporary",
            (None, _) => "create",
            (Some(old), Some(new)) if metadata(old, "uid") != metadata(new, "uid") => "replace",
            (Some(old), Some(new))
                if metadata(old, "deletionTimestamp") == metadata(new, "deletionTimestamp") =>
            {
                "update"
            }
            (Some(_), _) => "delete",
        };
        let object = after.as_ref().or(before.as_ref()).or(between.first())?;
        let [old, new] = [before.as_ref(), Some(object)]
            .map(|side| content(side.filter(|_| action != "delete")));
        let fields = diff(&old, &new).into_iter().map(|change| {
            // Tools copy a whole Secret into an annotation.
            let is_confidential = object["kind"] == "Secret"
                && (change.path.starts_with("data")
                    || change.path.starts_with("metadata.annotations"));
            let shown = |value: &Value| {
                if is_confidential { HIDDEN.into() } else { hidden(value, rehearsed) }
            };
            Field { old: change.old.map(shown), new: change.new.map(shown), path: change.path }
        });
        let (api_version, kind) = (object["apiVersion"].clone(), object["kind"].clone());
        Some(Self {
            action,
            api_version,
            kind,
            namespace: metadata(object, "namespace"),
            name: metadata(object, "name"),
            fields: fields.collect(),
        })
    }

    fn object(&self) -> String {
        let [kind, namespace, name] =
            [&self.kind, &self.namespace, &self.name].map(|it| it.as_str().unwrap_or_default());
        format!("{kind} {}", format!("{namespace}/{name}").trim_start_matches('/'))
    }
}

/// An object without its identity, and without what the server notes of every write.
fn content(object: Option<&Value>) -> Value {
    let mut object = object.cloned().unwrap_or_else(|| json!({"metadata": {}}));
    (object["apiVersion"], object["kind"]) = Default::default();
    for field in ["creationTimestamp", "generation", "name", "namespace", "uid"] {
        object["metadata"][field].take();
    }
    let annotations = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    annotations.map(|it| it.remove("kubectl.kubernetes.io/last-applied-configuration"));
    object
}

fn hidden(value: &Value, rehearsed: &Rehearsed) -> Value {
    match value {
        Value::String(text) => rehearsed.hide(text).into(),
        Value::Array(items) => items.iter().map(|item| hidden(item, rehearsed)).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| (rehearsed.hide(name), hidden(value, rehearsed)))
            .collect(),
        other => other.clone(),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let harms = Vec::from_iter(self.harms.iter().map(|harmed| harmed.message.clone()));
        section(f, "No verdict, so what follows may not be all", &self.troubles)?;
        section(f, "What hurts", &harms)?;
        for change in &self.changes {
            let style = match change.action {
                "create" | "temporary" => GREEN,
                "update" => YELLOW,
                _ => RED,
            };
            writeln!(f, "{style}{}{style:#} {}", change.action, printable(&change.object()))?;
            for Field { path, old, new } in &change.fields {
                match short([old, new]) {
                    [Some(old), Some(new)] => {
                        writeln!(f, "  ~ {}: {old} -> {new}", printable(path))
                    }
                    [Some(old), None] => writeln!(f, "  - {}: {old}", printable(path)),
                    [None, new] => {
                        writeln!(f, "  + {}: {}", printable(path), new.unwrap_or_default())
                    }
                }?;
            }
            writeln!(f)?;
        }
        section(f, "What can't be known", &self.unknowns)?;
        let count = |action| self.changes.iter().filter(|change| change.action == action).count();
        let mut counts = Vec::from(
            ["create", "update", "replace", "delete"]
                .map(|action| format!("{} to {action}", count(action))),
        );
        counts
            .extend((count("temporary") > 0).then(|| format!("{} temporary", count("temporary"))));
        match self.verdict {
            Verdict::NoChange => writeln!(f, "No changes."),
            Verdict::Changes => {
                writeln!(
                    f,
                    "Changes: {}. Nothing that is in use is deleted or restarted.",
                    counts.join(", ")
                )
            }
            Verdict::Unknown => writeln!(f, "No verdict."),
            Verdict::Destructive => writeln!(f, "Destructive: {}.", counts.join(", ")),
        }
    }
}

fn section(f: &mut fmt::Formatter<'_>, title: &str, items: &[String]) -> fmt::Result {
    if items.is_empty() {
        return Ok(());
    }
    writeln!(f, "{BOLD}{title}:{BOLD:#}")?;
    for item in items {
        writeln!(f, "  {}", Vec::from_iter(item.lines().map(printable)).join("\n    "))?;
    }
    writeln!(f)
}

/// Long values are shown from a little before their first difference.
fn short(values: [&Option<Value>; 2]) -> [Option<String>; 2] {
    let texts = values.map(|value| value.as_ref().map(Value::to_string));
    let same = match &texts {
        [Some(old), Some(new)] => old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count(),
        _ => 0,
    };
    let skipped = if same > LONGEST_VALUE / 2 { same - LONGEST_VALUE / 4 } else { 0 };
    let dots = |is_cut| if is_cut { "..." } else { "" };
    texts.map(|text| {
        let text = text?;
        let [start, end] =
            [skipped, skipped + LONGEST_VALUE].map(|at| text.floor_char_boundary(at));
        Some([dots(start > 0), &printable(&text[start..end]), dots(end < text.len())].concat())
    })
}
