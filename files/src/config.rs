//! A client's settings.

use core::time::Duration;

/// The longest [`Config::owner`].
pub const MAX_OWNER: usize = 32;
/// The most [`Config::groups`], which is AUTH_SYS's limit.
pub const MAX_GROUPS: usize = 16;

/// A client's settings. They are copied when it is made.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config<'a> {
    /// The name by which the server knows this client, of 1 to 32 bytes. Two clients that run at the
    /// same time must differ in it, or each ends the other's session. Firmware can use its MAC.
    #[doc(alias = "co_ownerid")]
    pub owner: &'a [u8],
    /// A number that is new at each start, such as a random one. The server then drops what the
    /// owner's earlier self has left.
    #[doc(alias = "co_verifier")]
    pub boot: u64,
    /// The user that the server takes us for. The default is 0, which most exports turn into nobody.
    pub uid: u32,
    /// Likewise the group.
    pub gid: u32,
    /// Up to 16 further groups.
    pub groups: &'a [u32],
    /// The most bytes in one READ or WRITE call, from 1 KiB to 64 MiB. A longer request takes several
    /// calls. The default is 1 MiB, and the server may lower it.
    #[doc(alias = "rsize", alias = "wsize")]
    pub max_transfer: u32,
    /// How long a request may make no progress before it fails with [`crate::Error::TimedOut`]. The
    /// default is 180 s, which leaves a server 90 s to restart and 90 s for its grace period.
    pub patience: Duration,
    /// How long a call may go unanswered before the client reconnects and retransmits it. The default
    /// is 60 s.
    pub call_timeout: Duration,
}

impl<'a> Config<'a> {
    /// The defaults.
    pub const fn new(owner: &'a [u8], boot: u64) -> Self {
        Self {
            owner,
            boot,
            uid: 0,
            gid: 0,
            groups: &[],
            max_transfer: 1 << 20,
            patience: Duration::from_secs(180),
            call_timeout: Duration::from_secs(60),
        }
    }

    pub(crate) fn check(&self) -> Result<(), nfsrdma_core::Error> {
        require((1..=MAX_OWNER).contains(&self.owner.len()), "owner", "from 1 to 32 bytes")?;
        require(self.groups.len() <= MAX_GROUPS, "groups", "at most 16")?;
        let transfer = (1 << 10..=64 << 20).contains(&self.max_transfer);
        require(transfer, "max_transfer", "from 1 KiB to 64 MiB")?;
        require(!self.patience.is_zero(), "patience", "above 0")?;
        require(!self.call_timeout.is_zero(), "call_timeout", "above 0")
    }
}

pub(crate) fn require(
    holds: bool,
    field: &'static str,
    reason: &'static str,
) -> Result<(), nfsrdma_core::Error> {
    if holds { Ok(()) } else { Err(nfsrdma_core::Error::Invalid { field, reason }) }
}
