//! A service outside the cluster, whose calls can be cut short at each point.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use kube::{ResourceExt, core::DynamicObject};
use tokio::{sync::watch, time::Instant};
use trueup::{Effect, Error, Presence, Remote};

#[derive(Clone)]
pub struct Cloud {
    remote: Remote,
    /// Whether it can check and update a bucket.
    is_capable: bool,
    state: Arc<Mutex<State>>,
    has_struck: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    /// By id, each with its token and when it was made.
    buckets: BTreeMap<u32, (String, Instant)>,
    regions: BTreeMap<u32, String>,
    made: u32,
    makes: usize,
    /// Each call passes one point before it acts, and one after.
    points: usize,
    trouble: Option<(usize, Trouble)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    Hang,
    Fail,
}

impl Cloud {
    pub fn new(remote: Remote) -> Self {
        Self {
            remote,
            is_capable: false,
            state: Arc::default(),
            has_struck: watch::Sender::new(false),
        }
    }

    pub fn capable(self) -> Self {
        Self { is_capable: true, ..self }
    }

    /// The input that a bucket was last given.
    pub fn region(&self, id: u32) -> Option<String> {
        self.with(|state| {
            state.regions.get(&id).cloned().filter(|_| state.buckets.contains_key(&id))
        })
    }

    /// Points count from 1.
    pub fn trouble_at(&self, point: usize, trouble: Trouble) {
        self.with(|state| state.trouble = Some((point, trouble)));
    }

    pub async fn until_struck(&self) {
        self.has_struck.subscribe().wait_for(|has_struck| *has_struck).await.unwrap();
    }

    pub fn buckets(&self) -> Vec<u32> {
        self.with(|state| state.buckets.keys().copied().collect())
    }

    pub fn made(&self) -> u32 {
        self.with(|state| state.made)
    }

    pub fn makes(&self) -> usize {
        self.with(|state| state.makes)
    }

    pub fn points(&self) -> usize {
        self.with(|state| state.points)
    }

    async fn call<T>(&self, act: impl FnOnce(&mut State) -> T) -> Result<T, Error> {
        self.point().await?;
        let result = self.with(act);
        self.point().await.map(|()| result)
    }

    async fn point(&self) -> Result<(), Error> {
        let trouble = self.with(|state| {
            state.points += 1;
            state.trouble.filter(|(point, _)| *point == state.points)
        });
        let Some((_, trouble)) = trouble else { return Ok(()) };
        self.has_struck.send_replace(true);
        match trouble {
            Trouble::Hang => std::future::pending().await,
            Trouble::Fail => Err(Error::transient("CloudDown", "the connection was cut")),
        }
    }

    fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        act(&mut self.state.lock().unwrap())
    }
}

impl Effect for Cloud {
    const NAME: &'static str = "bucket";
    /// A region.
    type Input = String;
    type Output = u32;

    fn remote(&self) -> Remote {
        self.remote
    }

    async fn make(&self, token: &str, region: String) -> Result<u32, Error> {
        self.with(|state| state.makes += 1);
        if region == "atlantis" {
            return Err(Error::permanent("NoRegion", "there is no such region"));
        }
        if region == "limbo" {
            return Err(Error::transient("CloudDown", "internal error"));
        }
        let make = |state: &mut State| {
            let earlier = state.buckets.iter().find(|(_, (made_with, _))| made_with == token);
            if let (Remote::HonoursToken, Some((id, _))) = (self.remote, earlier) {
                return *id;
            }
            state.made += 1;
            state.buckets.insert(state.made, (token.into(), Instant::now()));
            state.regions.insert(state.made, region);
            state.made
        };
        self.call(make).await
    }

    async fn find(&self, token: &str, _: String) -> Result<Option<u32>, Error> {
        let Remote::Searchable { delay } = self.remote else { panic!("this cloud has no search") };
        let shows =
            |(made_with, at): &(String, Instant)| made_with == token && at.elapsed() >= delay;
        self.call(|state| state.buckets.iter().find(|(_, bucket)| shows(bucket)).map(|(id, _)| *id))
            .await
    }

    async fn check(&self, region: String, id: u32) -> Result<Presence, Error> {
        Ok(match self.region(id) {
            _ if !self.is_capable => Presence::Unknown,
            Some(found) if found == region => Presence::Present,
            _ => Presence::Gone,
        })
    }

    async fn update(&self, region: String, id: u32) -> Result<u32, Error> {
        if !self.is_capable {
            return Err(Error::permanent("Fixed", "a bucket can't move"));
        }
        self.call(|state| state.regions.insert(id, region)).await.map(|_| id)
    }

    async fn on_delete(
        &self,
        root: DynamicObject,
        token: &str,
        region: String,
        id: u32,
    ) -> Result<(), Error> {
        match root.labels().contains_key("keep") {
            true => self.with(|state| assert_eq!(state.buckets[&id].0, token)),
            false => self.clean_up(region, id).await?,
        }
        Ok(())
    }

    async fn clean_up(&self, _: String, id: u32) -> Result<(), Error> {
        self.call(|state| _ = state.buckets.remove(&id)).await
    }
}
