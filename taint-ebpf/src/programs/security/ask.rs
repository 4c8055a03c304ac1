//! Puts a question to the daemon, for the few verdicts that need a file's content or the policy.
//!
//! A program cannot wait. It has the system call restarted instead, until `ANSWERS` has the
//! answer. The kernel restarts a call only on its way to handle a signal, so the thread is sent
//! SIGSTOP and then SIGCONT, which cancels it: no stop ever happens, and no parent hears of one.

use aya_ebpf::helpers::generated::{bpf_ktime_get_ns, bpf_send_signal_thread};
use taint_ebpf::door::{Answer, Subject};
use taint_ebpf::event::{Header, Text};
use taint_ebpf::table::{Session, role};

use super::{ALLOW, Member, ReturnCode};
use crate::maps::{self, ANSWERS, EVENTS};

const RESTART: ReturnCode = -513;
const SIGCONT: u32 = 18;
const SIGSTOP: u32 = 19;
const PATIENCE_NANOSECONDS: u64 = 10_000_000_000;

#[inline(always)]
pub fn answer(subject: &Subject) -> Option<Answer> {
    // SAFETY: a removed element stays valid until the program ends.
    unsafe { ANSWERS.get(subject) }.copied()
}

impl Member {
    /// Reports `subject` with the text that `describe` writes. Returns whether there was room.
    #[inline(always)]
    pub(super) fn tell(&self, subject: &Subject, describe: impl FnOnce(&mut Text)) -> bool {
        let Some(mut entry) = EVENTS.reserve_untyped::<Text>(0) else { return false };
        // SAFETY: the ring gave room for a whole `Text`, and any bytes are one.
        let text = unsafe { &mut *entry.as_mut_ptr() };
        text.header = Header { actor: maps::current_actor(), kind: subject.kind, detail: 0 };
        (text.about, text.generation, text.device, text.length) =
            (*subject, self.session.generation, subject.device, 0);
        describe(text);
        entry.submit(0);
        true
    }

    /// With the daemon away, or too slow, the answer is no.
    #[inline(always)]
    pub(super) fn ask(&self, subject: &Subject, describe: impl FnOnce(&mut Text)) -> ReturnCode {
        // SAFETY: the helper takes no pointer.
        let now = unsafe { bpf_ktime_get_ns() };
        let generation = self.session.generation;
        // The daemon may change the rules on its way to an answer, which must not raise a second question.
        let known = answer(subject).filter(|answer| {
            answer.generation == generation
                || answer.generation == Answer::LASTING
                || answer.verdict == Answer::PENDING
        });
        let is_away = maps::process(self.session.daemon).is_none_or(|daemon| daemon.role != role::ENFORCER);
        match known {
            Some(Answer { verdict: Answer::YES | Answer::OWN, .. }) => return ALLOW,
            // The program that can return it was skipped, and gets another turn.
            Some(Answer { verdict: Answer::RESULT, asked_at: result, .. })
                if result as ReturnCode > 0 && !self.session.has(Session::TAKES_COUNTS) => {}
            Some(Answer { verdict: Answer::RESULT, asked_at: result, .. }) => {
                let _ = ANSWERS.remove(subject);
                return result as ReturnCode;
            }
            Some(Answer { verdict: Answer::PENDING, asked_at, .. })
                if !is_away && now < asked_at + PATIENCE_NANOSECONDS => {}
            None if !is_away => {
                if ANSWERS
                    .insert(subject, Answer { asked_at: now, generation, verdict: Answer::PENDING }, 0)
                    .is_err()
                {
                    return self.refusal();
                }
                if !self.tell(subject, describe) {
                    let _ = ANSWERS.remove(subject);
                }
            }
            _ => {
                // So that the next attempt is counted too.
                let _ = ANSWERS.remove(subject);
                return self.refusal();
            }
        }
        // SAFETY: the helper takes no pointer.
        unsafe {
            if bpf_send_signal_thread(SIGSTOP) != 0 {
                return self.refusal();
            }
            bpf_send_signal_thread(SIGCONT);
        }
        RESTART
    }
}
