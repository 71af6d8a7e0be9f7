//! The one path by which a named child is made, found, changed and replaced.
//!
//! [`Keeper::provide`] makes the child exist, with the right marks. [`Keeper::maintain`] brings it
//! into line with its manifest. Only a replacement deletes anything.

mod applied_fields;
mod claim;
mod kinds;
mod manifest;
mod merge;
mod predecessor;
mod refusal;
mod replace;
mod update;

use std::panic::Location;

use kube::api::{Patch, PatchParams, PostParams, PropagationPolicy};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use smol_str::SmolStr;

use self::{
    kinds::Kind,
    manifest::{HASH, Manifest, PAST},
    update::Updated,
};
pub use self::{
    kinds::{has_caught_up, runs_its_images},
    refusal::is_for_ending_namespace,
};
use crate::{
    AnyContext, Error, Key, Object, Reader,
    names::OWNER_LABEL,
    object::marks::{self, CHILD_OF, HOLD, Life, Marks, ROLE, ROOT, Role, SEAL},
    object::{
        managed::APPLY_MANAGER,
        source::{AnySource, Purpose},
    },
    pass::{Built, Call, Seen},
};

/// An apply that carries a version creates a missing object all the same, and conflicts with an
/// existing one. No object has this version, so it makes an apply that can only create.
const CREATE_ONLY: &str = "1";

/// How a call wants its children kept.
#[derive(Debug)]
pub struct Options {
    /// The user's call.
    pub method: &'static str,
    pub at: &'static Location<'static>,
    pub life: Life,
    pub set: Option<SmolStr>,
    /// With `None`, only claims are.
    pub retained: Option<bool>,
    pub recreate: bool,
    pub adopt: bool,
    pub propagation: PropagationPolicy,
}

/// One child that a pass has named.
pub struct Keeper<'a> {
    cx: &'a AnyContext,
    /// The source of its kind's marks.
    source: &'a AnySource,
    manifest: Manifest,
    options: &'a Options,
    role: Role,
    /// Tells it from all the root's other children, in any cluster.
    pub id: String,
}

impl Options {
    #[track_caller]
    pub fn new(method: &'static str) -> Self {
        let (life, set, retained, recreate, adopt) = Default::default();
        let (at, propagation) = (Location::caller(), PropagationPolicy::Background);
        Self { method, at, life, set, retained, recreate, adopt, propagation }
    }

    pub fn call(&self) -> Call {
        Call::new(self.method, self.at)
    }
}

impl<'a> Keeper<'a> {
    pub fn new(
        cx: &'a AnyContext,
        source: &AnySource,
        manifest: Value,
        options: &'a Options,
    ) -> Result<Self, Error> {
        let (kind, manifest) = (&source.resource.kind, Manifest::new(cx, source, manifest)?);
        let (key, id) = (&manifest.key, cx.child_id(&source.resource, &manifest.key));
        if cx.scratch.named.lock().children.insert(id.clone(), Seen::Nothing).is_some() {
            return Err(Error::child(kind, key.name(), "is named twice"));
        }
        let role = Role {
            child: marks::seal(kind, key.namespace(), key.name()).into(),
            by: cx.pass.declaration.identity.as_str().into(),
            set: options.set.clone(),
            life: options.life,
            retained: options.retained.unwrap_or(manifest.kind == Kind::VolumeClaim),
        };
        let is_its_marks =
            |marks: &&AnySource| marks.purpose == Purpose::Marks && marks.has_objects_of(source);
        let source =
            cx.sources().find(is_its_marks).expect("an owned source is declared with its marks");
        Ok(Self { cx, source, manifest, options, role, id })
    }

