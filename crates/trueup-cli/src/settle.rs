//! `trueup settle` and `trueup claim`: a person's word, given with the operator's own rights.

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};
use trueup::args::ClusterArgs;
use trueup::text::printable;

use crate::{kinds, terminal};

/// With an effect's name, the condition and the finalizer of its record.
const RECORD: &str = "once.trueup.dev/";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  trueup settle backup/nightly bucket '\"b-17\"'\n  trueup settle backup/nightly bucket none"
)]
pub struct Args {
    #[command(flatten)]
    root: Root,
    /// The effect's name
    effect: String,
    /// The output, in JSON, of a thing that exists and is this root's. `none` if there is no such thing
    #[arg(allow_negative_numbers = true)]
    answer: String,
}

#[derive(clap::Args)]
pub struct Root {
    /// The root
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Its namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn settle(Args { root, effect, answer }: Args) -> Result<()> {
    let (api, object) = root.find().await?;
    let (record, key) = (format!("{RECORD}{effect}"), format!("settle.trueup.dev/{effect}"));
    if conditions(&object).iter().any(|condition| condition["type"] == record) {
        attest(&api, object, &key, &answer).await?;
    } else {
        ensure!(object.finalizers().contains(&record), "{} has no effect {effect:?}", root.object);
        let patch = json!({"metadata": {"uid": object.uid(), "annotations": {key: answer}}});
        let patched =
            api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await;
        patched.map_err(trueup::Error::from)?;
    }
    Ok(terminal::print(&format!(
        "{}: the operator will take that answer\n",
        printable(&root.object)
    ))?)
}

pub async fn claim(root: Root) -> Result<()> {
    let (api, object) = root.find().await?;
    let mut text = format!(
        "{} may now change what it has inherited, and its deletion will remove that\n",
        printable(&root.object)
    );
    for condition in conditions(&object).iter().filter(|it| it["reason"] == "Inherited") {
        let [type_, message] =
            ["type", "message"].map(|it| condition[it].as_str().unwrap_or_default());
        if let Some((effect, (_, record))) = type_.strip_prefix(RECORD).zip(message.split_once(' '))
        {
            let record = serde_json::from_str::<Value>(record).unwrap_or_default();
            let thing = record["state"].get("made").unwrap_or(&record["state"]);
            text += &format!("  {}\n", printable(&format!("{effect}: {thing}")));
        }
    }
    attest(&api, object, "trueup.dev/claimed", "").await?;
    Ok(terminal::print(&text)?)
}

impl Root {
    async fn find(&self) -> Result<(Api<DynamicObject>, DynamicObject)> {
        let (kind, Some(name)) = kinds::split(&self.object)? else {
            bail!("expected KIND/NAME, and not {:?}", self.object)
        };
        let client = self.cluster.client().await?;
        let namespace = self.namespace.as_deref().unwrap_or(client.default_namespace());
        let api = kinds::find(&client, kind).await?.api(&client, Some(namespace));
        let object = api.get(name).await.map_err(trueup::Error::from)?;
        Ok((api, object))
    }
}

/// Writes a condition in the form that the runtime believes.
async fn attest(
    api: &Api<DynamicObject>,
    mut object: DynamicObject,
    type_: &str,
    text: &str,
) -> Result<()> {
    let (name, uid) = (object.name_any(), object.uid().unwrap_or_default());
    let (message, now) =
        (format!("{uid} {text}"), jiff::Timestamp::now().strftime("%FT%TZ").to_string());
    let said = json!({"type": type_, "status": "True", "reason": "ByPerson", "message": message, "lastTransitionTime": now});
    let params = PatchParams { field_manager: Some("trueup-cli".into()), ..PatchParams::default() };
    loop {
        let mut all = conditions(&object).to_vec();
        all.retain(|condition| condition["type"] != type_);
        all.push(said.clone());
        let patch = json!({"metadata": {"resourceVersion": object.resource_version()}, "status": {"conditions": all}});
        match api
            .patch_status(&name, &params, &Patch::Merge(patch))
            .await
            .map_err(trueup::Error::from)
        {
            Err(error) if error.code() == Some(409) => {
                object = api.get(&name).await.map_err(trueup::Error::from)?
            }
            written => {
                let written = written.context(
                    "cannot write the root's status, which is what shows the operator's rights",
                )?;
                ensure!(
                    conditions(&written).iter().any(|found| found["type"] == type_),
                    "its status has no room for conditions"
                );
                return Ok(());
            }
        }
        ensure!(object.uid().as_ref() == Some(&uid), "{name} has just been deleted and made again");
    }
}

fn conditions(object: &DynamicObject) -> &[Value] {
    object.data["status"]["conditions"].as_array().map_or(&[], |conditions| conditions)
}
