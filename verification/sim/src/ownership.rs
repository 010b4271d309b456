//! Checks that an RPC engine never touches memory that it has handed to the device.
//!
//! A card accesses posted and exposed memory at any moment, so a Rust reference to that memory is
//! undefined behaviour. The software device would hide such a mistake, because it runs only between
//! the engine's calls.

use nfsrdma_core::rpc::{Channel, ChannelError, External, Span, Work};
use nfsrdma_core::{Access, Key, Remote};

/// Why the device has a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Holder {
    /// The receive or READ with this ID writes it.
    Target(u32),
    /// The SEND or WRITE with this ID reads it.
    Source(u32),
    /// The peer can reach it with this key.
    Exposed(u32),
}

/// The spans of one arena that the device has.
#[derive(Clone, Debug, Default, Hash)]
pub struct DeviceSpans(
    /// Sorted by holder, so that a model's states do not differ by the order of posting. Requests
    /// with the same ID stay in the order in which they complete.
    Vec<(Holder, Span)>,
);

impl DeviceSpans {
    /// Takes back the span of a request that has completed, successfully or not.
    pub fn on_completion(&mut self, id: u32) {
        if !self.release(Holder::Target(id)) {
            self.release(Holder::Source(id));
        }
    }

    /// The chunks that are exposed.
    pub fn exposures(&self) -> usize {
        self.0.iter().filter(|(holder, _)| matches!(holder, Holder::Exposed(_))).count()
    }

    fn hold(&mut self, holder: Holder, span: Span) {
        let after = self.0.partition_point(|(other, _)| *other <= holder);
        self.0.insert(after, (holder, span));
    }

    fn release(&mut self, holder: Holder) -> bool {
        let oldest = self.0.iter().position(|(other, _)| *other == holder);
        oldest.map(|index| self.0.remove(index)).is_some()
    }

    /// Panics if the device has any of `span`, unless both sides only read it.
    fn check(&self, span: Span, writes: bool, doing: &str) {
        for (holder, held) in &self.0 {
            let both_read = !writes && matches!(holder, Holder::Source(_));
            assert!(
                both_read || !span.overlaps(*held),
                "the engine {doing} {span:?} while the device has {held:?} as {holder:x?}"
            );
        }
    }
}

/// A channel that panics when the engine borrows, posts or exposes memory that the device has.
#[derive(Debug)]
pub struct CheckedChannel<'a, C> {
    /// The channel that does the work.
    pub inner: C,
    /// The record for its arena. The host passes it every completion.
    pub spans: &'a mut DeviceSpans,
}

impl<C: Channel> Channel for CheckedChannel<'_, C> {
    fn arena(&mut self) -> &mut [u8] {
        panic!("the engine borrows the whole arena")
    }

    fn borrow_spans(&mut self, read: Span, write: Span) -> Option<(&[u8], &mut [u8])> {
        self.spans.check(read, false, "reads");
        self.spans.check(write, true, "writes");
        self.inner.borrow_spans(read, write)
    }

    fn post(&mut self, id: u32, work: Work) -> Result<(), ChannelError> {
        let (holder, span) = match work {
            Work::Receive(span) | Work::Read(span, _) => (Holder::Target(id), span),
            Work::Send(span, _) | Work::Write(span, _) => (Holder::Source(id), span),
        };
        self.spans.check(span, holder == Holder::Target(id), "posts");
        self.inner.post(id, work)?;
        self.spans.hold(holder, span);
        Ok(())
    }

    fn expose(&mut self, span: Span, access: Access) -> Result<Remote, ChannelError> {
        self.spans.check(span, true, "exposes");
        let remote = self.inner.expose(span, access)?;
        self.spans.hold(Holder::Exposed(remote.key.0), span);
        Ok(remote)
    }

    fn expose_external(
        &mut self,
        memory: External,
        access: Access,
    ) -> Result<Remote, ChannelError> {
        let remote = self.inner.expose_external(memory, access)?;
        self.spans.hold(Holder::Exposed(remote.key.0), Span::default());
        Ok(remote)
    }

    fn is_connecting(&mut self) -> bool {
        self.inner.is_connecting()
    }

    fn conceal(&mut self, key: Key) {
        let released = self.spans.release(Holder::Exposed(key.0));
        assert!(released, "the engine invalidates {key:?}, which is not exposed");
        self.inner.conceal(key);
    }
}
