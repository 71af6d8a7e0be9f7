//! Which objects a list or a watch covers, and in what form it wants them.

use std::sync::Arc;

use serde_json::{Value, json};
use trueup::Selector;

use super::{
    call::Call,
    kinds::Kind,
    refusal::{Refusal, Result},
};
use crate::json::{at, items, labels, namespace, text};

pub struct Selection {
    namespace: String,
    labels: Option<Selector>,
    /// A path, a value, and whether they are to be equal.
    fields: Vec<(String, String, bool)>,
}

impl Selection {
    pub fn new(kind: &Kind, call: &Call) -> Result<Self> {
        let labels = call.query.get("labelSelector").map(|text| match text.contains(['<', '>']) {
            true => Err(Refusal::unmodelled("a label selector with < or >")),
            false => text.parse().map_err(Refusal::bad_request),
        });
        let fields = call.parameter("fieldSelector");
        if fields.contains('\\') {
            return Err(Refusal::unmodelled("an escape in a field selector"));
        }
        let fields =
            fields.split(',').filter(|term| !term.is_empty()).map(|term| field(kind, term));
        let mut fields = fields.collect::<Result<Vec<_>>>()?;
        if !call.name.is_empty() {
            fields.push(("metadata.name".into(), call.name.clone(), true));
        }
        Ok(Self { namespace: call.namespace.clone(), labels: labels.transpose()?, fields })
    }

    pub fn covers(&self, object: &Value) -> bool {
        let has = |(path, wanted, equal): &(String, String, bool)| match at(object, path) {
            value @ (Value::Null | Value::String(_)) => (text(value) == wanted) == *equal,
            value => (wanted.parse::<Value>().ok().as_ref() == Some(value)) == *equal,
        };
        (self.namespace.is_empty() || self.namespace == namespace(object))
            && self.fields.iter().all(has)
            && self.labels.as_ref().is_none_or(|selector| selector.matches(&labels(object)))
    }
}

/// Whether the call asks for metadata alone.
pub fn wants_metadata(call: &Call) -> Result<bool> {
    if call.accept.is_empty() {
        return Ok(false);
    }
    let is_json = |media: &&str| media.starts_with("application/json") || media.starts_with("*/*");
    let json = call.accept.split(',').map(str::trim).find(is_json);
    let json = json.ok_or_else(|| Refusal::unmodelled("an encoding other than JSON"))?;
    let is_list = ["list", "deletecollection"].contains(&call.verb.as_str());
    match json.split(';').find_map(|parameter| parameter.trim().strip_prefix("as=")) {
        None => Ok(false),
        Some("PartialObjectMetadataList") if is_list => Ok(true),
        Some("PartialObjectMetadata") if !is_list => Ok(true),
        Some(form) => Err(Refusal::unmodelled(format!("a reply as {form}"))),
    }
}

pub fn metadata_of(object: &Value) -> Arc<Value> {
    let metadata = &object["metadata"];
    json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata})
        .into()
}

fn field(kind: &Kind, term: &str) -> Result<(String, String, bool)> {
    let split = |(operator, equal)| term.split_once(operator).map(|sides| (sides, equal));
    let ((path, value), equal) = [("!=", false), ("==", true), ("=", true)]
        .into_iter()
        .find_map(split)
        .ok_or_else(|| Refusal::bad_request(format!("invalid selector: {term:?}")))?;
    let own = match kind.builtin() {
        "Namespace" => "status.phase",
        "Pod" => {
            "spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName status.phase status.podIP"
        }
        "Secret" => "type",
        "Service" => "spec.clusterIP spec.type",
        _ => "",
    };
    let declared = kind.custom.iter().flat_map(|version| items(&version["selectableFields"]));
    let declared = declared.map(|field| text(&field["jsonPath"]).trim_start_matches('.'));
    let mut known =
        own.split_whitespace().chain(["metadata.name", "metadata.namespace"]).chain(declared);
    match (known.any(|known| known == path), &kind.custom) {
        (true, _) => Ok((path.into(), value.into(), equal)),
        (false, Some(_)) => Err(Refusal::bad_request(format!("field label not supported: {path}"))),
        (false, None) => Err(Refusal::unmodelled(format!("a field selector on {path}"))),
    }
}
