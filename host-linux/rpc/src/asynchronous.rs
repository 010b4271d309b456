//! A client and a server for tokio.
//!
//! Each has a progress thread, and tasks only take what that has received. So a runtime that stalls
//! loses no peer, and nothing here waits for the network on a runtime's thread.

use crate::error::system;
use crate::progress::ProgressThread;
use crate::server::Calls;
use crate::*;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

/// A runtime waits for its blocking tasks when it is dropped, so this takes a thread of its own.
fn close_in_background(close: Box<dyn FnOnce() + Send>) {
    // If no thread can be had, dropping `close` drops what it holds, which closes that here.
    std::thread::Builder::new().name("nfsrdma-close".into()).spawn(close).ok();
}

/// Runs `work` on a thread of its own, for the same reason. Connecting can take many seconds.
async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().name("nfsrdma-open".into());
    thread.spawn(move || drop(sender.send(work()))).map_err(system("start a thread"))?;
    receiver.await.expect("the thread has not panicked")
}

/// A [`SharedClient`] for tasks. Dropping a call's future cancels the call. When the last clone and
/// the last call are dropped, it disconnects in the background.
#[derive(Clone, Debug)]
pub struct AsyncClient(SharedClient);

impl AsyncClient {
    /// Connects to a server's address and connection manager port.
    pub async fn connect(server: SocketAddr, options: &Options) -> Result<Self, Error> {
        let options = options.clone();
        unblock(move || SharedClient::open(server, &options, close_in_background)).await.map(Self)
    }

    /// Calls a procedure with XDR-encoded arguments.
    pub async fn call(
        &self,
        procedure: Procedure,
        arguments: impl Into<Bytes>,
    ) -> Result<Reply, Error> {
        self.prepare(procedure).arguments(arguments).send().await
    }

    /// Begins a call that has more settings. Await what [`CallBuilder::send`] returns.
    pub fn prepare(&self, procedure: Procedure) -> CallBuilder {
        self.0.prepare(procedure)
    }

    /// The same connection, for threads that may block, and for its terms and counters.
    pub fn shared(&self) -> &SharedClient {
        &self.0
    }
}

/// Takes calls from many clients in turn, for tasks to answer in any order. Dropping it disconnects
/// them in the background.
pub struct AsyncServer(Arc<ProgressThread<Calls>>);

impl std::fmt::Debug for AsyncServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AsyncServer").finish_non_exhaustive()
    }
}

impl AsyncServer {
    /// Listens on an address and connection manager port, and accepts every allowed client.
    pub async fn bind(address: SocketAddr, options: &Options) -> Result<Self, Error> {
        let options = Options { back_credits: 0, ..options.clone() };
        unblock(move || {
            let calls = Calls::new(Endpoint::listen(address, &options)?, false);
            Ok(Self(ProgressThread::start(calls)?.into()))
        })
        .await
    }

    /// Waits for the next call. It is cancel safe: dropping the future loses no call.
    pub async fn next_call(&mut self) -> Result<(Request, Responder), Error> {
        // A stream of calls must not keep the tasks that answer them from running.
        tokio::task::coop::consume_budget().await;
        let (connection, request) = poll_fn(|context| {
            let next = self.0.if_open(|calls| calls.next(context.waker()));
            next.expect("only its owner closes it").transpose().map_or(Poll::Pending, Poll::Ready)
        })
        .await?;
        let (server, xid) = (self.0.clone(), request.xid());
        Ok((request, Responder { server, connection, xid, is_answered: false }))
    }

    /// The UDP port that it took.
    pub fn udp_port(&self) -> u16 {
        self.0.with(|endpoint| endpoint.udp_address().port())
    }

    /// The device in use, as [`Endpoint::device`] names it.
    pub fn device(&self) -> String {
        self.0.with(|endpoint| endpoint.device())
    }

    /// Sends the queued replies and disconnects the clients, which takes two seconds at most. Await it
    /// before the process exits, or before the port is used again.
    pub async fn close(self) -> Result<(), Error> {
        let progress = self.0.clone();
        unblock(move || {
            progress.close();
            Ok(())
        })
        .await
    }
}

impl Drop for AsyncServer {
    fn drop(&mut self) {
        let progress = self.0.clone();
        close_in_background(Box::new(move || progress.close()));
    }
}
