//! Moves a gateway's upstream connection to the source port that a retransmitted call was first sent
//! from. [`crate::relay::ports`] has the reason.

use super::{Context, Session};
use crate::CallHeader;
use crate::relay::ports::{Earlier, HeldPort, fingerprint};
use crate::relay::tcp;
use crate::relay::upstream::Port;
use crate::throttle::Topic;
use mio::net::TcpStream;
use nfsrdma_core::rpc::relay::classify;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

/// After this long the call is sent from the present port.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A port that is in use may be one whose connection the upstream has yet to close.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);

/// A call that has been kept back.
pub(super) struct HeldCall {
    pub bytes: Vec<u8>,
    pub arrived: Instant,
}

pub(super) struct PortChange {
    pub call: HeldCall,
    fingerprint: u64,
    /// The new connection, once the calls on the present one have been answered.
    stream: Option<TcpStream>,
    /// The earlier port, once its old connection has closed.
    port: Option<HeldPort>,
}

impl Session {
    /// Keeps a call back if another connection of the client has sent it before.
    pub(super) fn starts_port_change(&mut self, call: &[u8], cx: &Context) -> bool {
        let Some(own) = self.port.as_ref().filter(|_| self.early_calls > 0) else { return false };
        self.early_calls -= 1;
        let header =
            CallHeader::parse(call).filter(|header| classify(header, call).needs_reply_cache);
        let fingerprint = header.map(|header| fingerprint(&header, call));
        let Some(fingerprint) = fingerprint.filter(|one| !own.has_sent(*one)) else { return false };
        let port = match cx.ports.find(self.client.into(), fingerprint) {
            Earlier::Nowhere => return false,
            Earlier::StillOpen => None,
            Earlier::From(port) => Some(port),
        };
        let mut bytes = Vec::new();
        if bytes.try_reserve_exact(call.len()).is_err() {
            return false;
        }
        bytes.extend_from_slice(call);
        let call = HeldCall { bytes, arrived: cx.now };
        self.port_change = Some(PortChange { call, fingerprint, stream: None, port });
        true
    }

    /// Whether the port is at hand, and nothing would be lost with the present connection.
    fn can_change_port(&self) -> bool {
        self.port_change
            .as_ref()
            .is_some_and(|change| change.port.is_some() && change.stream.is_none())
            && self.from_rdma.all().is_empty()
            && self.reader.is_empty()
            && self.writer.is_empty()
    }

    pub(super) fn advance_port_change(&mut self, cx: &Context) {
        let result = match self.try_port_change(cx) {
            Ok(false) => return,
            result => result,
        };
        let Some(PortChange { call, stream, port, .. }) = self.port_change.take() else { return };
        self.released_call = Some(call);
        match (result, stream) {
            (Ok(_), Some(stream)) => {
                tcp::abort(&std::mem::replace(&mut self.stream, stream));
                self.reader.clear();
                self.is_inspected = false;
                self.port = port;
            }
            (Err(error), _) if cx.log.allows(Topic::Trouble) => tracing::warn!(
                client = %self.client,
                "a retransmitted call cannot be sent from its first source port, so the upstream may \
                 run it twice: {error}"
            ),
            _ => {}
        }
    }

    /// Takes the next step, and returns whether the new connection is ready.
    fn try_port_change(&mut self, cx: &Context) -> io::Result<bool> {
        let Some(change) = &mut self.port_change else { return Ok(false) };
        let waited = cx.now.saturating_duration_since(change.call.arrived);
        if waited > TIMEOUT {
            return Err(ErrorKind::TimedOut.into());
        }
        if change.port.is_none() {
            change.port = match cx.ports.find(self.client.into(), change.fingerprint) {
                Earlier::Nowhere => return Err(io::Error::other("that port is forgotten")),
                Earlier::StillOpen => None,
                Earlier::From(port) => Some(port),
            };
        }
        let can_dial = self.can_change_port();
        let upstream = &cx.settings.upstream;
        match &mut self.port_change {
            Some(PortChange { port: Some(port), stream, .. }) if can_dial => {
                let source = upstream.source_for(Some(self.client.into()));
                match upstream.dial(self.upstream, source, Port::Exactly(port.number)) {
                    Ok(dialled) => tcp::register(cx.registry, stream.insert(dialled), self.token)?,
                    Err(error)
                        if error.kind() == ErrorKind::AddrInUse && waited < CLOSING_TIMEOUT => {}
                    Err(error) => return Err(error),
                }
                Ok(false)
            }
            Some(PortChange { stream: Some(stream), .. }) => match tcp::is_connected(stream)? {
                true => upstream.introduce(stream, self.client).map(|()| true),
                false => Ok(false),
            },
            _ => Ok(false),
        }
    }
}
