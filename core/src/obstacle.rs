//! What a host knows about why packets do not get through, when the peer is not at fault.

use core::fmt;

/// A cause of loss that a host has seen, and has passed to [`crate::Device::report_obstacle`]. Its
/// `Display` is meant for users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Obstacle {
    /// This machine has no route to the peer, its link is down, or it has lost the source address.
    NoRoute,
    /// This machine's firewall or security policy refused the packets.
    Forbidden,
    /// The packets are longer than the MTU of this machine's link or route.
    TooLong,
    /// This machine had no buffer to send the packets from.
    SendBufferFull,
    /// This machine refused to send the packets for another reason.
    NotSent,
    /// This machine dropped arriving packets, because the host did not read them in time.
    ReceiveBufferFull,
    /// Packets arrive from the peer's address, but their ICRC is wrong.
    BadIcrc,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoRoute => {
                "this machine could not send: it has no route to the peer, its link is down, or \
                 its address is gone"
            }
            Self::Forbidden => "this machine's firewall refused to send our packets",
            Self::TooLong => {
                "this machine could not send: our packets are longer than its route's MTU"
            }
            Self::SendBufferFull => "this machine could not send: its send buffer stayed full",
            Self::NotSent => "this machine refused to send our packets",
            Self::ReceiveBufferFull => {
                "this machine dropped arriving packets, because its receive buffer was full"
            }
            Self::BadIcrc => {
                "the peer's packets arrive with a wrong ICRC: NAT or another device on the path \
                 changes their addresses or ports"
            }
        })
    }
}
