//! An installation as a Helm chart.
//!
//! Its objects are worked out with stand-ins for what the installer chooses, and each stand-in then
//! becomes an action of Helm's. So a chart grants just what the manifests would.

use std::{fmt::Display, fs, io::ErrorKind, path::Path};

use serde_json::{Map, Value, json};

use super::install::{Installation, to_yaml};
use crate::ManagerError;

const RELEASE: &str = "helm-release-namespace";
const WATCHED: &str = "helm-watched-namespace";
/// Helm reads `{}` as a list of one empty name, and `{1}` as one of a number.
const NAMESPACES: &str = "($.Values.watchNamespaces | toStrings | compact | uniq)";
/// Before a value's name: it stands for that value, or as an item, for all the items of that value.
const VALUE: &str = "helm-value-";
const HEADER: &str =
    "# The operator writes this file anew each time. Pass your own values to Helm with --values.\n";

/// Each value, and where it goes in the Deployment's spec.
const VALUES: [(&str, &str); 11] = [
    ("replicas", "replicas"),
    ("image", "template/spec/containers/0/image"),
    ("resources", "template/spec/containers/0/resources"),
    ("env", "template/spec/containers/0/env/-"),
    ("volumeMounts", "template/spec/containers/0/volumeMounts/-"),
    ("volumes", "template/spec/volumes/-"),
    ("imagePullSecrets", "template/spec/imagePullSecrets/-"),
    ("tolerations", "template/spec/tolerations/-"),
    ("nodeSelector", "template/spec/nodeSelector"),
    ("affinity", "template/spec/affinity"),
    ("priorityClassName", "template/spec/priorityClassName"),
];

impl Installation {
    /// Writes a Helm chart of this `version` into `folder`, which must be new, empty, or an earlier such chart.
    ///
    /// `objects` is given variants of this installation, and calls [`objects`](Self::objects), or that of
    /// the webhooks. The chart installs into the release's namespace, and keeps the CRDs on an uninstall.
    ///
    /// ```no_run
    /// # fn example(controller: fn() -> trueup::Controller) -> Result<(), trueup::ManagerError> {
    /// let installation = trueup::Installation::new("my-operator");
    /// installation.write_chart("chart", "0.1.0", |variant| variant.objects(&[controller()]))
    /// # }
    /// ```
    pub fn write_chart<E: Display>(
        &self,
        folder: impl AsRef<Path>,
        version: &str,
        objects: impl Fn(&Self) -> Result<Vec<Value>, E>,
    ) -> Result<(), ManagerError> {
        if !self.makes_namespace() {
            return Err(ManagerError::Settings(
                "a chart is installed in the namespace that Helm is given".into(),
            ));
        }
        let objects = |variant: &Self| objects(variant).map_err(|error| error.to_string());
        let files = objects(self).and_then(|_| self.chart(version, &objects));
        let (folder, files) = (folder.as_ref(), files.map_err(ManagerError::Settings)?);
        write(folder, &files).map_err(|error| {
            ManagerError::Settings(format!("cannot write a chart in {folder:?}: {error}"))
        })
    }

    fn chart(
        &self,
        version: &str,
        objects: &dyn Fn(&Self) -> Result<Vec<Value>, String>,
    ) -> Result<[(&str, String); 6], String> {
        let mut variant = self.clone();
        (variant.env, variant.volumes, variant.volume_mounts, variant.namespaces) =
            Default::default();
        variant.namespace = RELEASE.into();
        let (crds, everywhere): (Vec<_>, Vec<_>) = objects(&variant)?
            .into_iter()
            .partition(|object| object["kind"] == "CustomResourceDefinition");
        (variant.namespaces, variant.namespace_selector) = (vec![WATCHED.into()], None);
        let confined = objects(&variant)?.split_off(crds.len());

        let values = json!({
            "image": self.image, "replicas": self.replicas, "watchNamespaces": self.namespaces,
            "resources": self.resources, "env": self.env, "volumes": self.volumes, "volumeMounts": self.volume_mounts,
            "imagePullSecrets": [], "nodeSelector": {}, "tolerations": [], "affinity": {}, "priorityClassName": "",
        });
        let chart = json!({"apiVersion": "v2", "name": self.name, "version": version, "appVersion": version, "kubeVersion": ">=1.31.0-0"});
        let only_if = |condition: String, objects| {
            Ok::<_, String>(format!(
                "{{{{- if {condition} }}}}\n{}{{{{- end }}}}\n",
                templates(objects)?
            ))
        };
        Ok([
            ("Chart.yaml", format!("{HEADER}{}", to_yaml(&chart)?)),
            ("values.yaml", format!("{HEADER}{}", to_yaml(&values)?)),
            ("values.schema.json", format!("{:#}\n", schema(&values))),
            ("templates/crds.yaml", templates(crds)?),
            ("templates/all-namespaces.yaml", only_if(format!("not {NAMESPACES}"), everywhere)?),
            ("templates/some-namespaces.yaml", only_if(NAMESPACES.into(), confined)?),
        ])
    }
}

