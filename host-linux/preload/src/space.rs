//! librdmacm's port spaces.

use crate::refusal::{Result, unsupported};
use nfsrdma_abi::*;
use nfsrdma_soft::PortUse;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Space {
    /// Connections.
    #[default]
    Tcp,
    /// Lookups of UD queue pairs, and multicast.
    Udp,
}

impl Space {
    pub fn of(ps: u32) -> Result<Self> {
        match ps {
            RDMA_PS_TCP => Ok(Self::Tcp),
            RDMA_PS_UDP => Ok(Self::Udp),
            _ => Err(unsupported("ps: only RDMA_PS_TCP and RDMA_PS_UDP are offered")),
        }
    }

    /// `rdma_cm_id.ps` and `qp_type`.
    pub fn numbers(self) -> (u32, u32) {
        if self == Self::Tcp { (RDMA_PS_TCP, IBV_QPT_RC) } else { (RDMA_PS_UDP, IBV_QPT_UD) }
    }

    pub fn bound(self) -> PortUse {
        if self == Self::Tcp { PortUse::Bound } else { PortUse::BoundUdp }
    }

    pub fn listening(self) -> PortUse {
        if self == Self::Tcp { PortUse::Listening } else { PortUse::ListeningUdp }
    }
}
