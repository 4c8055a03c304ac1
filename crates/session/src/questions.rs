//! The queue of questions for the person: one at a time, repeats merged, and a no that lasts until their next prompt.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use taint_policy::{Destination, Labels};
use taint_wire::question::{Choice, Question};
use taint_wire::refusal::Refusal;
use taint_wire::session::Grant;

const PATIENCE: Duration = Duration::from_secs(120);
const MOST_WAITING: usize = 4;
const MOST_NOES: usize = 3;

/// Something that only a person can let through.
#[derive(Clone)]
pub struct Wish {
    /// The same for the same act.
    pub key: String,
    pub refusal: Refusal,
    /// What follows "wants to".
    pub what: String,
    /// What a yes for longer than once grants.
    pub grant: Option<Destination>,
    /// Whatever the session has read, it can reach no stranger by this.
    pub is_bounded: bool,
    pub once: Once,
}

/// What the answer "once" covers.
#[derive(Clone, Copy, PartialEq)]
pub enum Once {
    /// The very request or call that waits.
    Request,
    /// The grant, until the running tool call ends.
    Call,
    /// The grant, until the end of the call after it, which tries again.
    Retry,
    NotOffered,
}

/// How a wish stands. Whoever waits asks again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Granted,
    Waiting,
    Refused,
}

pub struct Waiting {
    pub wish: Wish,
    pub question: Question,
    pub labels: Labels,
}

#[derive(Default)]
pub struct Questions {
    queue: VecDeque<Waiting>,
    /// When the first in the queue became that.
    shown: Option<Instant>,
    asked: u64,
    /// The keys of the noes since the person's last prompt.
    refused: HashSet<String>,
    approved: HashSet<String>,
    /// Grants, each with the number of tool calls that may still end.
    pub once: Vec<(Grant, u8)>,
    /// The agent's `taint-agent ask` is connected.
    pub has_asker: bool,
    /// `top` is taken to be open until then.
    pub watched_until: Option<Instant>,
}

impl Questions {
    pub fn has_person(&self) -> bool {
        self.has_asker || self.watched_until.is_some_and(|until| Instant::now() < until)
    }

    pub fn takes_more(&self) -> bool {
        self.has_person() && self.refused.len() < MOST_NOES && self.queue.len() < MOST_WAITING
    }

    pub fn shown(&self) -> Option<&Waiting> {
        self.queue.front()
    }

    pub fn is_overdue(&self) -> bool {
        self.shown.is_some_and(|shown| {
            shown.elapsed() >= PATIENCE || !self.has_person() || self.refused.len() >= MOST_NOES
        })
    }

    /// None if it has yet to be asked.
    pub fn standing(&mut self, key: &str) -> Option<Standing> {
        if self.approved.remove(key) {
            Some(Standing::Granted)
        } else if self.queue.iter().any(|waiting| waiting.wish.key == key) {
            Some(Standing::Waiting)
        } else {
            let is_refused =
                self.refused.contains(key) || self.refused.len() >= MOST_NOES || !self.has_person();
            if is_refused {
                Some(Standing::Refused)
            } else {
                (!self.takes_more()).then_some(Standing::Waiting)
            }
        }
    }

    pub fn add(&mut self, mut waiting: Waiting) {
        self.asked += 1;
        waiting.question.id = self.asked;
        self.shown.get_or_insert_with(Instant::now);
        self.queue.push_back(waiting);
    }

    /// After a slip in typing.
    pub fn ask_again(&mut self) {
        self.asked += 1;
        self.queue.front_mut().into_iter().for_each(|waiting| waiting.question.id = self.asked);
    }

    /// Takes the question that is shown out of the queue.
    pub fn settle(&mut self, choice: Choice) -> Option<Waiting> {
        let waiting = self.queue.pop_front()?;
        self.shown = (!self.queue.is_empty()).then(Instant::now);
        match (choice, waiting.wish.once) {
            (Choice::No, _) => self.refused.insert(waiting.wish.key.clone()),
            (Choice::Once, Once::Request) => self.approved.insert(waiting.wish.key.clone()),
            _ => false,
        };
        Some(waiting)
    }

    pub fn person_prompts(&mut self) {
        self.refused.clear();
        self.approved.clear();
        self.once.clear();
    }

    /// Returns whether a grant has ended.
    pub fn call_ends(&mut self) -> bool {
        self.once.iter_mut().for_each(|(_, calls)| *calls -= 1);
        self.once.extract_if(.., |(_, calls)| *calls == 0).count() > 0
    }
}
