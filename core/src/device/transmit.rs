//! Running the timers, and choosing who sends the next batch.

use super::Device;
use super::quantum::Quantum;
use crate::batch::{BatchWriter, Framing, Output, Source, Transmit};
use crate::counters::count;
use crate::error::require;
use crate::invariant::{Bounded, Expected};
use crate::qp::{QueuePair, State};
use crate::storage::Storage;
use crate::table::{Index, Queue};
use crate::wire::*;
use crate::{Error, Instant, Memory, Mtu};

/// The most that a packet has besides its payload.
const OVERHEAD: usize = MAX_PACKET - Mtu::M4096.bytes() as usize;

impl<S: Storage> Device<S> {
    /// Runs the timers that have expired, and writes the next UDP payload into `buffer`, which
    /// needs room for the device's MTU and 36 bytes. [`MAX_PACKET`] is always enough.
    ///
    /// The ICRC covers the IPv4 identification, so `ident` is asked which one a packet of that
    /// length on that route will have. A host that sends packets one by one can answer 0. With UDP
    /// GSO it is the packet's index in its send. Don't Fragment must be set.
    pub fn transmit<M: Memory + ?Sized>(
        &mut self,
        now: Instant,
        memory: &mut M,
        buffer: &mut [u8],
        ident: impl FnOnce(&Route, usize) -> u16,
    ) -> Result<Option<Transmit>, Error> {
        let mut once = Some(ident);
        let ident = &mut |route: &Route, len| {
            once.take().expected("one packet has one identification").map_or(0, |f| f(route, len))
        };
        self.transmit_batch(now, Output { memory, buffer, ident, max_packets: 1, written: None })
    }

    /// As [`Self::transmit`], but writes as many consecutive Middle packets of a message as fit,
    /// back to back, which takes much less work. [`Transmit::packets`] says how many, and `ident`
    /// is asked about each in turn. The packets are those that `transmit` would have given.
    #[doc(alias = "GSO")]
    pub fn transmit_many<M: Memory + ?Sized>(
        &mut self,
        now: Instant,
        memory: &mut M,
        buffer: &mut [u8],
        mut ident: impl FnMut(&Route, usize) -> u16,
    ) -> Result<Option<Transmit>, Error> {
        let ident = &mut ident;
        let output = Output { memory, buffer, ident, max_packets: u32::MAX, written: None };
        self.transmit_batch(now, output)
    }

    /// Whether [`Self::transmit`] may have a packet although no timer has expired, as after work has
    /// been posted. With it, a host need not note for itself whether step 3 has changed the device.
    pub fn may_transmit(&mut self) -> bool {
        self.start_turns();
        self.cm.may_transmit() || self.qps.front(Queue::Ready).is_some()
    }

    fn transmit_batch<M: Memory + ?Sized>(
        &mut self,
        now: Instant,
        mut output: Output<'_, M>,
    ) -> Result<Option<Transmit>, Error> {
        let fits = output.buffer.len() >= OVERHEAD.plus(self.shared.mtu.bytes() as usize);
        require(fits, "buffer", "too small for a packet of the device's MTU")?;
        self.run_timers(now);
        // CM messages go first, because Linux accepts no data on a connection before the RTU.
        if self.cm.may_transmit() {
            self.transmit_for_cm(&mut output);
        }
        self.start_turns();
        while output.written.is_none()
            && let Some(index) = self.qps.front(Queue::Ready)
        {
            self.transmit_for_qp(index, &mut output);
            if output.written.is_none() {
                self.paths.on_nothing_sent(index);
            }
            self.start_turns();
            self.charge_quantum(index, output.written.as_ref());
        }
        if let Some(Transmit { len, packets, .. }) = output.written {
            count(&mut self.shared.counters.packets_sent, packets);
            count(&mut self.shared.counters.bytes_sent, len.times(packets));
        }
        Ok(output.written)
    }

