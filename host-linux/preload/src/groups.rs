//! The multicast groups that queue pairs are attached to. Each has a socket that has joined the IP group.

use crate::address::Own;
use crate::profile::MAX_GROUPS;
use crate::refusal::{Refusal, Result, invalid};
use nfsrdma_core::Qp;
use nfsrdma_soft::Scoped;
use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Shutdown, UdpSocket};
use std::sync::Arc;

pub struct Group {
    pub socket: Arc<UdpSocket>,
    pub members: Vec<Qp>,
}

impl Drop for Group {
    /// Wakes the thread that reads the socket. Linux does that, although it returns an error.
    fn drop(&mut self) {
        _ = socket2::SockRef::from(&*self.socket).shutdown(Shutdown::Read);
    }
}

#[derive(Default)]
pub struct Groups(pub HashMap<IpAddr, Group>);

/// Every socket that is bound to a group gets each of its datagrams, so processes need not agree.
fn join(group: IpAddr, own: Own, port: u16) -> io::Result<UdpSocket> {
    let mut address = Scoped::new(group, 0).with_port(port);
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_recv_buffer_size(4 << 20)?;
    match &mut address {
        std::net::SocketAddr::V4(v4) => {
            socket.join_multicast_v4_n(v4.ip(), &InterfaceIndexOrAddress::Index(own.interface))?
        }
        std::net::SocketAddr::V6(v6) => {
            v6.set_scope_id(own.interface);
            socket.join_multicast_v6(v6.ip(), own.interface)?;
        }
    }
    socket.bind(&address.into()).map(|()| socket.into())
}

impl Groups {
    /// Attaching twice is the same as once. `read` starts to read the socket of a new group.
    pub fn attach(
        &mut self,
        qp: Qp,
        group: IpAddr,
        (own, port): (Own, u16),
        read: impl FnOnce(Arc<UdpSocket>) -> io::Result<()>,
    ) -> Result<()> {
        if let Some(Group { members, .. }) = self.0.get_mut(&group) {
            members.retain(|other| *other != qp);
            members.push(qp);
        } else if self.0.len() >= MAX_GROUPS as usize {
            return Err(Refusal::Plain(libc::ENOMEM, "the device has max_mcast_grp groups"));
        } else {
            let joined = join(group, own, port)
                .map(Arc::new)
                .and_then(|socket| read(socket.clone()).map(|()| socket));
            let socket =
                joined.map_err(|error| Refusal::system(&error, "the IP group cannot be joined"))?;
            self.0.insert(group, Group { socket, members: vec![qp] });
        }
        Ok(())
    }

    pub fn detach(&mut self, qp: Qp, group: IpAddr) -> Result<()> {
        let joined = self.0.get_mut(&group).filter(|joined| joined.members.contains(&qp));
        joined
            .ok_or(invalid("qp is not attached to that group"))?
            .members
            .retain(|other| *other != qp);
        self.0.retain(|_, group| !group.members.is_empty());
        Ok(())
    }

    pub fn detach_from_all(&mut self, qp: Qp) {
        self.0.retain(|_, group| {
            group.members.retain(|other| *other != qp);
            !group.members.is_empty()
        });
    }

    pub fn has_member(&self, qp: Qp) -> bool {
        self.0.values().any(|group| group.members.contains(&qp))
    }
}