    /// Makes the child if it is missing, and makes it the root's if it may be.
    pub async fn provide(&self) -> Result<(), Error> {
        self.check_selected()?;
        if !self.cx.hold_root_for(&self.source.resource, self.key().namespace()).await? {
            return Err(Error::Terminating);
        }
        match self.stored()? {
            Some(child) if self.is_marked(&child) => return Ok(()),
            Some(_) => return self.claim().await.map(drop),
            None => {}
        }
        let created = self.create().await;
        let is_taken = created.as_ref().is_err_and(|error| error.code() == Some(409));
        let is_there = match self.stored()? {
            // Unless it is a predecessor that was put back, an attempt whose reply was lost made it.
            Some(child) => is_taken || child.last.is_none() || self.manifest.has_made(&child),
            // The source's selector may hide it. A full quota refuses a create before its name does.
            None => {
                let is_forbidden = created.as_ref().is_err_and(|error| error.code() == Some(403));
                (is_taken || is_forbidden && !self.source.selector.selects_all())
                    && self.claim().await?
            }
        };
        if !is_there {
            return created;
        }
        self.find().await
    }

    /// Mends the marks of an object that the store has under the child's name.
    pub async fn find(&self) -> Result<(), Error> {
        match self.stored()? {
            Some(child) if !self.is_marked(&child) => self.claim().await.map(drop),
            _ => Ok(()),
        }
    }

    /// Brings a child that has been provided into line with its manifest.
    pub async fn maintain(&self) -> Result<(), Error> {
        self.finish_replacement().await?;
        let Some(child) = self.outdated()? else { return Ok(()) };
        match Box::pin(self.update(&child)).await? {
            Updated::Done => {}
            Updated::Gone => self.reader().refresh(self.name()).await?,
            Updated::Refused { live, error } if self.options.recreate && !self.role.retained => {
                Box::pin(self.replace(&child, live, &error)).await?
            }
            Updated::Refused { error, .. } => return Err(error),
        }
        Box::pin(self.provide()).await?;
        self.finish_replacement().await
    }

    /// Whether the child comes from another manifest than this one.
    pub fn is_edited(&self) -> Result<bool, Error> {
        Ok(self.outdated()?.is_some_and(|child| !self.manifest.has_made(&child)))
    }

    /// Whatever the store has under the child's name.
    pub fn stored(&self) -> Result<Option<Object<Marks>>, Error> {
        self.reader().get(self.name())
    }

    /// Whatever the server has under that name.
    pub async fn live(&self) -> Result<Option<Value>, Error> {
        self.cx.find(self.manifest.collection.get(self.name(), &Default::default())).await
    }

    pub fn key(&self) -> &Key {
        &self.manifest.key
    }

    /// The child's kind, key and cluster.
    pub fn describe(&self) -> String {
        self.cx.target().id.describe(self.kind(), self.key())
    }

    fn outdated(&self) -> Result<Option<Object<Marks>>, Error> {
        Ok(self.stored()?.filter(|child| {
            self.role.life == Life::Applied
                && self.cx.pass.controls(child)
                && !child.is_terminating()
                && !self.manifest.is_met_by(child)
        }))
    }

    fn name(&self) -> &str {
        self.key().name()
    }

    fn kind(&self) -> &str {
        &self.source.resource.kind
    }

