//! Finding the devices that own an address, and letting go of one that is removed.

use super::{Host, MANAGER, Token};
use crate::adapter::Adapter;
use crate::error::system;
use crate::manager::{Id, Manager};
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
    /// `patience`. Devices can retry for ever.
    pub fn open(
        machine: &Machine,
        address: IpAddr,
        name: Option<&str>,
        patience: Duration,
    ) -> Result<Self, Error> {
        // Without a device, the libraries are not even loaded.
        match (name, (machine.devices)()) {
            (Some(name), known) if !known.iter().any(|known| known == name) => {
                return Err(Error::NoSuchDevice(name.into(), known));
            }
            (None, known) if known.is_empty() => return Err(Error::NotOwned(address, None)),
            _ => {}
        }
        let mut host = Self {
            connections: Default::default(),
            listener: None,
            adapters: Default::default(),
            manager: Manager::open((machine.library)()?)?,
            epoll: epoll::create(CreateFlags::CLOEXEC).map_err(system("set up polling"))?,
            machine: *machine,
            address,
            only: name.map(Into::into),
            patience,
            last_token: MANAGER.0,
            events: Default::default(),
            refusals: Vec::new(),
            gone: None,
            next_check: None,
            next_deadline: None,
            unread: false,
        };
        host.watch(&host.manager, MANAGER)?;
        if address.is_unspecified() {
            host.attach_all()?;
        } else {
            host.attach_usable(SocketAddr::new(address, 0))?;
        }
        Ok(host)
    }

    /// An address of the device `name`.
    pub fn address_of(machine: &Machine, name: &str) -> Result<IpAddr, Error> {
        let host = Self::open(machine, Ipv6Addr::UNSPECIFIED.into(), Some(name), Duration::ZERO)?;
        let address = host.usable().next().map(|adapter| adapter.address);
        address.ok_or_else(|| Error::NoAddress(name.into()))
    }

    /// The names of the devices that it uses.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.usable().map(|adapter| adapter.name.as_str())
    }

    pub(super) fn usable(&self) -> impl Iterator<Item = &Adapter> {
        self.adapters.values().filter(|adapter| self.admit(adapter, self.address).is_ok())
    }

    pub(super) fn adapter_of(&self, id: &Id) -> Option<(Token, &Adapter)> {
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

    fn watch(&self, source: impl AsFd, token: Token) -> Result<(), Error> {
        epoll::add(&self.epoll, source, EventData::new_u64(token.0 as u64), EventFlags::IN)
            .map_err(system("set up polling"))
    }

    fn attach_all(&mut self) -> Result<(), Error> {
        let (mut addresses, mut failure) = ((self.machine.addresses)(), None);
        addresses.retain(|address| self.address.is_ipv6() || address.is_ipv4());
        addresses.sort_by_key(IpAddr::is_ipv6);
        for address in addresses {
            match self.attach_usable(SocketAddr::new(address, 0)) {
                Ok(_) | Err(Error::NotOwned(..)) => {}
                Err(error) => failure = Some(error),
            }
        }
        match (self.usable().next(), failure, &self.only) {
            (Some(_), ..) => Ok(()),
            (None, Some(failure), _) => Err(failure),
            (None, None, Some(name)) => Err(Error::NoAddress(name.clone())),
            (None, None, None) => Err(Error::NotOwned(self.address, None)),
        }
    }

    /// The adapter that owns `local`. One that may not be used is kept too: librdmacm has opened
    /// it by now, so its removal has to be heard of.
    pub(super) fn attach_usable(&mut self, mut local: SocketAddr) -> Result<Token, Error> {
        local.set_port(0);
        let (token, address) = (self.new_token(), local.ip());
        let anchor = match self.manager.bind(local, token) {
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
        let adapter = Adapter::open(self.manager.library, anchor, address)?;
        self.watch(&adapter, token)?;
        let admitted = self.admit(&adapter, address);
        self.adapters.insert(token, adapter);
        admitted.map(|()| token)
    }

    /// Ends a device's connections, and frees all that is on it. The kernel may be waiting for that.
    pub(super) fn remove_adapter(&mut self, token: Token) {
        let Some(name) = self.adapters.get(&token).map(|adapter| adapter.name.clone()) else {
            return;
        };
        for connection in self.select(|connection| connection.adapter == token) {
            self.fail(connection, Error::Removed(name.clone()));
        }
        // A listener on every device goes on, and takes in those that appear.
        let tied = !self.address.is_unspecified() || self.only.as_ref() == Some(&name);
        if self.listener.take_if(|_| tied).is_some() {
            self.gone = Some(name);
        }
        if let Some(mut adapter) = self.adapters.remove(&token) {
            epoll::delete(&self.epoll, &adapter).ok();
            adapter.removed = true;
        }
    }
}
