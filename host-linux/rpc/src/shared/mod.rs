//! A client that threads share.

mod dispatcher;
mod pending;

pub use pending::PendingCall;

use crate::progress::ProgressThread;
use crate::*;
use dispatcher::Dispatcher;
use pending::{Outgoing, Status};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// The most bytes of a credential (RFC 5531, 8.2).
const MAX_CREDENTIAL: usize = 400;

/// What a client's clones and its pending calls share. The last of them closes the connection.
struct Owner {
    progress: Arc<ProgressThread<Dispatcher>>,
    close: Close,
    id: ConnectionId,
    timeout: Duration,
}

/// Runs what closes a connection, which may take two seconds.
pub(crate) type Close = fn(Box<dyn FnOnce() + Send>);

impl Drop for Owner {
    fn drop(&mut self) {
        let progress = self.progress.clone();
        (self.close)(Box::new(move || progress.close()));
    }
}

/// One connection with many calls in flight, each with a timeout of its own. Its clones share it, on
/// any threads.
///
/// Calls are sent in the order in which they are made, as credits and memory allow. One that times
/// out or is cancelled leaves the others alone, but holds its credit until the server answers it.
/// Once the connection has ended every call fails with [`Error::Ended`]: connect anew.
///
/// A progress thread does the sending, the receiving and the timing.
#[derive(Clone)]
pub struct SharedClient(Arc<Owner>);

impl std::fmt::Debug for SharedClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SharedClient").field("id", &self.0.id).finish_non_exhaustive()
    }
}

impl SharedClient {
    /// Connects to a server's address and connection manager port.
    pub fn connect(server: SocketAddr, options: &Options) -> Result<Self, Error> {
        Self::open(server, options, |close| close())
    }

    pub(crate) fn open(server: SocketAddr, options: &Options, close: Close) -> Result<Self, Error> {
        let options = &Options { max_connections: 1, back_credits: 0, ..options.clone() };
        let mut endpoint = Endpoint::client_of(server, options)?;
        let id = endpoint.connect_and_wait(server)?;
        let progress = ProgressThread::start(Dispatcher::new(endpoint, id))?.into();
        Ok(Self(Arc::new(Owner { progress, close, id, timeout: options.call_timeout })))
    }

    /// Calls a procedure with XDR-encoded arguments, and waits for its reply.
    pub fn call(&self, procedure: Procedure, arguments: impl Into<Bytes>) -> Result<Reply, Error> {
        self.prepare(procedure).arguments(arguments).send().wait()
    }

    /// Begins a call that has more settings, or that is to be waited for later.
    pub fn prepare(&self, procedure: Procedure) -> CallBuilder {
        CallBuilder {
            client: self.clone(),
            procedure,
            credential: (0, Bytes::new()),
            arguments: Vec::new(),
            bulk: None,
            result: None,
            timeout: self.0.timeout,
        }
    }

    /// What the two ends have agreed. The credits are known after the first reply.
    pub fn terms(&self) -> Option<Terms> {
        self.inspect(Endpoint::terms)
    }

    /// The connection's totals.
    pub fn counters(&self) -> Option<Counters> {
        self.inspect(Endpoint::counters)
    }

    /// What the connection is waiting for, if anything.
    pub fn waiting_for(&self) -> Option<EngineWait> {
        self.inspect(Endpoint::engine_waiting_for)
    }

    /// The device in use, as [`Endpoint::device`] names it.
    pub fn device(&self) -> String {
        self.inspect(|endpoint, _| endpoint.device())
    }

    fn inspect<T>(&self, look: impl FnOnce(&Endpoint, ConnectionId) -> T) -> T {
        self.0.progress.with(|endpoint| look(endpoint, self.0.id))
    }
}

/// A call that is yet to be sent.
#[derive(Debug)]
#[must_use = "nothing is sent until `send`"]
pub struct CallBuilder {
    client: SharedClient,
    procedure: Procedure,
    credential: (u32, Bytes),
    arguments: Vec<Bytes>,
    /// The data that is sent from where it lies, and how many parts of the arguments precede it.
    bulk: Option<(usize, Bytes)>,
    result: Option<BytesMut>,
    timeout: Duration,
}

impl CallBuilder {
    /// Appends XDR-encoded arguments.
    pub fn arguments(mut self, encoded: impl Into<Bytes>) -> Self {
        self.arguments.push(encoded.into());
        self
    }

    /// Appends a variable-length opaque, with its length word and padding. The first is not copied if
    /// the binding lets it travel in a chunk, as a WRITE's data does: see [`Endpoint::call_direct`].
    pub fn bulk(mut self, data: impl Into<Bytes>) -> Self {
        let data = data.into();
        self = self.arguments(length_word(&data).to_vec());
        if self.bulk.is_some() {
            let padding = padding(&data);
            return self.arguments(data).arguments(padding);
        }
        self.bulk = Some((self.arguments.len(), data));
        self
    }

    /// Has the reply's DDP-eligible result, such as a READ's data, placed in `buffer`, up to its
    /// length. [`Reply::data`] then gives it. A call that fails drops the buffer.
    pub fn read_into(mut self, buffer: BytesMut) -> Self {
        self.result = Some(buffer);
        self
    }

    /// Sets a credential that needs no verifier, such as AUTH_SYS, which is flavour 1. Its body has
    /// 400 bytes at most. The default is AUTH_NONE.
    pub fn credential(mut self, flavour: u32, body: impl Into<Bytes>) -> Self {
        self.credential = (flavour, body.into());
        self
    }

    /// Sets how long the call may take from [`Self::send`], in place of [`Options::call_timeout`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sends it, or queues it behind the calls that wait for a credit. It does not block.
    pub fn send(self) -> PendingCall {
        let Self { client, procedure, credential, mut arguments, bulk, result, timeout } = self;
        let (flavour, body) = credential;
        let start = &CallHeader::encode(0, procedure)[..24];
        let lengths = [flavour.to_be_bytes(), length_word(&body)];
        let header = [start, lengths.as_flattened(), &body, padding(&body), &[0; 8]].concat();
        let mut own = OwnBuffers::default();
        if let Some((parts, data)) = bulk {
            let position = header.len() + arguments[..parts].iter().map(Bytes::len).sum::<usize>();
            own = own.argument(position, data);
        }
        if let Some(buffer) = result {
            own = own.result(buffer);
        }
        arguments.insert(0, header.into());
        let status = Arc::new(Status::new(Outgoing { parts: arguments, own }, timeout));
        if body.len() > MAX_CREDENTIAL {
            let reason = "at most 400 bytes";
            status.finish(Err(nfsrdma_core::Error::Invalid { field: "credential", reason }.into()));
        } else {
            client.0.progress.if_open(|dispatcher| dispatcher.submit(status.clone()));
        }
        PendingCall { status, _client: client }
    }
}

/// A longer opaque makes its call too large anyway.
fn length_word(opaque: &[u8]) -> [u8; 4] {
    u32::try_from(opaque.len()).unwrap_or(u32::MAX).to_be_bytes()
}

fn padding(opaque: &[u8]) -> &'static [u8] {
    &[0; 3][..opaque.len().wrapping_neg() % 4]
}
