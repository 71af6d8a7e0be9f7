//! What to do after each attempt at one write, and what its outcome is in the end.

use std::time::Duration;

/// The pauses before the re-sends of a write in doubt.
const RESENDS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(200)];

pub struct Doubt {
    /// The server would refuse a second copy of the write, or a second copy changes nothing.
    repeatable: bool,
    /// How many attempts have gone unanswered.
    lost: usize,
    /// An earlier create of the same name is still in doubt.
    inherited: bool,
    last: Attempt,
}

/// How one attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    Accepted,
    /// It certainly had no effect: the server said no, or it was never sent.
    Refused,
    /// Refused, because an object has the name.
    NameTaken,
    /// No reply, or a 5xx. It may have taken effect, or may yet.
    Lost,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The last attempt's result is the write's.
    Done,
    Resend(Duration),
    /// Only the object's state can tell more.
    Read,
}

/// What a read of the object showed. It can prove a create, a status, or the deletion of a uid,
/// but not who made any other update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// Nothing that bears on the write, or no answer.
    Nothing,
    /// The process may not read the object, so asking again would tell no more.
    Forbidden,
    /// The object that the create made, or the end of the one that the delete was for.
    Effect,
    /// Someone else's object under the create's name.
    Stranger,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    pub outcome: Outcome,
    /// A copy of the write may still take effect, so a create's name must be kept.
    pub may_land: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The last attempt's result stands.
    AsAnswered,
    /// The write took effect, and what was read stands in for its reply.
    AsRead,
    Unknown,
}

impl Doubt {
    pub fn new(repeatable: bool, inherited: bool) -> Self {
        Self { repeatable, lost: 0, inherited, last: Attempt::Refused }
    }

    pub fn after(&mut self, attempt: Attempt) -> Step {
        self.last = attempt;
        self.lost += usize::from(attempt == Attempt::Lost);
        match attempt {
            Attempt::Lost if self.repeatable && self.lost <= RESENDS.len() => {
                Step::Resend(RESENDS[self.lost - 1])
            }
            _ if self.is_open() => Step::Read,
            _ => Step::Done,
        }
    }

    /// Ends the write. With no `sight`, nobody looked, since nothing depends on the outcome.
    pub fn settle(&self, sight: Option<Sight>) -> Verdict {
        let is_taken = self.last == Attempt::NameTaken;
        let outcome = match sight {
            Some(Sight::Effect) => Outcome::AsRead,
            Some(Sight::Stranger) if is_taken => Outcome::AsAnswered,
            // The object is an earlier pass's, so another name would make its twin.
            Some(Sight::Forbidden) if self.inherited => Outcome::Unknown,
            _ if self.is_open() && self.arose() => Outcome::Unknown,
            _ => Outcome::AsAnswered,
        };
        let may_land = match sight {
            Some(Sight::Nothing) => true,
            // Once the name is taken, no copy of the create can land.
            Some(Sight::Forbidden) => !is_taken,
            Some(Sight::Effect | Sight::Stranger) | None => false,
        };
        Verdict { outcome, may_land }
    }

    /// Whether an attempt at this very write went unanswered.
    pub fn arose(&self) -> bool {
        self.lost > 0
    }

    /// Refusing a second copy says nothing of the first: quota is checked before the name.
    fn is_open(&self) -> bool {
        self.last != Attempt::Accepted && (self.arose() || self.inherited)
    }
}

#[cfg(test)]
mod tests {
    use super::{Attempt::*, Outcome::*, *};

    fn last_step(doubt: &mut Doubt, attempts: &[Attempt]) -> Step {
        attempts.iter().map(|&attempt| doubt.after(attempt)).reduce(|_, last| last).unwrap()
    }

    #[test]
    fn a_refusal_is_final_only_when_no_earlier_attempt_is_in_doubt() {
        assert_eq!(last_step(&mut Doubt::new(true, false), &[Refused]), Step::Done);
        assert_eq!(last_step(&mut Doubt::new(true, false), &[Lost, Refused]), Step::Read);
        assert_eq!(last_step(&mut Doubt::new(true, true), &[Refused]), Step::Read);
    }

    #[test]
    fn only_a_repeatable_write_is_resent_and_not_for_ever() {
        assert_eq!(last_step(&mut Doubt::new(false, false), &[Lost]), Step::Read);
        assert_eq!(last_step(&mut Doubt::new(true, false), &[Lost]), Step::Resend(RESENDS[0]));
        assert_eq!(last_step(&mut Doubt::new(true, false), &[Lost, Lost, Lost]), Step::Read);
    }

    #[test]
    fn a_doubt_is_settled_only_by_an_answer_or_by_the_object() {
        for (inherited, attempts, sight, outcome, may_land) in [
            (false, &[Lost, Accepted][..], None, AsAnswered, false),
            (false, &[Lost, NameTaken], Some(Sight::Effect), AsRead, false),
            (false, &[Lost, NameTaken], Some(Sight::Stranger), AsAnswered, false),
            (false, &[Lost, Refused], Some(Sight::Stranger), Unknown, false),
            (false, &[Lost, Refused], Some(Sight::Nothing), Unknown, true),
            (false, &[Lost, NameTaken], Some(Sight::Forbidden), Unknown, false),
            (false, &[Lost, Lost, Lost], Some(Sight::Forbidden), Unknown, true),
            (false, &[Lost, Lost, Lost], None, Unknown, false),
            (true, &[Refused], Some(Sight::Nothing), AsAnswered, true),
            (true, &[NameTaken], Some(Sight::Forbidden), Unknown, false),
        ] {
            let mut doubt = Doubt::new(true, inherited);
            last_step(&mut doubt, attempts);
            assert_eq!(
                doubt.settle(sight),
                Verdict { outcome, may_land },
                "{attempts:?} {sight:?}"
            );
        }
    }
}
