//! What a device and its queue pairs have done, and why packets were dropped.

use crate::invariant::Expected;
use core::fmt;

macro_rules! drop_reasons {
    ($($variant:ident $name:literal $text:literal,)*) => {
        /// Why a packet was dropped.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DropReason {
            $(#[doc = concat!("Dropped because ", $text, ".")] $variant,)*
        }

        impl DropReason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// A stable name in snake case, for counters and JSON.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }

        impl fmt::Display for DropReason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

drop_reasons! {
    BadIp "bad_ip" "it is not one whole UDP datagram without IP options",
    Truncated "truncated" "it is shorter than its headers",
    BadLength "bad_length" "its length does not suit its opcode or padding",
    UnknownOpcode "unknown_opcode" "its opcode or syndrome is unknown",
    BadVersion "bad_version" "its transport version is not 0",
    BadIcrc "bad_icrc" "its ICRC is wrong",
    BadPkey "bad_pkey" "its P_Key is not the default partition's",
    BadQkey "bad_qkey" "its Q_Key is not the queue pair's",
    UnknownQp "unknown_qp" "no queue pair has its number",
    WrongService "wrong_service" "the queue pair is of another type",
    WrongState "wrong_state" "the queue pair's state takes no such packet",
    WrongPeer "wrong_peer" "its addresses are not the queue pair's",
    OutOfSequence "out_of_sequence" "an earlier packet is missing",
    Stale "stale" "it repeats or answers something that is over",
    NoReceive "no_receive" "no receive was ready for it",
    Refused "refused" "it asks for something that is not allowed",
    BadCmMessage "bad_cm_message" "it is not a valid connection manager message",
    UnknownConnection "unknown_connection" "no connection has its IDs",
    CmBusy "cm_busy" "too many connection manager answers were waiting",
    CmNoRoom "cm_no_room" "there was no room for its connection yet, so the peer must retry",
}

impl core::error::Error for DropReason {}

/// Counters wrap.
pub(crate) fn count(counter: &mut u64, amount: usize) {
    *counter = counter.wrapping_add(amount as u64);
}

/// A device's totals since it was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceCounters {
    /// Packets written for the host to send.
    pub packets_sent: u64,
    /// Packets handed in, dropped ones too.
    pub packets_received: u64,
    /// UDP payload bytes sent.
    pub bytes_sent: u64,
    /// UDP payload bytes received.
    pub bytes_received: u64,
    /// Packets retransmitted, both requests and responses to READs and atomics, by all queue pairs.
    #[doc(alias = "retransmits")]
    pub packets_resent: u64,
    /// Congestion notification packets sent, in answer to ECN marks.
    #[doc(alias = "CNP")]
    pub congestion_notices_sent: u64,
    drops: [u64; DropReason::ALL.len()],
}

impl DeviceCounters {
    /// Packets dropped for this reason.
    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.drops.get(reason as usize).copied().unwrap_or(0)
    }

    /// Each reason for which a packet was dropped, with its count.
    pub fn drops(&self) -> impl Iterator<Item = (DropReason, u64)> {
        let all = DropReason::ALL.iter().map(|reason| (*reason, self.dropped(*reason)));
        all.filter(|(_, count)| *count > 0)
    }

    pub(crate) fn count_drop(&mut self, reason: DropReason) {
        if let Some(counter) = self.drops.get_mut(reason as usize).expected("each has a counter") {
            count(counter, 1);
        }
    }
}

/// Adds another device's totals.
impl core::ops::AddAssign<&Self> for DeviceCounters {
    fn add_assign(&mut self, other: &Self) {
        let pairs = [
            (&mut self.packets_sent, &other.packets_sent),
            (&mut self.packets_received, &other.packets_received),
            (&mut self.bytes_sent, &other.bytes_sent),
            (&mut self.bytes_received, &other.bytes_received),
            (&mut self.packets_resent, &other.packets_resent),
            (&mut self.congestion_notices_sent, &other.congestion_notices_sent),
        ];
        for (total, more) in pairs.into_iter().chain(self.drops.iter_mut().zip(&other.drops)) {
            *total = total.wrapping_add(*more);
        }
    }
}

/// A queue pair's totals since it was made or reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpCounters {
    /// Packets sent: requests, responses and acknowledgements.
    pub packets_sent: u64,
    /// Packets addressed to it, dropped ones too.
    pub packets_received: u64,
    /// Packets that it dropped. The device's counters have the reasons.
    pub packets_dropped: u64,
    /// Packets retransmitted: requests, and responses to READs and atomics.
    #[doc(alias = "retransmits")]
    pub packets_resent: u64,
    /// Duplicate requests from the peer, which were not executed again.
    pub duplicates: u32,
    /// Expiries of the ACK timeout.
    pub timeouts: u32,
    /// Losses that the peer's NAKs or responses revealed.
    pub losses: u32,
    /// RNR NAKs that made it wait.
    pub rnr_naks_received: u32,
    /// RNR NAKs sent because no receive was posted.
    pub rnr_naks_sent: u32,
    /// Congestion notifications received.
    pub congestion_notices: u32,
}

pub(crate) fn tally(counter: &mut u32) {
    *counter = counter.wrapping_add(1);
}
