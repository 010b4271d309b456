//! librdmacm's event channel and IDs.

use crate::error::{check, system};
use crate::owned::Owned;
use crate::{Error, Library, Token};
use libc::sockaddr_storage;
use nfsrdma_abi::*;
use nfsrdma_core::Mtu;
use socket2::{SockAddr, SockAddrStorage};
use std::ffi::c_int;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{null, null_mut, without_provenance_mut};
use std::time::Duration;

/// Soft-RoCE takes 7 for no limit.
const RETRY_COUNT: u8 = 6;
/// No limit. The host's own watch bounds the wait.
const RNR_RETRY_COUNT: u8 = 7;

/// The kernel misses a neighbour's answer that comes at once, and then looks again only when the
/// time is up. So the time is short.
const ADDRESS_TRY: Duration = Duration::from_millis(250);

/// An event channel. Its IDs must be dropped before it.
pub(crate) struct Manager {
    pub library: &'static Library,
    channel: Owned<rdma_event_channel, ()>,
}

/// A copy of an event. The original is acknowledged at once, as destroying its ID waits for that.
pub(crate) struct Notice {
    /// The ID's token, or for a request the listener's.
    pub token: Token,
    pub event: u32,
    pub status: c_int,
    pub private_data: Vec<u8>,
    /// For a request: its new ID, and the READs that the peer can serve at once.
    pub request: Option<(Id, u8)>,
}

/// What this end offers when it connects or accepts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Offer {
    pub private_data: [u8; 8],
    pub responder_resources: u8,
    pub initiator_depth: u8,
}

pub(crate) struct Id {
    library: &'static Library,
    raw: Owned<rdma_cm_id>,
}

impl Manager {
    pub fn open(library: &'static Library) -> Result<Self, Error> {
        // SAFETY: the call takes nothing, and the channel that it makes is ours alone.
        let channel = unsafe {
            let channel = (library.rdma_create_event_channel)();
            Owned::new(channel, library.rdma_destroy_event_channel, "open it")
        };
        let channel = channel.map_err(|error| match error {
            Error::System(_, cause) => Error::NoManager(cause),
            other => other,
        })?;
        let manager = Self { library, channel };
        rustix::io::ioctl_fionbio(&manager, true).map_err(system("set up polling"))?;
        Ok(manager)
    }

    /// A new ID, whose events carry `token`. Bound to `::`, it takes both families.
    pub fn bind(&self, address: SocketAddr, token: Token) -> Result<Id, Error> {
        let (library, mut raw) = (self.library, null_mut());
        let context = without_provenance_mut(token.0);
        // SAFETY: the channel outlives the ID, and the other pointers outlive their calls.
        unsafe {
            let made = (library.rdma_create_id)(self.channel.get(), &mut raw, context, RDMA_PS_TCP);
            check(made, "make a connection ID")?;
            let id = Id::own(library, raw)?;
            if address.is_ipv6() && address.ip().is_unspecified() {
                let (mut off, len): (c_int, _) = (0, size_of::<c_int>());
                let (level, name) = (RDMA_OPTION_ID as c_int, RDMA_OPTION_ID_AFONLY as c_int);
                let set = (library.rdma_set_option)(raw, level, name, (&raw mut off).cast(), len);
                check(set, "take both address families")?;
            }
            let bound = (library.rdma_bind_addr)(raw, SockAddr::from(address).as_ptr().cast());
            check(bound, "bind an RDMA port").map(|()| id)
        }
    }

    /// Takes the next event, without waiting.
    pub fn next(&mut self) -> Result<Option<Notice>, Error> {
        let (library, mut raw) = (self.library, null_mut());
        // SAFETY: the channel is live, and the output is a local.
        let got = unsafe { (library.rdma_get_cm_event)(self.channel.get(), &mut raw) };
        match check(got, "read a connection event") {
            Err(Error::System(_, error)) if error.kind() == ErrorKind::WouldBlock => {
                return Ok(None);
            }
            result => result?,
        }
        // SAFETY: the event, its IDs and its private data are valid until it is acknowledged,
        // which dropping `held` does. A request's ID is ours from now on.
        unsafe {
            let held = Owned::new(raw, library.rdma_ack_cm_event, "read a connection event")?;
            let rdma_cm_event { id, listen_id, event, status, param } = *held.get();
            let (data, len) = (param.conn.private_data.cast::<u8>(), param.conn.private_data_len);
            let data =
                if data.is_null() { &[] } else { std::slice::from_raw_parts(data, len.into()) };
            let is_request = event == RDMA_CM_EVENT_CONNECT_REQUEST;
            let token = Token((*if is_request { listen_id } else { id }).context.addr());
            // The library has swapped the request's two depths, so that they read as ours.
            let request = is_request.then(|| Id::own(library, id)).transpose()?;
            let request = request.map(|id| (id, param.conn.initiator_depth));
            Ok(Some(Notice { token, event, status, private_data: data.to_vec(), request }))
        }
    }
}

impl AsFd for Manager {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel lives.
        unsafe { BorrowedFd::borrow_raw((*self.channel.get()).fd) }
    }
}

