//! The connection manager's calls that change no queue pair: unmanaged connections, and lookups.

use super::Device;
use crate::cm::{self, Offer, Side, State, Target, Unmanaged};
use crate::error::require;
use crate::storage::{Storage, require_extras};
use crate::wire::Service;
use crate::{Connection, Error, Listener, Psn, Qpn};

impl<S: Storage> Device<S> {
    /// As [`Self::connect`], for a queue pair that the host manages. The acceptance is reported as
    /// [`cm::ConnectionEvent::Responded`].
    pub fn connect_unmanaged(
        &mut self,
        qp: &Unmanaged,
        target: &Target,
        offer: &Offer<'_>,
    ) -> Result<Connection, Error> {
        require(qp.service != Service::Ud, "service", "a UD queue pair has no connection")?;
        self.request_unmanaged(qp, target, offer, cm::MAX_CONNECT_DATA)
    }

    fn request_unmanaged(
        &mut self,
        qp: &Unmanaged,
        target: &Target,
        offer: &Offer<'_>,
        most_data: usize,
    ) -> Result<Connection, Error> {
        require_extras::<S>("qp")?;
        let side = self.side(qp, usize::MAX, target, offer, most_data)?;
        let index = self.request((None, qp.service), target, offer, side)?;
        Ok(Connection(self.cm.connections.handle(index)))
    }

    /// As [`Self::accept`], for a queue pair that the host manages, and has taken to RTS.
    pub fn accept_unmanaged(
        &mut self,
        connection: Connection,
        qp: &Unmanaged,
        offer: &Offer<'_>,
    ) -> Result<(), Error> {
        require_extras::<S>("qp")?;
        let (index, request) = self.cm.request(connection)?;
        let suits = qp.service == request.service && qp.service != Service::Ud;
        require(suits, "service", "the peer asked for another type of queue pair")?;
        let side = self.side(qp, usize::MAX, &request.target, offer, cm::MAX_ACCEPT_DATA)?;
        self.cm.accept(self.shared.now, index, None, side);
        self.apply_effects();
        Ok(())
    }

    /// Sends the RTU of an unmanaged connection, after [`cm::ConnectionEvent::Responded`]. Without this
    /// call the connection is rejected after a minute.
    ///
    /// On the passive side it says that a packet has reached the queue pair, which counts as the RTU.
    #[doc(alias = "rdma_establish", alias = "rdma_notify", alias = "RTU")]
    pub fn establish(&mut self, connection: Connection) -> Result<(), Error> {
        let (index, cm_id) = self.cm.resolve(connection)?;
        if !matches!(cm_id.state, State::Responded | State::Accepted) {
            return Err(Error::ConnectionState(cm_id.state));
        }
        self.cm.establish(self.shared.now, index);
        Ok(())
    }

    /// As [`Self::listen`], for lookups. Their ports are apart from those of connections. Each request
    /// is answered with [`Self::answer_lookup`] or [`Self::reject`], and then released.
    #[doc(alias = "RDMA_PS_UDP")]
    pub fn listen_for_lookups(&mut self, port: u16, backlog: u32) -> Result<Listener, Error> {
        require_extras::<S>("port")?;
        self.listen_in((port, true), backlog)
    }

    /// Asks which UD queue pair serves a port. It ends with [`cm::ConnectionEvent::Closed`], which after
    /// success has [`cm::End::Answered`]. Of the offer, only the private data, the addresses and the
    /// traffic class count.
    #[doc(alias = "SIDR", alias = "RDMA_PS_UDP")]
    pub fn look_up(&mut self, target: &Target, offer: &Offer<'_>) -> Result<Connection, Error> {
        let none =
            Unmanaged { service: Service::Ud, ..Unmanaged::new(Qpn::default(), Psn::default()) };
        self.request_unmanaged(&none, target, offer, cm::MAX_LOOKUP_DATA)
    }

    /// Answers a lookup with a UD queue pair's number and Q_Key, which closes it.
    pub fn answer_lookup(
        &mut self,
        connection: Connection,
        qpn: Qpn,
        qkey: u32,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let (index, request) = self.cm.request(connection)?;
        require(request.service == Service::Ud, "connection", "it is no lookup")?;
        require(private_data.len() <= cm::MAX_ANSWER_DATA, "private_data", "too long")?;
        let data = cm::copy_private_data(private_data);
        self.cm.answer(self.shared.now, index, Side { qpn, qkey, data, ..Side::default() });
        Ok(())
    }
}