/// With it, Helm refuses a value that is misspelt or of the wrong type.
fn schema(values: &Value) -> Value {
    let type_of = |value: &Value| match value {
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        Value::Number(_) => "integer",
        _ => "string",
    };
    let values = values.as_object().into_iter().flatten();
    let mut properties =
        Map::from_iter(values.map(|(name, value)| (name.clone(), json!({"type": type_of(value)}))));
    // Helm gives this to a chart that is part of another.
    properties.insert("global".into(), json!({}));
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn templates(objects: Vec<Value>) -> Result<String, String> {
    objects.into_iter().map(template).collect()
}

fn template(mut object: Value) -> Result<String, String> {
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or(RELEASE);
    let is_watched = namespace == WATCHED;
    if namespace != RELEASE {
        // It may turn out to be the release's namespace, which has a Role and a binding of the plain name.
        let plain = object["metadata"]["name"].as_str().unwrap_or_default();
        let name = json!(format!("{plain}-{}", if is_watched { "watch" } else { "fixed" }));
        object.pointer_mut("/roleRef/name").into_iter().for_each(|role| role.clone_from(&name));
        object["metadata"]["name"] = name;
    } else if object["kind"] == "CustomResourceDefinition" {
        // Deleting a CRD deletes all its objects.
        object["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
    } else if object["kind"] == "Deployment" {
        VALUES.iter().for_each(|(name, path)| stand_in(&mut object["spec"], path, name));
    }
    let yaml = to_yaml(&object)?.replace("{{", r#"{{ "{{" }}"#);
    let yaml = String::from_iter(yaml.lines().map(|line| action(line) + "\n"));
    Ok(match is_watched {
        true => {
            format!("{{{{- range {NAMESPACES} }}}}\n---\n{yaml}{{{{- end }}}}\n")
        }
        false => format!("---\n{yaml}"),
    })
}

fn stand_in(spec: &mut Value, path: &str, name: &str) {
    let place = path.split('/').fold(spec, |parent, step| match step {
        "0" => &mut parent[0],
        "-" => {
            let items = parent.as_array().into_iter().flatten().cloned();
            let length = items.clone().count();
            *parent = items.chain([Value::Null]).collect();
            &mut parent[length]
        }
        field => &mut parent[field],
    });
    *place = format!("{VALUE}{name}").into();
}

/// A line of YAML, with an action for its stand-in. JSON keeps a value from being read as another type.
fn action(line: &str) -> String {
    let (start, last) = line.rsplit_once(' ').unwrap_or_default();
    let is_item = start.trim_start() == "-";
    let value = match last.strip_prefix(VALUE) {
        Some(name) => format!("$.Values.{name}"),
        None if last == RELEASE => "$.Release.Namespace".into(),
        None if last == WATCHED && is_item => NAMESPACES.into(),
        None if last == WATCHED => ".".into(),
        None => {
            let line = line.replace(RELEASE, "{{ $.Release.Namespace }}");
            return line.replace(WATCHED, &format!(r#"{{{{ join "," {NAMESPACES} }}}}"#));
        }
    };
    match is_item && last != RELEASE {
        true => format!("{{{{- range {value} }}}}\n{start} {{{{ toJson . }}}}\n{{{{- end }}}}"),
        false => format!("{start} {{{{ toJson {value} }}}}"),
    }
}

fn write(folder: &Path, files: &[(&str, String)]) -> std::io::Result<()> {
    let is_ours =
        fs::read_to_string(folder.join("Chart.yaml")).is_ok_and(|text| text.starts_with(HEADER));
    if !is_ours && fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        let why = "it holds something other than an earlier chart of this kind, and nothing is overwritten";
        return Err(std::io::Error::new(ErrorKind::DirectoryNotEmpty, why));
    }
    fs::create_dir_all(folder.join("templates"))?;
    files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn roles_keep_apart_if_their_namespaces_turn_out_to_be_one() {
        let name_in = |namespace| {
            let role = json!({"kind": "Role", "metadata": {"name": "it", "namespace": namespace}});
            template(role)
                .unwrap()
                .lines()
                .find(|line| line.contains("name: it"))
                .unwrap()
                .to_owned()
        };
        assert_eq!(BTreeSet::from([RELEASE, WATCHED, "default"].map(name_in)).len(), 3);
    }
}
