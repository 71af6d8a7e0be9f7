//! What to do after each attempt at one write.

use std::time::Duration;

use crate::internals::Safeguard;

/// The pauses before the re-sends of a write in doubt.
const RESENDS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(200)];

pub struct Doubt {
    /// The server would refuse a second copy of the write, or a second copy changes nothing.
    repeatable: bool,
    /// How many attempts have gone unanswered.
    lost: usize,
    /// An earlier create of the same name is still in doubt.
    inherited: bool,
}

/// How one attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    Accepted,
    /// It certainly had no effect: the server said no, or it was never sent.
    Refused,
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

impl Doubt {
    pub fn new(repeatable: bool, inherited: bool) -> Self {
        Self { repeatable, lost: 0, inherited }
    }

    pub fn after(&mut self, attempt: Attempt) -> Step {
        match attempt {
            _ if !Safeguard::Doubts.is_on() => Step::Done,
            Attempt::Accepted => Step::Done,
            // Refusing a second copy says nothing of the first: quota is checked before the name.
            Attempt::Refused if self.lost > 0 || self.inherited => Step::Read,
            Attempt::Refused => Step::Done,
            Attempt::Lost => {
                let pause = RESENDS.get(self.lost).filter(|_| self.repeatable);
                self.lost += 1;
                pause.map_or(Step::Read, |&pause| Step::Resend(pause))
            }
        }
    }

    /// Whether an attempt at this very write went unanswered.
    pub fn arose(&self) -> bool {
        self.lost > 0
    }
}

#[cfg(test)]
mod tests {
    use super::{Attempt::*, *};

    fn last_step(mut doubt: Doubt, attempts: &[Attempt]) -> Step {
        attempts.iter().map(|&attempt| doubt.after(attempt)).reduce(|_, last| last).unwrap()
    }

    #[test]
    fn a_refusal_is_final_only_when_no_earlier_attempt_is_in_doubt() {
        assert_eq!(last_step(Doubt::new(true, false), &[Refused]), Step::Done);
        assert_eq!(last_step(Doubt::new(true, false), &[Lost, Refused]), Step::Read);
        assert_eq!(last_step(Doubt::new(true, true), &[Refused]), Step::Read);
    }

    #[test]
    fn only_a_repeatable_write_is_resent_and_not_for_ever() {
        assert_eq!(last_step(Doubt::new(false, false), &[Lost]), Step::Read);
        assert_eq!(last_step(Doubt::new(true, false), &[Lost]), Step::Resend(RESENDS[0]));
        assert_eq!(last_step(Doubt::new(true, false), &[Lost, Lost, Lost]), Step::Read);
    }
}
