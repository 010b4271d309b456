//! Telling RoCE frames from the others, and giving one of those to smoltcp.

use nfsrdma_core::wire::Envelope;
use smoltcp::phy::{self, DeviceCapabilities, RxToken, TxToken};
use smoltcp::time::Instant;

/// The envelope and the payload of a frame that has a whole UDP datagram.
pub fn parse(frame: &[u8], link_header: usize) -> Option<(Envelope, &[u8])> {
    let (header, packet) = frame.split_at_checked(link_header)?;
    // No header, or the EtherType of IPv4 or of IPv6.
    let is_ip = matches!(header, [] | [.., 0x08, 0x00] | [.., 0x86, 0xDD]);
    Envelope::parse(packet).ok().filter(|_| is_ip)
}

/// A card that has received one frame, and can send one answer.
pub struct OneFrame<'a, T> {
    pub tokens: Option<(&'a [u8], T)>,
    pub capabilities: DeviceCapabilities,
}

pub struct Received<'a>(&'a [u8]);

impl RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(self.0)
    }
}

impl<T: TxToken> phy::Device for OneFrame<'_, T> {
    type RxToken<'a>
        = Received<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = T
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, T)> {
        self.tokens.take().map(|(frame, answer)| (Received(frame), answer))
    }

    fn transmit(&mut self, _: Instant) -> Option<T> {
        None
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.capabilities.clone()
    }
}
