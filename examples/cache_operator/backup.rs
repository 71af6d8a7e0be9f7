//! A Backup's bucket and Job, and what its Cache says of it.

use std::sync::Arc;

use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Error, Index, Object, Source, names::child_name_for};

use super::{
    api::{Backup, Cache},
    bucket::Buckets,
    cache::{IMAGE, name_of, password_of},
};

pub fn controller(buckets: Buckets) -> Controller {
    Controller::new(reconcile).owns(Source::<Job>::children()).effect(buckets)
}

/// A second controller of Caches. It shares their status with the first.
pub fn counter() -> Controller {
    Controller::new(count).name("cache-backups").reads(Source::<Backup>::all())
}

async fn reconcile(backup: Arc<Backup>, cx: Context<Backup>) -> Result<Action, Error> {
    let bucket = cx.once::<Buckets>(cx.key().to_string()).await?;
    let job = json!({
        "metadata": {"name": child_name_for::<Job>(cx.key().name(), "backup")},
        "spec": {"ttlSecondsAfterFinished": 600, "template": {"spec": pod(&backup.spec.cache, &bucket)}},
    });
    // The Job is collected in time. What is merged into the status outlasts it.
    if let Some(job) = cx.create_once::<Job>(job).await? {
        let conditions = || job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is = |type_| conditions().any(|found| found.type_ == type_ && found.status == "True");
        let (is_complete, reason) = match () {
            () if is("Complete") => (Some(true), "JobComplete"),
            () if is("Failed") => (Some(false), "JobFailed"),
            () if job.is_terminating() => (Some(false), "JobDeleted"),
            () => (None, "JobRunning"),
        };
        cx.merge_status((), [cx.condition("Complete", is_complete, reason, "")]).await?;
    }
    cx.conclude(Ok(Action::await_change()), json!({"bucket": bucket}), []).await
}

fn pod(cache: &str, bucket: &str) -> Value {
    let dump = json!({
        "name": "dump",
        "image": IMAGE,
        "command": ["redis-cli", "-h", name_of(cache), "--rdb", "/bucket/dump.rdb"],
        "env": [password_of(cache)],
        "volumeMounts": [{"name": "bucket", "mountPath": "/bucket"}],
    });
    let volumes = json!([{"name": "bucket", "hostPath": {"path": bucket}}]);
    json!({"restartPolicy": "Never", "containers": [dump], "volumes": volumes})
}

async fn count(_: Arc<Cache>, cx: Context<Cache>) -> Result<Action, Error> {
    let by_cache = Index::new("cache", |backup: &Object<Backup>| [backup.spec.cache.clone()]);
    let backups =
        cx.read::<Backup>().count(by_cache.key(cx.key().name()), |backup| backup.is_complete())?;
    let reason = if backups > 0 { "BackupComplete" } else { "NoBackup" };
    let backed_up = cx.condition("BackedUp", backups > 0, reason, "");
    cx.conclude(Ok(Action::await_change()), json!({"backups": backups}), [backed_up]).await
}