    fn run_timers(&mut self, now: Instant) {
        let now = self.shared.now.max(now);
        self.shared.now = now;
        while let Some(index) = self.qps.expire(now) {
            if let Some(pair) = self.qps.get_mut(index).expected("a timer stops with its QP") {
                pair.on_timer(&self.shared);
            }
            self.after_qp_change(index);
        }
        self.paths.run_timers(now);
        self.cm.run_timers(now);
        self.apply_effects();
    }

    /// Turns start only here, and not as each ACK arrives, so that they are the same whether ACKs and
    /// READ responses came in a batch or singly.
    #[inline]
    fn start_turns(&mut self) {
        self.paths.start_turns(self.shared.now, &mut self.qps, self.shared.offload);
    }

    // Inlined, its copies of the message would enlarge the stack frame of the packet path.
    #[inline(never)]
    fn transmit_for_cm<M: Memory + ?Sized>(&mut self, output: &mut Output<'_, M>) {
        // Send a pending ACK before the DREQ. Otherwise the peer would flush a send that we have
        // delivered.
        if let Some(index) = self.cm.closing_qp().and_then(|qp| self.qps.resolve(qp.0).ok())
            && self.qps.get(index).is_some_and(|pair| pair.common.state == State::Error)
        {
            self.transmit_for_qp(index, output);
        }
        if output.written.is_none()
            && let Some((route, message)) = self.cm.next_message(self.shared.now)
        {
            self.transmit_mad(&route, message, output).expected("a MAD fits any MTU");
        }
    }

    fn transmit_mad<M: Memory + ?Sized>(
        &mut self,
        route: &Route,
        mut message: cm::Message,
        output: &mut Output<'_, M>,
    ) -> Option<u32> {
        if self.framing.udp_port != UDP_PORT {
            message.header.reply_port = self.framing.udp_port.into();
        }
        let header = cm::packet_header(self.management_psn)?;
        self.management_psn = self.management_psn.plus(1);
        let mad = message.encode();
        let mut writer = writer(output, &mut self.framing, &self.quantum);
        writer.write(&header, route, &mut Source::<S>::Bytes(&mad), mad.len(), 1).ok()
    }

    fn transmit_for_qp<M: Memory + ?Sized>(&mut self, index: Index, output: &mut Output<'_, M>) {
        // A destroyed queue pair's slot stays in the ready queue until it reaches the front.
        if let Some(pair) = self.qps.get_mut(index) {
            let allowance = self.paths.allowance(index, pair);
            let writer = &mut writer(output, &mut self.framing, &self.quantum);
            if let Some(packets) = pair.transmit(&mut self.shared, allowance, writer) {
                self.paths.on_responses_sent(index, self.shared.now, packets);
            }
            self.after_qp_change(index);
        }
    }

    /// Moves the queue pair at the front of the ready queue to the back when its quantum is spent,
    /// or out of the queue when it has nothing more to send.
    fn charge_quantum(&mut self, index: Index, batch: Option<&Transmit>) {
        let pair = self.qps.get_mut(index);
        let may_transmit =
            |pair: &QueuePair<S>| pair.may_transmit(self.paths.allowance(index, pair));
        let more = batch.is_some() && pair.as_deref().is_some_and(may_transmit);
        if more && batch.is_some_and(|batch| self.quantum.spend(batch)) {
            return;
        }
        if let Some(pair) = pair {
            pair.end_quantum(more);
        }
        self.quantum = Quantum::WHOLE;
        self.qps.dequeue(Queue::Ready);
        if more {
            self.qps.enqueue(Queue::Ready, index);
        }
    }
}

fn writer<'a, 'b, M: ?Sized>(
    output: &'a mut Output<'b, M>,
    framing: &'a mut Framing,
    quantum: &Quantum,
) -> BatchWriter<'a, 'b, M> {
    BatchWriter {
        output,
        framing,
        kind: None,
        quantum_packets: quantum.packets,
        quantum_bytes: quantum.bytes,
    }
}
