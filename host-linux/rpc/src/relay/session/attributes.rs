//! Gives NFSv3 READ replies the attributes that a gateway's upstream has left out.
//!
//! They are optional, but Linux's client before 6.1.193 and 6.12.117 shifts the data of a Write chunk
//! if the reply's header is not as long as it expected. It expects the length of the previous reply,
//! so small READs need them too.
//!
//! Holding a reply while its attributes are fetched would mean buffering every reply behind it in
//! the stream. So the first such reply is discarded, and from then on a GETATTR goes before each READ.
//! The attributes are then a little older than the data, which is the safe order for a client's cache.

use super::calls::Calls;
use nfsrdma_core::rpc::message::CallHeader;
use nfsrdma_core::rpc::relay::{ATTRIBUTES_LEN, attributes_in, getattr_for, read_attributes_flag};

/// A READ with the longest credential, verifier and file handle is shorter than this.
const MAX_READ_CALL: usize = 1024;

/// What the upstream's latest READ reply has shown.
#[derive(Clone, Copy, Default, PartialEq)]
enum Habit {
    #[default]
    Includes,
    Omits,
    /// It omits them, and does not run our GETATTR either.
    Withholds,
}

enum Step {
    /// The READ is with the upstream, and no GETATTR has been sent for it.
    Reading,
    /// A GETATTR with this XID is with the upstream.
    Fetching(u32),
    /// The READ is with the upstream, after a GETATTR that gave this.
    Fetched(Option<[u8; ATTRIBUTES_LEN]>),
}

struct Read {
    header: CallHeader,
    call: Vec<u8>,
    step: Step,
}

/// What to do with a reply from the upstream.
pub(super) enum Action {
    Pass,
    /// Discard it, and send the upstream this call.
    Send(Vec<u8>),
    /// Set the flag at this offset, and insert the attributes after it.
    Insert(usize, [u8; ATTRIBUTES_LEN]),
    /// Pass it on, although it has no attributes.
    PassWithout,
}

#[derive(Default)]
pub(super) struct ReadAttributes {
    habit: Habit,
    reads: Vec<Read>,
}

impl ReadAttributes {
    /// Notes a READ. Returns the GETATTR to send in its place for now, if one is called for.
    pub fn on_read(&mut self, header: &CallHeader, call: &[u8], calls: &Calls) -> Option<Vec<u8>> {
        let call = call[..call.len().min(MAX_READ_CALL)].to_vec();
        self.reads.push(Read { header: *header, call, step: Step::Reading });
        self.fetch(self.reads.len() - 1, calls)
    }

    pub fn is_fetching(&self, xid: u32) -> bool {
        self.reads.iter().any(|read| matches!(read.step, Step::Fetching(own) if own == xid))
    }

    fn fetch(&mut self, nth: usize, calls: &Calls) -> Option<Vec<u8>> {
        if self.habit != Habit::Omits {
            return None;
        }
        let Read { header, call, .. } = &self.reads[nth];
        // A client counts its XIDs up, so the other half of the range is far from them.
        let mut xids = (0..).map(|step| (header.xid ^ 1 << 31).wrapping_add(step));
        let xid = xids.find(|xid| !calls.has(*xid) && !self.is_fetching(*xid))?;
        let getattr = [&xid.to_be_bytes()[..], &getattr_for(header, call)?.concat()].concat();
        self.reads[nth].step = Step::Fetching(xid);
        Some(getattr)
    }

    pub fn on_reply(&mut self, xid: u32, reply: &[u8], calls: &Calls) -> Action {
        let awaits = |read: &Read| match read.step {
            Step::Fetching(own) => own == xid,
            _ => read.header.xid == xid,
        };
        let Some(nth) = self.reads.iter().position(awaits) else { return Action::Pass };
        let action = match (&self.reads[nth].step, read_attributes_flag(reply)) {
            (Step::Fetching(_), _) => {
                let fetched = attributes_in(reply);
                if fetched.is_none() {
                    self.habit = Habit::Withholds;
                }
                self.reads[nth].step = Step::Fetched(fetched.and_then(Result::ok));
                return Action::Send(self.reads[nth].call.clone());
            }
            (_, None) => Action::Pass,
            (_, Some((_, true))) => {
                self.habit = Habit::Includes;
                Action::Pass
            }
            (Step::Fetched(Some(attributes)), Some((flag, _))) => Action::Insert(flag, *attributes),
            (Step::Fetched(None), _) => Action::PassWithout,
            (Step::Reading, _) => {
                if self.habit == Habit::Includes {
                    self.habit = Habit::Omits;
                }
                match self.fetch(nth, calls) {
                    Some(getattr) => return Action::Send(getattr),
                    None => Action::PassWithout,
                }
            }
        };
        self.reads.swap_remove(nth);
        action
    }
}
