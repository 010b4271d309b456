//! Running a gateway or a proxy on several threads, each with a relay of its own.

use super::Relay;
use super::proxy::TcpClient;
use crate::Error;
use crate::error::system;
use crate::team::Chooser;
use mio::Waker;
use mio::net::TcpListener;
use nfsrdma_core::DeviceCounters;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};

/// The most TCP clients that wait for one of a proxy's threads to take them.
pub(super) const INBOX: usize = 1024;

/// Where one of a proxy's threads gets its TCP clients.
pub(super) enum Clients {
    /// The first thread accepts them, and passes most on to `others`.
    Listener {
        listener: TcpListener,
        others: Vec<(SyncSender<TcpClient>, Arc<Waker>)>,
        chooser: Chooser,
    },
    /// Only its own thread uses it. The lock keeps a relay `Sync`.
    Inbox(Mutex<Receiver<TcpClient>>),
}

impl Clients {
    /// Takes the next client. `None` is one that has gone to another thread.
    pub fn next(&mut self) -> io::Result<Option<TcpClient>> {
        let (listener, others, chooser) = match self {
            Self::Listener { listener, others, chooser } => (listener, others, chooser),
            Self::Inbox(inbox) => {
                let client = inbox.get_mut().ok().and_then(|inbox| inbox.try_recv().ok());
                return client.map(Some).ok_or(ErrorKind::WouldBlock.into());
            }
        };
        let client = TcpClient::new(listener.accept()?);
        let Some((inbox, waker)) = chooser.choose(None).checked_sub(1).map(|nth| &others[nth])
        else {
            return Ok(Some(client));
        };
        match inbox.try_send(client) {
            Ok(()) => waker.wake().map(|()| None),
            Err(TrySendError::Full(client) | TrySendError::Disconnected(client)) => {
                Ok(Some(client))
            }
        }
    }
}

/// Makes its stream readable when it is dropped, as it is when its thread ends in any way.
struct EndOfThread<'a>(&'a UnixStream);

impl Drop for EndOfThread<'_> {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Write).ok();
    }
}

/// Runs the first relay on this thread and each of the `others` on its own, until `stop` is readable
/// or any of them fails.
pub(super) fn run_all(
    first: Relay,
    others: Vec<Relay>,
    stop: BorrowedFd<'_>,
) -> Result<DeviceCounters, Error> {
    let (ended, ender) = UnixStream::pair().map_err(system("make a socket pair"))?;
    let run = |relay: Relay| {
        let _end = EndOfThread(&ender);
        relay.serve(&[stop, ended.as_fd()])
    };
    std::thread::scope(|scope| {
        let _end = EndOfThread(&ender);
        let start = |(nth, relay)| {
            let builder = std::thread::Builder::new().name(format!("nfsrdma-{nth}"));
            builder.spawn_scoped(scope, move || run(relay))
        };
        let threads: io::Result<Vec<_>> = (1..).zip(others).map(start).collect();
        let threads = threads.map_err(system("start a thread"))?;
        let mut totals = run(first)?;
        for thread in threads {
            totals += &thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(totals)
    })
}
