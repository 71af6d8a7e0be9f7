//! Field ownership: who set what, and server-side apply.

mod fields;
mod merge;

use serde_json::{Value, json};

use self::fields::Fields;
pub use self::fields::step_to;
use super::{
    call::Call,
    decode::{check_types, zero},
    kinds::Kind,
    refusal::{Refusal, Result},
};
use crate::json::{items, number, set, text};

/// What identifies an object, or what the server sets. Nobody owns these.
const UNOWNED: [&str; 7] =
    ["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink"];

/// An object's `managedFields`.
#[derive(Clone, Default)]
pub struct Managers(Vec<Manager>);

#[derive(Clone, Default)]
struct Manager {
    name: String,
    operation: String,
    subresource: String,
    api_version: String,
    time: Value,
    fields: Fields,
}

/// One write, as ownership sees it. No object here has `managedFields`.
pub struct Writer<'a> {
    pub kind: &'a Kind,
    pub call: &'a Call,
    pub time: Value,
}

impl Managers {
    pub fn from_json(entries: &Value) -> Self {
        let entries = items(entries).iter().map(|entry| Manager {
            name: text(&entry["manager"]).into(),
            operation: text(&entry["operation"]).into(),
            subresource: text(&entry["subresource"]).into(),
            api_version: text(&entry["apiVersion"]).into(),
            time: entry["time"].clone(),
            fields: Fields::from_json(&entry["fieldsV1"]),
        });
        Self(entries.filter(|manager| !manager.fields.is_empty()).collect())
    }

    pub fn into_json(mut self) -> Value {
        self.0.retain(|manager| !manager.fields.is_empty());
        self.0.sort_by(|a, b| a.order().cmp(&b.order()));
        Value::from_iter(self.0.into_iter().map(|manager| {
            let mut entry = json!({
                "manager": manager.name, "operation": manager.operation,
                "apiVersion": manager.api_version, "fieldsType": "FieldsV1",
            });
            entry["fieldsV1"] = manager.fields.into_json();
            set(&mut entry, "time", manager.time);
            set(
                &mut entry,
                "subresource",
                Some(manager.subresource).filter(|name| !name.is_empty()),
            );
            entry
        }))
    }

    /// Whether they differ in anything but the values of their times.
    pub fn differ(&self, other: &Self) -> bool {
        let lacks = |one: &Self, other: &Self| {
            let mut owners = one.0.iter().filter(|manager| !manager.fields.is_empty());
            owners.any(|a| {
                !other.0.iter().any(|b| {
                    a.is(b) && a.fields == b.fields && a.time.is_null() == b.time.is_null()
                })
            })
        };
        lacks(self, other) || lacks(other, self)
    }

    /// Records any write but an apply. Its writer takes what it changed.
    pub fn update(&mut self, writer: &Writer<'_>, old: Option<&Value>, new: &Value) {
        // An object that has no managers isn't tracked until someone applies.
        if old.is_none() || !self.0.is_empty() {
            self.take_changes(writer.manager("Update"), writer, old, new);
        }
    }

    /// Returns the object with the configuration applied.
    pub fn apply(
        &mut self,
        writer: &Writer<'_>,
        live: Option<&Value>,
        config: &Value,
    ) -> Result<Value> {
        let (schema, mut applier) = (&*writer.kind.schema, writer.manager("Apply"));
        let repeated =
            merge::repeated(schema, config).map(|key| format!("duplicate entries for key {key}"));
        if let Some(why) = check_types(schema, config).err().map(|why| why.to_string()).or(repeated)
        {
            return Err(Refusal::new(
                500,
                "",
                format!("failed to create typed patch object: {why}"),
            ));
        }
        if let Some(live) = live.filter(|_| self.0.is_empty()) {
            let first = Manager { name: "before-first-apply".into(), ..writer.manager("Update") };
            self.take_changes(first, writer, None, live);
        }
        let live = live.unwrap_or_else(|| zero(writer.kind));
        let mut merged = merge::merge(schema, live, config);
        applier.fields = writer.within_reach(Fields::claimed(schema, config));
        let before =
            self.0.extract_if(.., |manager| manager.is(&applier)).next().unwrap_or_default();
        let mut owned = applier.fields.clone();
        self.0.iter().for_each(|manager| owned.unite(&manager.fields));
        merge::prune(schema, &mut merged, &before.fields, Some(&owned));

        let [changed, removed] = writer.changes(Some(live), &merged);
        if !writer.call.is_set("force") {
            self.refuse_conflicts(&changed)?;
        }
        self.give_up(&changed, &removed);
        if merged == *live {
            applier.time = before.time;
        }
        applier.fields = ownable(applier.fields);
        self.0.push(applier);
        Ok(merged)
    }

