//! Passing a listener's requests to the hosts of other threads.
//!
//! Only one CM ID can listen on a port. So the listener's host migrates each request's CM ID to the
//! event channel of the host that is to have it, and leaves the CM ID in that host's inbox.

use super::{Host, Token};
use crate::Error;
use crate::cm::{CmId, EventChannel};
use crate::error::system;
use rustix::event::{EventfdFlags, eventfd};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The token of the inbox's descriptor in the epoll set, and of the CM IDs that are in the inbox.
pub(super) const INBOX_TOKEN: Token = Token(usize::MAX - 1);

/// Chooses the thread for a request, where 0 is the listener's own.
pub type ChooseThread = Box<dyn FnMut() -> usize + Send + Sync>;

/// A request's CM ID, the peer's responder resources, and its private data.
type Request = (CmId, u8, Vec<u8>);

/// The fields are in the order in which they must be dropped.
struct Contents {
    requests: Vec<Request>,
    channel: Arc<EventChannel>,
    /// It is readable while there are requests.
    wakeup: OwnedFd,
}

/// Its contents go when its host is dropped.
#[derive(Clone)]
struct Inbox(Arc<Mutex<Option<Contents>>>);

impl Inbox {
    fn lock(&self) -> MutexGuard<'_, Option<Contents>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A host's own inbox.
pub(super) struct OwnInbox(Inbox);

impl Drop for OwnInbox {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}

pub(super) struct Handover {
    /// Those of threads 1 and up.
    inboxes: Vec<Inbox>,
    choose: ChooseThread,
}

impl Host {
    /// Has `choose` decide whether each request is this host's, or that of one of `others`.
    pub fn share_requests<'a>(
        &mut self,
        others: impl Iterator<Item = &'a mut Self>,
        choose: ChooseThread,
    ) -> Result<(), Error> {
        let inboxes = others.map(Self::open_inbox).collect::<Result<_, _>>()?;
        self.handover = Some(Handover { inboxes, choose });
        Ok(())
    }

    fn open_inbox(&mut self) -> Result<Inbox, Error> {
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(system("set up polling"))?;
        self.add_to_epoll(&wakeup, INBOX_TOKEN)?;
        let contents = Contents { requests: Vec::new(), channel: self.cm.clone(), wakeup };
        let inbox = Inbox(Arc::new(Mutex::new(Some(contents))));
        self.inbox = Some(OwnInbox(inbox.clone()));
        Ok(inbox)
    }

    /// Gives the request to the chosen thread. It comes back if that is this one, or cannot take it.
    pub(super) fn hand_over(&mut self, mut request: Request) -> Option<Request> {
        let Some(Handover { inboxes, choose }) = &mut self.handover else { return Some(request) };
        let Some(inbox) = choose().checked_sub(1).and_then(|nth| inboxes.get(nth)) else {
            return Some(request);
        };
        let mut inbox = inbox.lock();
        let Some(contents) = &mut *inbox else { return Some(request) };
        request.0.set_token(INBOX_TOKEN);
        if request.0.migrate(&contents.channel).is_err() {
            return Some(request);
        }
        contents.requests.push(request);
        // It fails only if the count is full, and so the descriptor is readable anyway.
        rustix::io::write(&contents.wakeup, &1u64.to_ne_bytes()).ok();
        None
    }

    pub(super) fn take_inbox(&mut self) {
        let Some(OwnInbox(inbox)) = &self.inbox else { return };
        let requests = inbox.lock().as_mut().map(|contents| {
            rustix::io::read(&contents.wakeup, &mut [0; 8]).ok();
            std::mem::take(&mut contents.requests)
        });
        for (id, read_depth, private_data) in requests.unwrap_or_default() {
            self.on_request(id, read_depth, private_data);
        }
    }
}