fn socket_address(storage: &sockaddr_storage) -> Option<SocketAddr> {
    let mut copy = SockAddrStorage::zeroed();
    // SAFETY: the wrapper is a `sockaddr_storage`, and the whole of it is initialised.
    let address = unsafe {
        *copy.view_as() = *storage;
        SockAddr::new(copy, size_of::<sockaddr_storage>() as libc::socklen_t)
    };
    address.as_socket()
}

fn milliseconds(time: Duration) -> c_int {
    time.as_millis().clamp(1, 3_600_000) as c_int
}

impl Id {
    /// # Safety
    ///
    /// `raw` is an ID that nobody else destroys.
    unsafe fn own(library: &'static Library, raw: *mut rdma_cm_id) -> Result<Self, Error> {
        // SAFETY: the caller vouches for it.
        let raw = unsafe { Owned::new(raw, library.rdma_destroy_id, "make a connection ID")? };
        Ok(Self { library, raw })
    }

    pub fn get(&self) -> *mut rdma_cm_id {
        self.raw.get()
    }

    fn fields(&self) -> &rdma_cm_id {
        // SAFETY: the ID is live. The library changes it only inside this host's calls, and no
        // caller keeps the reference across one.
        unsafe { &*self.get() }
    }

    pub fn set_token(&mut self, token: Token) {
        // SAFETY: the ID is live, and the field is its owner's to set.
        unsafe { (*self.get()).context = without_provenance_mut(token.0) };
    }

    /// Its device. That is null for a wildcard or loopback address.
    pub fn context(&self) -> *mut ibv_context {
        self.fields().verbs
    }

    pub fn port(&self) -> u8 {
        self.fields().port_num
    }

    pub fn local(&self) -> Option<SocketAddr> {
        socket_address(&self.fields().route.addr.src_storage)
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        socket_address(&self.fields().route.addr.dst_storage)
    }

    /// The path MTU, once there is a route.
    pub fn mtu(&self) -> Option<Mtu> {
        let route = &self.fields().route;
        if route.num_paths < 1 {
            return None;
        }
        // SAFETY: the pointer is null, or leads to `num_paths` records that the ID owns.
        Mtu::from_code(unsafe { route.path_rec.as_ref() }?.mtu)
    }

    pub fn listen(&mut self, backlog: u32) -> Result<(), Error> {
        let backlog = backlog.try_into().unwrap_or(c_int::MAX);
        // SAFETY: the ID is live.
        check(unsafe { (self.library.rdma_listen)(self.get(), backlog) }, "listen")
    }

    /// One try. If it times out, try again.
    pub fn resolve_address(&mut self, peer: SocketAddr) -> Result<(), Error> {
        let (peer, limit) = (SockAddr::from(peer), milliseconds(ADDRESS_TRY));
        // SAFETY: the ID is live and bound, and the address outlives the call.
        let result = unsafe {
            (self.library.rdma_resolve_addr)(self.get(), null(), peer.as_ptr().cast(), limit)
        };
        check(result, "resolve the server's address")
    }

    pub fn resolve_route(&mut self, limit: Duration) -> Result<(), Error> {
        // SAFETY: the ID is live.
        let result = unsafe { (self.library.rdma_resolve_route)(self.get(), milliseconds(limit)) };
        check(result, "find a path to the server")
    }

    pub fn connect(&mut self, offer: &Offer) -> Result<(), Error> {
        // SAFETY: the ID is live, and the parameters and `offer` outlive the call.
        check(unsafe { (self.library.rdma_connect)(self.get(), &mut offer.raw()) }, "connect")
    }

    pub fn accept(&mut self, offer: &Offer) -> Result<(), Error> {
        // SAFETY: as for `connect`.
        check(unsafe { (self.library.rdma_accept)(self.get(), &mut offer.raw()) }, "accept")
    }

    /// If it fails, the client has given up, or dropping the ID rejects it.
    pub fn reject(&mut self, private_data: &[u8]) {
        let len = private_data.len().min(nfsrdma_core::cm::MAX_REJECT_DATA) as u8;
        // SAFETY: the ID is live, and that much data outlives the call.
        unsafe { (self.library.rdma_reject)(self.get(), private_data.as_ptr().cast(), len) };
    }

    /// Tells the kernel that data has overtaken the peer's last message. If it fails, that message
    /// has come after all.
    pub fn notify_established(&mut self) {
        // SAFETY: the ID is live.
        unsafe { (self.library.rdma_notify)(self.get(), IBV_EVENT_COMM_EST) };
    }

    /// Stops the queue pair and tells the peer, without waiting. It fails only if there is nothing
    /// to disconnect.
    pub fn disconnect(&mut self) {
        // SAFETY: the ID is live.
        unsafe { (self.library.rdma_disconnect)(self.get()) };
    }
}

impl Offer {
    fn raw(&self) -> rdma_conn_param {
        rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: self.private_data.len() as u8,
            responder_resources: self.responder_resources,
            initiator_depth: self.initiator_depth,
            retry_count: RETRY_COUNT,
            rnr_retry_count: RNR_RETRY_COUNT,
            ..Default::default()
        }
    }
}
