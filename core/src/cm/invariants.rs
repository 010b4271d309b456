//! What must hold of a CM ID after every call, message and timer.

use super::id::{Outgoing, Unreported};
use super::{CmId, Effect, End, State};

impl CmId {
    /// The state machine's transitions. None leads back, so every event happens at most once.
    pub(super) fn may_enter(&self, next: State) -> bool {
        use State::*;
        matches!(
            (self.state, next),
            (Requested, Accepted)
                | (Connecting, Responded)
                | (Connecting | Accepted | Responded, Established)
                | (Accepted | Established, Disconnecting)
                | (
                    Connecting | Requested | Accepted | Responded | Established | Disconnecting,
                    Closed
                )
        )
    }

    pub(super) fn check_invariants(&self) {
        self.check_role();
        self.check_outgoing();
        self.check_timer();
        self.check_events();
    }

    fn check_role(&self) {
        let (state, passive) = (self.state, self.listener.is_some());
        let ending = matches!(state, State::Disconnecting | State::Closed);
        debug_assert!(self.own.id != 0, "a CM ID has a communication ID");
        debug_assert!(state != State::Connecting || !passive, "only the active side sends a REQ");
        debug_assert!(
            !matches!(state, State::Requested | State::Accepted) || passive,
            "only the passive side answers a REQ"
        );
        debug_assert!(
            self.qp.is_none() || !matches!(state, State::Requested | State::Responded),
            "a CM ID that waits for the application has no queue pair"
        );
        debug_assert!(
            self.effect.is_none_or(|effect| match effect {
                Effect::Start => self.is_live(),
                Effect::Stop => ending,
            }),
            "a queue pair starts only for a live CM ID, and stops only for one that is ending"
        );
        debug_assert!(!self.released || ending, "a released CM ID is disconnecting or closed");
        debug_assert!(
            state == State::Closed || !self.disconnected && self.rejection.is_none(),
            "only a closed CM ID is disconnected or has rejected"
        );
    }

    fn check_outgoing(&self) {
        let fits = |outgoing| match outgoing {
            Outgoing::Req => self.state == State::Connecting,
            Outgoing::Mra => matches!(self.state, State::Requested | State::Responded),
            Outgoing::Rep => self.state == State::Accepted,
            Outgoing::Rtu => self.state == State::Established && self.listener.is_none(),
            Outgoing::Dreq => self.state == State::Disconnecting,
            Outgoing::Rej(_) | Outgoing::Drep => self.state == State::Closed,
        };
        debug_assert!(self.outgoing.is_none_or(fits), "the due message belongs to the state");
        debug_assert!(!self.rep_sent || self.state == State::Accepted, "rep_sent is for Accepted");
        debug_assert!(self.retries_left <= self.target.cm_retries, "retries are only used up");
    }

    fn check_timer(&self) {
        let (timed, due) = (self.deadline.is_some(), self.outgoing.is_some());
        match self.state {
            State::Connecting | State::Accepted | State::Disconnecting => {
                debug_assert!(timed || due, "a CM ID that waits has a message to send or a timer");
            }
            State::Requested | State::Responded => {
                debug_assert!(timed, "an unanswered REQ or REP has a timer")
            }
            State::Established => debug_assert!(!timed, "an established CM ID has no timer"),
            State::Closed if self.released || self.options.report_time_wait => {
                debug_assert!(timed || due, "time-wait starts once the last message is sent");
            }
            State::Closed => debug_assert!(!timed, "time-wait runs only if something needs it"),
        }
        debug_assert!(
            self.mra_until.is_none() || self.is_setting_up(),
            "an MRA only extends the wait for a REP or an RTU"
        );
        debug_assert!(
            self.obstacle.is_none() || self.is_setting_up() || self.end == End::NoAnswer,
            "an obstacle only explains a missing REP or RTU"
        );
    }

    fn check_events(&self) {
        let Unreported { requested, established, closed, time_wait_exit } = self.unreported;
        debug_assert!(
            !requested || self.listener.is_some() || self.qp.is_none(),
            "a request has a listener, and a response no queue pair"
        );
        debug_assert!(
            !established
                || self.state == State::Established
                || self.disconnected
                || self.state == State::Disconnecting,
            "Established is reported only for a connection that was"
        );
        debug_assert!(!closed || self.state == State::Closed, "Closed is reported only when it is");
        debug_assert!(!time_wait_exit || self.disconnected, "time-wait follows a disconnection");
    }
}
