//! A connection's states.

use core::fmt;

/// A connection's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// We have sent a REQ, and wait for the REP.
    #[doc(alias = "IB_CM_REQ_SENT")]
    Connecting,
    /// A REQ has arrived, and waits for the application to accept or reject it.
    #[doc(alias = "IB_CM_REQ_RCVD")]
    Requested,
    /// We have sent a REP, and wait for the RTU.
    #[doc(alias = "IB_CM_REP_SENT")]
    Accepted,
    /// Both queue pairs are ready.
    Established,
    /// We have sent a DREQ, and wait for the DREP.
    #[doc(alias = "IB_CM_DREQ_SENT")]
    Disconnecting,
    /// It has ended, and may be in time-wait.
    #[doc(alias = "IB_CM_TIMEWAIT")]
    Closed,
    /// A REP has arrived for an [unmanaged](super::Unmanaged) connection, and waits for
    /// [`crate::Device::establish`].
    #[doc(alias = "IB_CM_REP_RCVD")]
    Responded,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connecting => "connecting",
            Self::Requested => "requested",
            Self::Accepted => "accepted",
            Self::Established => "established",
            Self::Disconnecting => "disconnecting",
            Self::Closed => "closed",
            Self::Responded => "responded",
        })
    }
}
