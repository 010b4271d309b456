//! The reference model: what a list of requests does if each runs once, in order.

use nfsrdma_core::{Status, WorkKind};
use std::ops::Range;

/// What one request is to do. Offsets are into the responder's target area.
#[derive(Clone, Debug)]
pub enum Action {
    Send(Vec<u8>),
    Write(usize, Vec<u8>),
    Read(Range<usize>),
    CompareSwap(usize, u64, u64),
    FetchAdd(usize, u64),
    /// It has no effect on the peer.
    Local,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub action: Action,
    pub kind: WorkKind,
    pub immediate: Option<[u8; 4]>,
    pub signalled: bool,
    /// The status that it must fail with, if it is a bad one.
    pub doomed: Option<Status>,
    /// What a READ or atomic must bring back.
    pub result: Vec<u8>,
}

impl Action {
    /// The bytes of the target area that it changes.
    pub fn changes(&self) -> Range<usize> {
        match self {
            Self::Write(at, data) => *at..at + data.len(),
            Self::CompareSwap(at, ..) | Self::FetchAdd(at, _) => *at..at + 8,
            _ => 0..0,
        }
    }

    /// Runs it, and returns what it brings back.
    pub fn apply(&self, target: &mut [u8]) -> Vec<u8> {
        let place = &mut target[self.changes()];
        let old = place.first_chunk().map_or(0, |word| u64::from_ne_bytes(*word));
        let new = match self {
            Self::Send(_) | Self::Local => return Vec::new(),
            Self::Read(range) => return target[range.clone()].to_vec(),
            Self::Write(_, data) => {
                place.copy_from_slice(data);
                return Vec::new();
            }
            Self::CompareSwap(_, compare, swap) if old == *compare => *swap,
            Self::CompareSwap(..) => old,
            Self::FetchAdd(_, add) => old.wrapping_add(*add),
        };
        place.copy_from_slice(&new.to_ne_bytes());
        old.to_ne_bytes().into()
    }
}

impl Request {
    pub fn takes_receive(&self) -> bool {
        matches!(self.action, Action::Send(_)) || self.immediate.is_some()
    }
}

/// Whether `actual` is `initial` after a prefix of the requests that includes the first `done` and
/// no bad one. The prefix may end within a WRITE, at the edge of a packet.
pub fn is_reachable(
    initial: &[u8],
    requests: &[Request],
    done: usize,
    mtu: usize,
    actual: &[u8],
) -> bool {
    let mut state = initial.to_vec();
    for (nth, request) in requests.iter().take_while(|request| request.doomed.is_none()).enumerate()
    {
        if nth >= done && state == actual {
            return true;
        }
        if let (Action::Write(at, data), true) = (&request.action, nth >= done) {
            let mut partial = state.clone();
            for (packet, bytes) in data.chunks(mtu).enumerate() {
                partial[at + packet * mtu..][..bytes.len()].copy_from_slice(bytes);
                if partial == actual {
                    return true;
                }
            }
        }
        request.action.apply(&mut state);
    }
    state == actual
}