    fn take_changes(
        &mut self,
        mut manager: Manager,
        writer: &Writer<'_>,
        old: Option<&Value>,
        new: &Value,
    ) {
        let [changed, removed] = writer.changes(old, new);
        // A Scale has just the managers of the replicas, and leaves out a zero.
        let is_scale = manager.subresource == "scale";
        let is_tracked = !is_scale
            || self.0.iter().any(|other| !other.fields.shared_with(&changed).is_empty())
                && number(&writer.call.body["spec"]["replicas"]) != 0;
        self.give_up(&changed, &removed);
        manager.fields = ownable(changed);
        if is_tracked && !manager.fields.is_empty() {
            let before = self.0.extract_if(.., |other| other.is(&manager)).next();
            before.inspect(|before| manager.fields.unite(&before.fields));
            self.0.push(manager);
        }
    }

    fn give_up(&mut self, changed: &Fields, removed: &Fields) {
        for manager in &mut self.0 {
            manager.fields.subtract(changed);
            manager.fields.subtract(removed);
        }
    }

    fn refuse_conflicts(&self, changed: &Fields) -> Result<()> {
        let (mut causes, mut lines) = (Vec::new(), Vec::new());
        for manager in &self.0 {
            for field in manager.fields.shared_with(changed) {
                let message = format!("conflict with {:?}", manager.name);
                lines.push(format!("{message}: {field}"));
                causes.push(
                    json!({"reason": "FieldManagerConflict", "message": message, "field": field}),
                );
            }
        }
        if causes.is_empty() {
            return Ok(());
        }
        let message = format!("Apply failed with {} conflicts: {}", causes.len(), lines.join(", "));
        Err(Refusal::new(409, "Conflict", message).with_details(json!({"causes": causes})))
    }
}

impl Manager {
    /// An applier is the same one in every version of a kind, and an updater is not.
    fn is(&self, other: &Self) -> bool {
        (&self.name, &self.operation, &self.subresource)
            == (&other.name, &other.operation, &other.subresource)
            && (self.operation == "Apply" || self.api_version == other.api_version)
    }

    fn order(&self) -> [&str; 5] {
        [&self.operation, text(&self.time), &self.name, &self.api_version, &self.subresource]
    }
}

impl Writer<'_> {
    /// What it added or modified, and what it removed.
    fn changes(&self, old: Option<&Value>, new: &Value) -> [Fields; 2] {
        let old = old.unwrap_or_else(|| zero(self.kind));
        Fields::compare(&self.kind.schema, Some(old), Some(new))
            .map(|fields| self.within_reach(fields))
    }

    /// A write to a custom resource's status can own metadata, though it can't change any.
    fn within_reach(&self, mut fields: Fields) -> Fields {
        if self.call.subresource == "status" {
            fields.children.remove("f:spec");
            for key in self.kind.metadata_kept_from_status() {
                let metadata = fields.children.get_mut("f:metadata");
                metadata.and_then(|metadata| metadata.children.remove(&format!("f:{key}")));
            }
        } else if self.kind.has("status") {
            fields.children.remove("f:status");
        }
        fields
    }

    fn manager(&self, operation: &str) -> Manager {
        Manager {
            name: self.call.query.get("fieldManager").unwrap_or(&self.call.agent).clone(),
            operation: operation.into(),
            subresource: self.call.subresource.clone(),
            api_version: self.call.api_version.clone(),
            time: if self.call.subresource == "scale" { Value::Null } else { self.time.clone() },
            fields: Fields::default(),
        }
    }
}

fn ownable(mut fields: Fields) -> Fields {
    if let Some(metadata) = fields.children.get_mut("f:metadata") {
        metadata.member = false;
        metadata.children.retain(|step, _| !UNOWNED.contains(&&step["f:".len()..]));
    }
    fields.member = false;
    fields
        .children
        .retain(|step, child| !child.is_empty() && step != "f:apiVersion" && step != "f:kind");
    fields
}
