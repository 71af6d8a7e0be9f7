//! Seeded random sequences of requests, each on one kind in a namespace of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use fastrand::Rng;
use futures::{StreamExt, stream};
use json_patch::merge;
use kube::Client;
use serde_json::{Value, json};

use crate::{
    sides::{model, real},
    transcript::{JSON, Transcript},
};

const REQUESTS: usize = 14;
/// Seeds that reach corners which few others do.
const RARE: [u64; 8] = [300, 515, 711, 784, 1319, 1880, 9620, 9837];
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
const LABELS: [&str; 4] = ["tier%3Dweb", "tier%20in%20(web,db)", "!zone", "tier!%3Ddb"];

static PIECES: LazyLock<Value> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("pieces.yaml")).unwrap());

#[tokio::test(flavor = "multi_thread")]
async fn random_sequences_get_the_same_replies_and_events() {
    let setting =
        |name, usual| std::env::var(name).map_or(usual, |text| text.parse::<u64>().unwrap());
    let (real, first) = (real().await, setting("TRUEUP_FIRST_SEED", 0));
    let seeds = BTreeSet::from_iter((first..first + setting("TRUEUP_SEQUENCES", 200)).chain(RARE));
    let compare = |seed| {
        let real = real.clone();
        tokio::spawn(async move {
            let (real, model) = (sequence(real, seed).await, sequence(model().1, seed).await);
            Transcript::compare(&real, &model).map_err(|why| format!("seed {seed}:\n{why}\n"))
        })
    };
    let outcomes = stream::iter(seeds).map(compare).buffered(6);
    let failures: Vec<_> =
        outcomes.filter_map(async |outcome| outcome.unwrap().err()).take(40).collect().await;
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Both sides draw the same random numbers, and each fills in its own versions and uids.
struct Sequence {
    transcript: Transcript,
    random: Rng,
    kind: &'static Value,
    collection: String,
    /// Every state in which each name has been seen.
    seen: BTreeMap<String, Vec<Value>>,
    next_page: Option<String>,
}

async fn sequence(client: Client, seed: u64) -> Transcript {
    let (mut random, mut transcript) = (Rng::with_seed(seed), Transcript::new(client));
    let namespace = json!({"metadata": {"name": format!("s{seed}")}});
    transcript.send("POST", "/api/v1/namespaces", JSON, &namespace).await;
    let kind = random.choice(PIECES["kinds"].as_array().unwrap()).unwrap();
    let (group, plural) = kind["path"].as_str().unwrap().rsplit_once('/').unwrap();
    let collection = format!("{group}/namespaces/s{seed}/{plural}");
    let start = transcript.get(&collection).await["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .to_owned();

    let mut sequence =
        Sequence { transcript, random, kind, collection, seen: BTreeMap::new(), next_page: None };
    for turn in 0..REQUESTS {
        sequence.request(turn).await;
    }
    let Sequence { mut transcript, mut random, collection, .. } = sequence;
    let mut last = kind["base"].clone();
    last["metadata"] = json!({"name": "last", "labels": {"tier": "web"}});
    transcript.send("POST", &collection, JSON, &last).await;
    for labels in ["", random.choice(LABELS).unwrap()] {
        let watch = format!(
            "{collection}?watch=true&timeoutSeconds=30&resourceVersion={start}&labelSelector={labels}"
        );
        transcript.watch(&watch, |event| event["object"]["metadata"]["name"] == "last").await;
    }
    transcript
}

impl Sequence {
    async fn request(&mut self, turn: usize) {
        let name = if self.random.u8(..5) == 0 { "b" } else { "a" };
        let path = format!("{}/{name}", self.collection);
        let mut query =
            format!("?fieldManager={}", self.random.choice(["one", "two", "three"]).unwrap());
        if self.random.u8(..20) == 0 {
            query += "&dryRun=All";
        }
        let has_status = self.kind["statuses"].is_array();
        let is_status = has_status && self.random.u8(..4) == 0;
        let target = format!("{path}{}{query}", if is_status { "/status" } else { "" });
        let choice = if turn == 0 { self.random.u8(..5) } else { self.random.u8(..24) };
        let (method, path, media, body) = match choice {
            0..2 => ("POST", self.collection.clone() + &query, JSON, self.object(name, has_status)),
            // That might create the object, which isn't modelled.
            2..9 if is_status && !self.exists(name).await => return,
            9..11 if !self.seen.contains_key(name) => return,
            2..9 => {
                let force = if self.random.bool() { "&force=true" } else { "" };
                let mut object = self.object(name, is_status);
                self.guard(name, &mut object["metadata"], 8);
                ("PATCH", target + force, APPLY, object)
            }
            9..11 => {
                let mut object = self.known(name).unwrap();
                if self.random.u8(..8) == 0 {
                    object["metadata"]["resourceVersion"].take();
                }
                merge(&mut object, &self.change(is_status));
                ("PUT", target, JSON, object)
            }
            11..14 => {
                let mut patch = self.change(is_status);
                if self.random.u8(..4) == 0 {
                    self.guard(name, &mut patch["metadata"], 2);
                }
                ("PATCH", target, MERGE, patch)
            }
            14..16 => {
                let own = self.pick(&self.kind["strategic"]).filter(|_| self.random.bool());
                ("PATCH", target, STRATEGIC, own.unwrap_or_else(|| self.change(is_status)))
            }
            16 => {
                ("PATCH", target, "application/json-patch+json", self.json_patch(name, is_status))
            }
            17..20 => ("DELETE", path, JSON, self.delete_options(name)),
            20 if self.kind["scales"] == true => {
                // The real server muddles the managers if the count stays the same, and the model doesn't.
                let count = self.transcript.get(&format!("{path}/scale")).await["spec"]["replicas"]
                    .as_u64();
                let scale =
                    json!({"spec": {"replicas": (count.unwrap_or(0) + self.random.u64(1..4)) % 4}});
                ("PATCH", format!("{path}/scale{query}"), MERGE, scale)
            }
            20 => {
                let mut object = self.object(name, false);
                object["metadata"] = json!({"generateName": "zzmade-"});
                (
                    "POST",
                    format!("{}?dryRun=All&fieldValidation=Strict", self.collection),
                    JSON,
                    object,
                )
            }
            21 if self.random.bool() => (
                "DELETE",
                format!(
                    "{}?labelSelector=tier%3Dweb&fieldSelector=metadata.name%3Da",
                    self.collection
                ),
                JSON,
                Value::Null,
            ),
            21 => {
                self.transcript.accept =
                    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
                return drop(self.transcript.get(&path).await);
            }
            _ => return self.list(name).await,
        };
        let reply = self.transcript.send(method, &path, media, &body).await;
        if reply["kind"] == self.kind["base"]["kind"] && !path.contains("dryRun") {
            self.seen.entry(name.into()).or_default().push(reply);
        }
    }

    async fn exists(&mut self, name: &str) -> bool {
        self.transcript.get(&format!("{}/{name}", self.collection)).await["kind"] != "Status"
    }

    async fn list(&mut self, name: &str) {
        let fields = self.pick(&self.kind["fields"]).unwrap_or("metadata.name!=b".into());
        let version = self.known(name).map(|known| known["metadata"]["resourceVersion"].clone());
        let query = match (self.next_page.take(), self.random.u8(..5), version) {
            (Some(token), ..) => format!("limit=1&continue={token}"),
            (_, 0, _) => format!("labelSelector={}", self.random.choice(LABELS).unwrap()),
            (_, 1, _) => format!("fieldSelector={}", fields.as_str().unwrap()),
            (_, 2, Some(Value::String(version))) => {
                format!("resourceVersionMatch=Exact&resourceVersion={version}")
            }
            _ => "limit=1".into(),
        };
        if self.random.u8(..4) == 0 {
            self.transcript.accept =
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        }
        let page = self.transcript.get(&format!("{}?{query}", self.collection)).await;
        self.next_page =
            page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()).map(Into::into);
    }

    fn object(&mut self, name: &str, with_status: bool) -> Value {
        let mut object = self.kind["base"].clone();
        object["metadata"]["name"] = name.into();
        for _ in 0..self.random.u8(..4) {
            merge(&mut object, &self.piece());
        }
        if with_status {
            object["status"] = self.pick(&self.kind["statuses"]).unwrap();
        }
        object
    }

    fn piece(&mut self) -> Value {
        match self.random.bool() {
            true => json!({"metadata": self.pick(&PIECES["metadata"])}),
            false => self.pick(&self.kind["pieces"]).unwrap(),
        }
    }

    fn change(&mut self, is_status: bool) -> Value {
        let mut change = if self.random.u8(..4) == 0 {
            self.pick(&PIECES["removals"]).unwrap()
        } else {
            self.piece()
        };
        if let Some(status) =
            self.pick(&self.kind["statuses"]).filter(|_| is_status || self.random.u8(..8) == 0)
        {
            change["status"] = status;
        }
        change
    }

    fn json_patch(&mut self, name: &str, is_status: bool) -> Value {
        let known = self.known(name).unwrap_or_default();
        let tested =
            self.random.choice(["uid", "resourceVersion", "finalizers", "labels"]).unwrap();
        let test = json!({"op": "test", "path": format!("/metadata/{tested}"), "value": known["metadata"][tested]});
        let change = match self.random.u8(..4) {
            _ if is_status => {
                json!({"op": "add", "path": "/status", "value": self.pick(&self.kind["statuses"])})
            }
            0 => json!({"op": "remove", "path": "/metadata/finalizers/0"}),
            2 => json!({"op": "replace", "path": "/metadata/labels", "value": {"zone": "c"}}),
            1 => json!({"op": "add", "path": "/metadata/labels/tier", "value": "web"}),
            _ => json!({"op": "add", "path": "/metadata/annotations", "value": {"note": "three"}}),
        };
        json!([test, change])
    }

    fn delete_options(&mut self, name: &str) -> Value {
        let policy = self.random.choice([
            None,
            None,
            None,
            Some("Background"),
            Some("Foreground"),
            Some("Orphan"),
        ]);
        let grace = self.random.choice([None, None, Some(0), Some(5)]);
        let mut options =
            json!({"propagationPolicy": policy, "gracePeriodSeconds": grace, "preconditions": {}});
        self.guard(name, &mut options["preconditions"], 4);
        options
    }

    /// Adds a uid and a version, each once in so many times.
    fn guard(&mut self, name: &str, fields: &mut Value, odds: u8) {
        for key in ["uid", "resourceVersion"] {
            if let Some(known) = self.known(name).filter(|_| self.random.u8(..odds) == 0) {
                fields[key] = known["metadata"][key].clone();
            }
        }
        if fields.is_null() {
            *fields = json!({});
        }
    }

    /// Mostly the last state that was seen, and sometimes an older one.
    fn known(&mut self, name: &str) -> Option<Value> {
        let states = self.seen.get(name)?;
        if self.random.u8(..5) == 0 { self.random.choice(states) } else { states.last() }.cloned()
    }

    fn pick(&mut self, choices: &Value) -> Option<Value> {
        self.random.choice(choices.as_array()?).cloned()
    }
}
