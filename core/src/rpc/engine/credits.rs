//! A requester's credits: how many calls it may have outstanding (RFC 8166, 3.3).

#[derive(Clone, Copy, Hash)]
pub(crate) struct Credits {
    /// The peer's latest grant.
    pub granted: u32,
    /// Calls that wait for their replies.
    pub outstanding: u32,
}

impl Credits {
    /// Until the first reply, there is one.
    pub const NEW: Self = Self { granted: 1, outstanding: 0 };

    /// Whether another call may be sent. There are receives for only `asked` replies, whatever the
    /// peer grants.
    pub fn allow_call(&self, asked: u32) -> bool {
        self.outstanding < self.granted.min(asked)
    }

    pub fn on_call(&mut self) {
        self.outstanding = self.outstanding.wrapping_add(1);
    }

    /// A call has been answered or abandoned.
    pub fn on_end(&mut self) {
        self.outstanding = self.outstanding.saturating_sub(1);
    }

    pub fn on_grant(&mut self, credits: u32) {
        // A grant of 0 is forbidden, and would be a deadlock.
        self.granted = credits.max(1);
    }
}
