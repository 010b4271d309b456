//! The listener, and listening anew when its address moves to another port or device.

use super::{CM_TOKEN, Event, Host};
use crate::Error;
use crate::adapter::Adapter;
use crate::cm::CmId;
use crate::registration::{Registration, map_arena};
use nfsrdma_core::rpc::Config;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Instant;

pub(super) struct Listener {
    address: SocketAddr,
    backlog: u32,
    state: State,
}

enum State {
    Listening(CmId),
    /// The address has moved. The next attempt to listen is at `next`, and the last at `deadline`.
    Retrying {
        next: Instant,
        deadline: Instant,
    },
    /// The device of this name, to which it was bound, has been removed.
    Removed(String),
    /// Every attempt failed, the last for this reason.
    Lost(String),
}

impl Host {
    /// Takes requests for a port. It fails if not even one connection's memory could be pinned.
    pub fn listen(&mut self, port: u16, backlog: u32, config: &Config) -> Result<(), Error> {
        if let Some(adapter) = self.usable().next() {
            let config = adapter.fit(config, adapter.anchor.port())?;
            let arena = map_arena(&config)?;
            Registration::new(adapter, &config, &arena)
                .map_err(|why| self.explain_memlock(why, &config))?;
        }
        for adapter in self.usable() {
            self.check_traffic_class(adapter, adapter.anchor.port())?;
        }
        let mut address = self.address;
        address.set_port(port);
        let state = State::Listening(self.bind_and_listen(address, backlog)?);
        self.listener = Some(Listener { address, backlog, state });
        Ok(())
    }

    fn bind_and_listen(&self, address: SocketAddr, backlog: u32) -> Result<CmId, Error> {
        let id = self.cm.bind(address, CM_TOKEN);
        id.and_then(|mut id| id.listen(backlog).map(|()| id)).map_err(|error| match &error {
            // The address is known to be ours, so both of these are about the port.
            Error::System(_, cause)
                if matches!(cause.kind(), ErrorKind::AddrInUse | ErrorKind::AddrNotAvailable) =>
            {
                Error::PortTaken(address)
            }
            _ => error,
        })
    }

    /// Stops taking requests.
    pub fn unlisten(&mut self) {
        self.listener = None;
    }

    /// Why it can take no more requests, once its listener has ended for good.
    pub fn listener_failure(&self) -> Option<Error> {
        let Listener { address, state, .. } = self.listener.as_ref()?;
        match state {
            State::Removed(device) => Some(Error::Removed(device.clone())),
            State::Lost(why) => Some(Error::ListenerLost(*address, why.clone())),
            State::Listening(_) | State::Retrying { .. } => None,
        }
    }

    /// The device that the listener is bound to. One on a wildcard address has none.
    pub(super) fn listening_adapter(&self) -> Option<&Adapter> {
        let State::Listening(id) = &self.listener.as_ref()?.state else { return None };
        self.adapter_of(id).map(|(_, adapter)| adapter)
    }

    /// Ends the listener if it cannot do without this device. One on a wildcard address keeps
    /// listening, also on devices that appear later.
    pub(super) fn remove_from_listener(&mut self, device: &str) {
        let needs_it = self.only.as_deref() == Some(device)
            || self.listening_adapter().is_some_and(|adapter| adapter.name == device);
        if let Some(listener) = self.listener.as_mut().filter(|_| needs_it) {
            listener.state = State::Removed(device.into());
        }
    }

    /// Handles RDMA_CM_EVENT_ADDR_CHANGE, which Linux raises when a bond's failover has changed the
    /// hardware address that a CM ID was bound to (`cma_netdev_change`). The old CM ID goes first,
    /// because it holds the port.
    pub(super) fn on_listener_moved(&mut self) {
        let Some(listener) = &mut self.listener else { return };
        let now = Instant::now();
        listener.state = State::Retrying { next: now, deadline: now + self.patience };
        self.events.push_back(Event::ListenerMoved(self.patience));
    }

    pub(super) fn next_listen_attempt(&self) -> Option<Instant> {
        let State::Retrying { next, .. } = self.listener.as_ref()?.state else { return None };
        Some(next)
    }

    pub(super) fn listen_again(&mut self, now: Instant) {
        let Some(Listener { address, backlog, state: State::Retrying { deadline, .. } }) =
            self.listener
        else {
            return;
        };
        let attached = if address.ip().is_unspecified() {
            Ok(())
        } else {
            self.attach_usable(address).map(drop)
        };
        let state = match attached.and_then(|()| self.bind_and_listen(address, backlog)) {
            Ok(id) => {
                self.events.push_back(Event::ListeningAgain);
                State::Listening(id)
            }
            Err(error) if now >= deadline => State::Lost(error.to_string()),
            Err(_) => State::Retrying { next: deadline.min(now + self.check_period()), deadline },
        };
        self.listener = Some(Listener { address, backlog, state });
    }
}
