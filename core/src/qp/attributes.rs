//! A queue pair's attributes: setting them, and reading them back.

use super::{AttributeMask, Failure, QueuePair, State, check_transition};
use crate::error::require;
use crate::shared::Shared;
use crate::storage::Storage;
use crate::wire::Route;
use crate::{Access, Error, Mtu, Psn, Qpn, RnrTimer, Timeout};

/// The attributes to change. Those that are set make up the mask that the state table checks.
#[doc(alias = "ibv_qp_attr")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// The state to go to. Without it the queue pair stays in its own.
    pub state: Option<State>,
    /// The state that the caller believes it is in.
    pub current_state: Option<State>,
    /// Whether entering SQD is to raise [`super::QpEvent::Drained`].
    pub notify_drained: Option<bool>,
    /// The operations that the peer may use.
    pub access: Option<Access>,
    /// Must be 0: there is only the default partition.
    pub pkey_index: Option<u16>,
    /// Must be 1: there is one port.
    pub port: Option<u8>,
    /// For UD: the Q_Key that datagrams must carry.
    pub qkey: Option<u32>,
    /// The path to the peer.
    pub route: Option<Route>,
    /// The most payload in a packet. Both ends must agree.
    pub path_mtu: Option<Mtu>,
    /// How long to wait for an ACK. Code 0 waits for ever.
    pub timeout: Option<Timeout>,
    /// Retransmissions, 0 to 7, after losses with no progress between them.
    #[doc(alias = "retry_cnt")]
    pub retry_count: Option<u8>,
    /// Retransmissions after RNR NAKs: 0 to 6, or 7 for no limit.
    pub rnr_retry: Option<u8>,
    /// The first PSN that the peer will send.
    #[doc(alias = "rq_psn")]
    pub receive_psn: Option<Psn>,
    /// READs and atomics that we may have outstanding, at most the peer's `max_dest_rd_atomic`.
    pub max_rd_atomic: Option<u8>,
    /// The wait that our RNR NAKs ask for.
    pub min_rnr_timer: Option<RnrTimer>,
    /// The first PSN that we will send.
    #[doc(alias = "sq_psn")]
    pub send_psn: Option<Psn>,
    /// READs and atomics that the peer may have outstanding, at most the responder resources lent.
    pub max_dest_rd_atomic: Option<u8>,
    /// The peer's queue pair.
    #[doc(alias = "dest_qp_num")]
    pub peer: Option<Qpn>,
}

impl Attributes {
    /// A change of state and nothing else.
    pub fn to(state: State) -> Self {
        Self { state: Some(state), ..Self::default() }
    }

    /// What takes a new RC or UC queue pair to INIT, where the connection manager takes over.
    pub fn init(access: Access) -> Self {
        Self { access: Some(access), pkey_index: Some(0), port: Some(1), ..Self::to(State::Init) }
    }

    /// The attributes that are set.
    pub fn mask(&self) -> AttributeMask {
        use AttributeMask as M;
        let bit = |set: bool, bit: M| if set { bit } else { M::empty() };
        bit(self.state.is_some(), M::STATE)
            | bit(self.current_state.is_some(), M::CUR_STATE)
            | bit(self.notify_drained.is_some(), M::EN_SQD_ASYNC_NOTIFY)
            | bit(self.access.is_some(), M::ACCESS_FLAGS)
            | bit(self.pkey_index.is_some(), M::PKEY_INDEX)
            | bit(self.port.is_some(), M::PORT)
            | bit(self.qkey.is_some(), M::QKEY)
            | bit(self.route.is_some(), M::AV)
            | bit(self.path_mtu.is_some(), M::PATH_MTU)
            | bit(self.timeout.is_some(), M::TIMEOUT)
            | bit(self.retry_count.is_some(), M::RETRY_CNT)
            | bit(self.rnr_retry.is_some(), M::RNR_RETRY)
            | bit(self.receive_psn.is_some(), M::RQ_PSN)
            | bit(self.max_rd_atomic.is_some(), M::MAX_QP_RD_ATOMIC)
            | bit(self.min_rnr_timer.is_some(), M::MIN_RNR_TIMER)
            | bit(self.send_psn.is_some(), M::SQ_PSN)
            | bit(self.max_dest_rd_atomic.is_some(), M::MAX_DEST_RD_ATOMIC)
            | bit(self.peer.is_some(), M::DEST_QPN)
    }

    /// Checks the values that have limits, whatever the queue pair's state.
    pub(crate) fn check_values(&self, active_mtu: Mtu, replay_slots: usize) -> Result<(), Error> {
        require(self.pkey_index.unwrap_or(0) == 0, "pkey_index", "only index 0 exists")?;
        require(self.port.unwrap_or(1) == 1, "port", "only port 1 exists")?;
        require(self.retry_count.unwrap_or(0) <= 7, "retry_count", "at most 7")?;
        require(self.rnr_retry.unwrap_or(0) <= 7, "rnr_retry", "at most 7")?;
        require(
            usize::from(self.max_dest_rd_atomic.unwrap_or(0)) <= replay_slots,
            "max_dest_rd_atomic",
            "more than the queue pair has responder resources (replay slots)",
        )?;
        self.route.as_ref().map_or(Ok(()), Route::check)?;
        match self.path_mtu.filter(|asked| *asked > active_mtu) {
            Some(asked) => Err(Error::MtuTooLarge { asked, active: active_mtu }),
            None => Ok(()),
        }
    }
}

/// Overwrites `field` if there is a new value.
pub(super) fn assign<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}

impl<S: Storage> QueuePair<S> {
    pub(crate) fn modify(&mut self, new: &Attributes, shared: &mut Shared<S>) -> Result<(), Error> {
        let from = self.common.state;
        let to = new.state.unwrap_or(from);
        check_transition(self.common.service::<S>(), from, to, new.mask())?;
        require(new.current_state.unwrap_or(from) == from, "current_state", "it is in another")?;
        new.check_values(shared.mtu, self.replay_slots())?;
        let drained = !self.requester.is_draining();
        require(drained || to != State::Sqd, "state", "the send queue has not drained yet")?;

        match to {
            State::Reset => self.reset(shared),
            State::Error => self.stop(Failure::Stopped),
            _ => {
                let qp = &mut self.common;
                qp.state = to;
                qp.failure = None;
                assign(&mut qp.access, new.access);
                assign(&mut qp.qkey, new.qkey);
                assign(&mut qp.mtu, new.path_mtu);
                assign(&mut qp.peer, new.peer);
                qp.route = new.route.or(qp.route);
                self.requester.configure(new, from, qp, shared);
                self.responder.configure(new);
            }
        }
        Ok(())
    }

    /// Every attribute's present value. The PSNs are the next to send and to receive.
    pub(crate) fn attributes(&self) -> Attributes {
        let qp = &self.common;
        let mut attributes = Attributes {
            state: Some(qp.state),
            current_state: Some(qp.state),
            qkey: Some(qp.qkey),
            route: qp.route,
            path_mtu: Some(qp.mtu),
            peer: Some(qp.peer),
            ..Attributes::init(qp.access)
        };
        self.requester.describe(&mut attributes);
        self.responder.describe(&mut attributes);
        attributes
    }
}
