//! Finding the devices that own an address, and releasing one that is removed.

use super::{CM_TOKEN, Host, Token};
use crate::adapter::Adapter;
use crate::cm::{CmId, EventChannel};
use crate::error::system;
use crate::zone::is_link_local;
use crate::{Error, Machine};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

impl Host {
    /// Opens the device that owns `address`, which must be `name` if that is given. For a wildcard
    /// it opens every device that owns an address of that family, and `::` has both.
    ///
    /// A connection fails if it is not established, or its requests make no progress, for
    /// `patience`, because a device may retry for ever.
    pub fn open(
        machine: &Machine,
        address: SocketAddr,
        name: Option<&str>,
        patience: Duration,
    ) -> Result<Self, Error> {
        // Without a device, the libraries are not even loaded.
        match (name, (machine.devices)()) {
            (Some(name), known) if !known.iter().any(|known| known == name) => {
                return Err(Error::NoSuchDevice(name.into(), known));
            }
            (None, known) if known.is_empty() => return Err(Error::NotOwned(address.ip(), None)),
            _ => {}
        }
        let mut host = Self {
            connections: Default::default(),
            listener: None,
            adapters: Default::default(),
            inbox: None,
            cm: EventChannel::open((machine.library)()?)?.into(),
            handover: None,
            epoll: epoll::create(CreateFlags::CLOEXEC).map_err(system("set up polling"))?,
            machine: *machine,
            address,
            traffic_class: None,
            only: name.map(Into::into),
            patience,
            last_token: CM_TOKEN.0,
            events: Default::default(),
            refusals: Vec::new(),
            next_check: None,
            next_deadline: None,
            unread: false,
        };
        host.add_to_epoll(&host.cm, CM_TOKEN)?;
        if address.ip().is_unspecified() {
            host.attach_all()?;
        } else {
            host.attach_usable(address)?;
        }
        Ok(host)
    }

    /// An address of the device `name` that needs no zone.
    pub fn address_of(machine: &Machine, name: &str) -> Result<IpAddr, Error> {
        let host =
            Self::open(machine, (Ipv6Addr::UNSPECIFIED, 0).into(), Some(name), Duration::ZERO)?;
        let address = host.usable().map(|adapter| adapter.address).find(|ip| !is_link_local(*ip));
        address.ok_or_else(|| Error::NoAddress(name.into()))
    }

    /// The names of the devices that it uses.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        let bound = self.listening_adapter().map(Adapter::context);
        let in_use = move |adapter: &&Adapter| bound.is_none_or(|bound| bound == adapter.context());
        self.usable().filter(in_use).map(|adapter| adapter.name.as_str())
    }

    pub(super) fn usable(&self) -> impl Iterator<Item = &Adapter> {
        self.adapters.values().filter(|adapter| self.admit(adapter, self.address.ip()).is_ok())
    }

    pub(super) fn adapter_of(&self, id: &CmId) -> Option<(Token, &Adapter)> {
        let found = self.adapters.iter().find(|(_, adapter)| adapter.context() == id.context());
        found.map(|(token, adapter)| (*token, adapter))
    }

    pub(super) fn admit(&self, adapter: &Adapter, address: IpAddr) -> Result<(), Error> {
        if self.only.as_ref().is_some_and(|only| *only != adapter.name) {
            Err(Error::NotOwned(address, self.only.clone()))
        } else if adapter.is_iwarp {
            Err(Error::Unsuitable(adapter.name.clone(), "iWARP is not supported"))
        } else {
            Ok(())
        }
    }

    pub(super) fn add_to_epoll(&self, source: impl AsFd, token: Token) -> Result<(), Error> {
        epoll::add(&self.epoll, source, EventData::new_u64(token.0 as u64), EventFlags::IN)
            .map_err(system("set up polling"))
    }

    fn attach_all(&mut self) -> Result<(), Error> {
        let mut addresses = (self.machine.addresses)();
        let mut failure = None;
        addresses.retain(|address| self.address.is_ipv6() || address.is_ipv4());
        // Every interface that is up has a link-local address, so having one does not show that a
        // device is meant to be used, unless it was named.
        addresses.retain(|address| self.only.is_some() || !is_link_local(address.ip()));
        addresses.sort_by_key(|address| (is_link_local(address.ip()), address.is_ipv6()));
        for address in addresses {
            match self.attach_usable(address) {
                Ok(_) | Err(Error::NotOwned(..)) => {}
                Err(error) => failure = Some(error),
            }
        }
        match (self.usable().next(), failure, &self.only) {
            (Some(_), ..) => Ok(()),
            (None, Some(failure), _) => Err(failure),
            (None, None, Some(name)) => Err(Error::NoAddress(name.clone())),
            (None, None, None) => Err(Error::NotOwned(self.address.ip(), None)),
        }
    }

    /// The adapter that owns `local`. One that may not be used is kept too: librdmacm has opened
    /// it by now, so it has to be released if it is removed.
    pub(super) fn attach_usable(&mut self, mut local: SocketAddr) -> Result<Token, Error> {
        local.set_port(0);
        let token = self.new_token();
        let address = local.ip();
        let anchor = match self.cm.bind(local, token) {
            Ok(anchor) if !anchor.context().is_null() => anchor,
            Err(Error::System(doing, error))
                if !matches!(error.raw_os_error(), Some(libc::ENODEV | libc::EADDRNOTAVAIL)) =>
            {
                return Err(Error::System(doing, error));
            }
            _ => return Err(Error::NotOwned(address, self.only.clone())),
        };
        if let Some((token, adapter)) = self.adapter_of(&anchor) {
            return self.admit(adapter, address).map(|()| token);
        }
        let adapter = Adapter::open(self.cm.library, anchor, address)?;
        self.add_to_epoll(&adapter, token)?;
        let admitted = self.admit(&adapter, address);
        self.adapters.insert(token, adapter);
        admitted.map(|()| token)
    }

    /// Ends a device's connections, and frees all that is on it. The kernel may be waiting for
    /// that.
    pub(super) fn remove_adapter(&mut self, token: Token) {
        let Some(name) = self.adapters.get(&token).map(|adapter| adapter.name.clone()) else {
            return;
        };
        for connection in self.select(|connection| connection.adapter == token) {
            self.fail(connection, Error::Removed(name.clone()));
        }
        self.remove_from_listener(&name);
        if let Some(mut adapter) = self.adapters.remove(&token) {
            epoll::delete(&self.epoll, &adapter).ok();
            adapter.removed = true;
        }
    }
}
