//! The responder resources: a ring of the latest READ and atomic requests, from which their
//! responses are sent, and sent again for a duplicate request (rxe: `rxe_prepare_res`).

use crate::bytes::ring_index;
use crate::invariant::{Bounded, Expected};
use crate::storage::Storage;
use crate::{Mtu, Psn, Remote};

/// The responder resources to lend for a `max_dest_rd_atomic`. It is rounded up to a power of two,
/// because Soft-RoCE rounds its own `max_rd_atomic` up in that way.
#[doc(alias = "responder resources")]
pub fn replay_slots(depth: u8) -> usize {
    if depth == 0 { 0 } else { usize::from(depth).next_power_of_two() }
}

/// What is still to be sent for one request.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum Response {
    /// The rest of a READ. `starts` says whether its next packet is a First or Only.
    Read { psn: Psn, from: Remote, remaining: u32, starts: bool },
    /// An atomic's original value.
    Atomic { psn: Psn, original: u64 },
}

impl Response {
    pub fn psn(self) -> Psn {
        let (Self::Read { psn, .. } | Self::Atomic { psn, .. }) = self;
        psn
    }

    /// What is left of a READ when `packets` more, none of them its last, have been sent.
    pub fn after(mut self, packets: u32, mtu: Mtu) -> Self {
        if let Self::Read { psn, from, remaining, starts } = &mut self {
            let bytes = packets.times(mtu.bytes());
            from.address = from.address.plus(bytes.into());
            *psn = psn.plus(packets);
            *remaining = remaining.minus(bytes);
            *starts = false;
        }
        self
    }
}

/// Room for one responder resource, which records one READ or atomic of the peer's.
#[doc(alias = "responder resource", alias = "resp_res")]
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct ReplaySlot {
    first: Psn,
    psns: u32,
    /// How many of them have been answered at least once.
    sent: u32,
    /// An atomic's original value. It is saved because an atomic must never run twice.
    original: Option<u64>,
    pub(crate) pending: Option<Response>,
    /// Whether its last response has been sent once, so that the peer may be done with it.
    pub(crate) answered: bool,
}

impl ReplaySlot {
    /// Whether the request's PSNs include the `psns` that start at `psn`.
    pub(super) fn covers(&self, psn: Psn, psns: u32) -> bool {
        self.offset(psn).saturating_add(psns) <= self.psns
    }

    fn offset(&self, psn: Psn) -> u32 {
        Psn::new(psn.value().wrapping_sub(self.first.value())).value()
    }

    /// The `packets` responses from `psn` on have been sent. Returns how many had been sent before.
    pub(super) fn on_sent(&mut self, psn: Psn, packets: u32) -> u32 {
        let offset = self.offset(psn);
        let repeated = self.sent.saturating_sub(offset).min(packets);
        self.sent = self.sent.max(offset.plus(packets));
        repeated
    }
}

/// A free responder resource. It joins the ring when it is filled.
pub(crate) struct Vacant<'a> {
    slot: &'a mut ReplaySlot,
    len: &'a mut u16,
}

impl Vacant<'_> {
    /// Records a new request, whose responses take `psns` PSNs.
    pub fn fill(self, response: Response, psns: u32) {
        let original = match response {
            Response::Read { .. } => None,
            Response::Atomic { original, .. } => Some(original),
        };
        let first = response.psn();
        *self.slot =
            ReplaySlot { first, psns, sent: 0, original, pending: Some(response), answered: false };
        *self.len = self.len.plus(1);
    }
}

pub(crate) struct Resources<S: Storage> {
    pub slots: S::Slice<ReplaySlot>,
    pub max_dest_rd_atomic: u8,
    head: u16,
    pub(super) len: u16,
    /// No resource before this one has a response pending.
    pub(super) first_pending: u16,
}

snapshot!(Resources<S> {
    state: max_dest_rd_atomic, head, len, first_pending;
    slices: slots;
});

impl<S: Storage> Resources<S> {
    pub fn new(slots: S::Slice<ReplaySlot>) -> Self {
        Self { slots, max_dest_rd_atomic: 0, head: 0, len: 0, first_pending: 0 }
    }

    pub(super) fn capacity(&self) -> usize {
        self.slots.len().min(replay_slots(u8::MAX))
    }

    fn slot_index(&self, nth: u16) -> usize {
        ring_index(self.head.into(), nth.into(), self.capacity())
    }

    /// The resource that is `nth` from the oldest.
    pub(super) fn get(&self, nth: u16) -> Option<&ReplaySlot> {
        self.slots.get(self.slot_index(nth)).filter(|_| nth < self.len)
    }

    fn get_mut(&mut self, nth: u16) -> Option<&mut ReplaySlot> {
        let index = self.slot_index(nth);
        self.slots.get_mut(index).expected("the ring lies within its slots")
    }

    /// A resource for a new request. The oldest is reused if its response has been sent. If it has
    /// not, the peer has exceeded `max_dest_rd_atomic`, and the result is `None`.
    pub fn allocate(&mut self) -> Option<Vacant<'_>> {
        let limit = replay_slots(self.max_dest_rd_atomic).min(self.capacity());
        while usize::from(self.len) >= limit {
            self.get(0).filter(|oldest| oldest.answered)?;
            self.head = self.slot_index(1) as u16;
            self.len = self.len.minus(1);
            // It may be 0, if a duplicate of the oldest request was waiting to be answered.
            self.first_pending = self.first_pending.saturating_sub(1);
        }
        let index = self.slot_index(self.len);
        let slot = self.slots.get_mut(index).expected("the ring lies within its slots")?;
        Some(Vacant { slot, len: &mut self.len })
    }

    /// Schedules the response to a duplicate request for `psns` PSNs from `psn`: `read`, or else an
    /// atomic's saved value. Returns `None` if no resource covers it (rxe: `find_resource`).
    pub fn replay(&mut self, psn: Psn, psns: u32, read: Option<Response>) -> Option<()> {
        let covers = |nth: &u16| self.get(*nth).is_some_and(|resource| resource.covers(psn, psns));
        let nth = (0..self.len).rfind(covers)?;
        let resource = self.get_mut(nth)?;
        resource.pending = Some(match (resource.original, read) {
            (Some(original), None) => Response::Atomic { psn, original },
            (None, Some(read)) => read,
            _ => return None,
        });
        self.first_pending = self.first_pending.min(nth);
        Some(())
    }

    /// Whether [`Self::take_pending`] may find something.
    pub fn may_have_pending(&self) -> bool {
        self.first_pending < self.len
    }

    /// Takes the oldest pending response. Its resource comes with it, so that the caller can put
    /// back what it does not send.
    pub fn take_pending(&mut self) -> Option<(Response, &mut ReplaySlot)> {
        while self.get(self.first_pending)?.pending.is_none() {
            self.first_pending = self.first_pending.plus(1);
        }
        let resource = self.get_mut(self.first_pending)?;
        Some((resource.pending.take()?, resource))
    }

    /// Forgets the resources after the one that [`Self::take_pending`] gave.
    pub fn drop_after_pending(&mut self) {
        self.len = self.first_pending.plus(1);
    }

    pub fn clear(&mut self) {
        self.len = 0;
        self.first_pending = 0;
    }
}
