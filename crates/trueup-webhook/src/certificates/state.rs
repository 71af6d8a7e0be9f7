//! What the replicas' Secret holds, and each step of a rotation. There is no IO here.
//!
//! 1. A successor is made, and its authority is trusted beside the others.
//! 2. When that has been so everywhere for [`Rotation::settle`], it is served.
//! 3. [`Rotation::overlap`] later, the authority before it is dropped.
//!
//! Each step is one guarded write, so any replica can take the next, and none needs to live to see it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::identity::Identity;
use crate::Rotation;

const FORMAT: u64 = 1;
/// How long a successor settles when no call can succeed without it.
const HURRIED: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct State {
    format: u64,
    pub serving: Option<Identity>,
    pub next: Option<Identity>,
    retired: Vec<Retired>,
}

/// An authority whose certificate some replica may still serve.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Retired {
    authority: String,
    /// Set once there is another to serve.
    until: Option<Timestamp>,
}

pub enum Step {
    /// Make a successor, and put it in [`State::next`].
    Begin,
    Store(Box<State>),
    Wait(Duration),
}

impl State {
    /// For a Secret that is missing. Running replicas may serve under any of these `authorities`.
    pub fn anew(authorities: impl IntoIterator<Item = String>) -> Self {
        let retired = authorities.into_iter().map(|authority| Retired { authority, until: None });
        Self { format: FORMAT, serving: None, next: None, retired: retired.collect() }
    }

    /// `None` if it is damaged, or not for `host`. It fails for a later format, which a later replica looks after.
    pub fn parse(json: &[u8], host: &str) -> Result<Option<Self>, String> {
        let json: Value = serde_json::from_slice(json).unwrap_or_default();
        if let Some(format) = json["format"].as_u64().filter(|format| *format > FORMAT) {
            return Err(format!("its format is {format}, and this program knows only {FORMAT}"));
        }
        let is_sound =
            |state: &Self| state.serving.iter().chain(&state.next).all(|one| one.is_sound(host));
        Ok(Self::deserialize(json).ok().filter(is_sound))
    }

    /// What each `caBundle` is to be.
    pub fn bundle(&self) -> String {
        let retired = self.retired.iter().map(|retired| &retired.authority);
        let live = self.serving.iter().chain(&self.next).map(|identity| &identity.authority);
        retired.chain(live).map(String::as_str).collect()
    }

    /// `trusted_for` is how long this replica has seen the successor's authority in every bundle.
    pub fn step(&self, rotation: &Rotation, now: Timestamp, trusted_for: Option<Duration>) -> Step {
        let until =
            |moment: Timestamp| Duration::try_from(moment.duration_since(now)).unwrap_or_default();
        let wait = match (&self.serving, &self.next) {
            (_, Some(next)) if next.half_life() <= now => return Step::Begin,
            (serving, Some(_)) => {
                let is_in_use = serving.as_ref().is_some_and(|serving| serving.expires > now)
                    || self.retired.iter().any(|retired| retired.until.is_none());
                let settle = if is_in_use { rotation.settle } else { rotation.settle.min(HURRIED) };
                match settle.saturating_sub(trusted_for.unwrap_or_default()) {
                    Duration::ZERO => {
                        return Step::Store(self.promoted(now + rotation.overlap).into());
                    }
                    wait => wait,
                }
            }
            (Some(serving), None) => {
                let due = serving.made.saturating_add(rotation.every).unwrap_or(now);
                until(due.min(serving.half_life()))
            }
            (None, None) => Duration::ZERO,
        };
        let mut kept = self.clone();
        kept.retired.retain(|retired| retired.until.is_none_or(|until| until > now));
        match self.retired.iter().filter_map(|retired| retired.until).map(until).min() {
            Some(Duration::ZERO) => Step::Store(kept.into()),
            _ if wait.is_zero() => Step::Begin,
            drop => Step::Wait(drop.map_or(wait, |drop| drop.min(wait))),
        }
    }