    fn reader(&self) -> Reader<'_, Marks> {
        let reader = Reader::new(&self.cx.pass, self.cx.target(), Some(self.source));
        reader.namespace(self.key().namespace().unwrap_or_default())
    }

    fn check_selected(&self) -> Result<(), Error> {
        let selector = &self.source.selector;
        if selector.requirements().iter().all(|requirement| requirement.key == CHILD_OF)
            || selector.matches(&Deserialize::deserialize(self.labels()).unwrap_or_default())
        {
            return Ok(());
        }
        let reason = format!("doesn't match its source's selector, {selector}");
        Err(Error::child(self.kind(), self.name(), &reason))
    }

    /// The manifest's labels, with the marks among them.
    fn labels(&self) -> Value {
        let metadata = json!({"metadata": self.manifest.fields["metadata"]});
        self.with_owners(metadata)["metadata"]["labels"].take()
    }

    /// The garbage collector can't reach a far child, and must not take a retained one.
    fn has_owner_reference(&self) -> bool {
        !self.role.retained && !self.cx.is_far(self.key().namespace())
    }

    /// `fields`, with the marks that say whose the child is.
    fn with_owners(&self, mut fields: Value) -> Value {
        let metadata = &mut fields["metadata"];
        if self.has_owner_reference() {
            metadata["ownerReferences"] = json!([self.cx.owner_reference()]);
        } else {
            metadata["labels"][OWNER_LABEL] = self.cx.pass.root.uid.to_string().into();
            metadata["labels"][SEAL] = self.role.child.as_str().into();
        }
        if let Some(value) = self.cx.pass.declaration.child_label(&self.source.resource) {
            metadata["labels"][CHILD_OF] = value.into();
        }
        metadata["annotations"][ROOT] = self.cx.pass.root_name().into();
        metadata["annotations"][ROLE] = json!(self.role).to_string().into();
        fields
    }

    /// `fields`, with those marks and the ones that say which manifest the child comes from.
    fn marked(&self, fields: Value) -> Value {
        let mut fields = self.with_owners(fields);
        let annotations = &mut fields["metadata"]["annotations"];
        annotations[HASH] = self.manifest.hash.as_str().into();
        annotations[PAST] = self.manifest.digest().into();
        fields
    }

    /// `fields` as the whole child.
    fn whole(&self, fields: Value) -> Value {
        manifest::identified(&self.source.resource, self.name(), self.marked(fields))
    }

    async fn create(&self) -> Result<(), Error> {
        match self.role.life {
            Life::Applied => match self.predecessor().await? {
                Some(predecessor) => Box::pin(self.succeed(predecessor)).await,
                None => self.create_applied(self.whole(self.manifest.fields.clone())).await,
            },
            life => {
                let fields = self.with_owners(self.manifest.fields.clone());
                let mut body = manifest::identified(&self.source.resource, self.name(), fields);
                if life == Life::Once {
                    let given = body["metadata"]["finalizers"].as_array().into_iter().flatten();
                    body["metadata"]["finalizers"] = given.cloned().chain([HOLD.into()]).collect();
                }
                self.post(&body, PostParams::default()).await.map(drop)
            }
        }
    }

    async fn create_applied(&self, mut body: Value) -> Result<(), Error> {
        body["metadata"]["resourceVersion"] = CREATE_ONLY.into();
        match self.send_apply(&body).await {
            Err(error) if refusal::is_for_repeats(&error) => {
                body["metadata"]["resourceVersion"].take();
                self.send_create(&body, false).await.map(|_| IgnoredAny)
            }
            Err(error @ Error::InDoubt { .. })
                if self.cx.is_far(self.key().namespace()) && self.stored()?.is_none() =>
            {
                self.cx.note_create_in_doubt();
                Err(error)
            }
            created => created,
        }
        .map(drop)
    }

    async fn send_apply(&self, body: &Value) -> Result<IgnoredAny, Error> {
        let params = PatchParams::apply(APPLY_MANAGER).force();
        self.send(self.manifest.collection.patch(self.name(), &params, &Patch::Apply(body))).await
    }

    async fn send_create(&self, body: &Value, dry_run: bool) -> Result<Value, Error> {
        self.post(body, PostParams { dry_run, field_manager: Some(APPLY_MANAGER.into()) }).await
    }

    async fn post(&self, body: &Value, params: PostParams) -> Result<Value, Error> {
        let mut request = self.manifest.collection.create(&params, body.to_string().into());
        // `PostParams` can't ask for this, and without it a misspelt field is silently dropped.
        if let Ok(request) = &mut request
            && let Ok(uri) = format!("{}&fieldValidation=Strict", request.uri()).parse()
        {
            *request.uri_mut() = uri;
        }
        self.send(request).await
    }

    async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T, Error> {
        self.cx.send(request).await.map_err(refusal::without_values)
    }
}