    fn promoted(&self, until: Timestamp) -> Self {
        let mut state = Self { serving: self.next.clone(), next: None, ..self.clone() };
        let old = self
            .serving
            .iter()
            .map(|old| Retired { authority: old.authority.clone(), until: None });
        state.retired.extend(old);
        state.retired.iter_mut().for_each(|retired| _ = retired.until.get_or_insert(until));
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Takes the steps that are due at a moment, and returns the wait that follows.
    fn advance(state: &mut State, now: Timestamp, trusted_for: Option<Duration>) -> Duration {
        let rotation = Rotation::default();
        loop {
            match state.step(&rotation, now, trusted_for) {
                Step::Begin => {
                    state.next = Some(Identity::new("a.b.svc", now, rotation.every).unwrap())
                }
                Step::Store(next) => *state = *next,
                Step::Wait(wait) => return wait,
            }
        }
    }

    fn served(state: &State) -> String {
        state.serving.as_ref().map(|serving| serving.authority.clone()).unwrap_or_default()
    }

    #[test]
    fn an_authority_is_trusted_before_it_is_served_and_after() {
        let Rotation { every, settle, overlap } = Rotation::default();
        let (mut state, start) = (State::anew([]), Timestamp::UNIX_EPOCH + every);
        assert_eq!(advance(&mut state, start, None), HURRIED);
        assert_eq!(advance(&mut state, start, Some(HURRIED)), every);
        let first = served(&state);
        assert_eq!(state.bundle(), first);

        // However long it takes, nothing is served that isn't trusted.
        advance(&mut state, start + every, None);
        assert_eq!(advance(&mut state, start + every * 2, None), settle);
        assert_eq!(advance(&mut state, start + every * 2, Some(settle - SECOND)), SECOND);
        assert_eq!((served(&state), state.bundle().matches("BEGIN").count()), (first.clone(), 2));

        let switched = start + every + settle;
        assert_eq!(advance(&mut state, switched, Some(settle)), overlap);
        assert_eq!(state.bundle(), first.clone() + &served(&state));
        advance(&mut state, switched + overlap, None);
        assert!(state.bundle() == served(&state) && served(&state) != first);
    }

    #[test]
    fn what_was_trusted_before_the_secret_was_lost_outlasts_the_switch() {
        let Rotation { settle, overlap, .. } = Rotation::default();
        let (mut state, now) = (State::anew(["old".into()]), Timestamp::UNIX_EPOCH + overlap);
        assert_eq!(advance(&mut state, now, None), settle);
        assert_eq!(advance(&mut state, now + overlap * 9, Some(settle)), overlap);
        assert!(state.bundle().starts_with("old-----BEGIN"));
    }

    #[test]
    fn after_years_away_neither_old_certificate_is_waited_for() {
        let every = Rotation::default().every;
        let (mut state, start) = (State::anew([]), Timestamp::UNIX_EPOCH + every);
        advance(&mut state, start, Some(HURRIED));
        advance(&mut state, start + every, None);
        assert_eq!(advance(&mut state, start + every * 9, None), HURRIED);
        assert_eq!(state.next.unwrap().made, start + every * 9);
    }

    #[test]
    fn the_stored_format_opens_and_a_later_one_is_left_alone() {
        let made =
            || Identity::new("a.b.svc", "2026-01-01T00:00:00Z".parse().unwrap(), SECOND).unwrap();
        let Identity { authority, certificate, key, .. } = made();
        let mut stored = serde_json::json!({
            "format": 1,
            "serving": {"authority": authority, "certificate": certificate, "key": key, "made": "2026-01-01T00:00:00Z", "expires": "2027-01-01T00:00:00Z"},
            "next": null,
            "retired": [{"authority": "old", "until": "2026-01-01T01:00:00Z"}],
        });
        let parse = |stored: &Value| State::parse(stored.to_string().as_bytes(), "a.b.svc");
        assert_eq!(serde_json::json!(parse(&stored).unwrap()), stored);
        assert!(State::parse(stored.to_string().as_bytes(), "a.c.svc").unwrap().is_none());
        for (field, wrong) in [("key", "damaged".into()), ("authority", made().authority)] {
            let mut damaged = stored.clone();
            damaged["serving"][field] = wrong.into();
            assert!(parse(&damaged).unwrap().is_none(), "{field}");
        }
        stored["format"] = 2.into();
        assert!(parse(&stored).is_err_and(|why| why.contains("format is 2")));
    }
}
