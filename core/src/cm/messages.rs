//! Converting between a CM ID's values and the fields of its messages.

use super::id::{Outgoing, SERVICE_TIMEOUT, bounded, copy_private_data};
use super::{CmId, RejectReason, Side, Target};
use crate::bytes::put;
use crate::wire::cm::*;
use crate::wire::{Route, Service, gid};
use crate::{Mtu, Timeout};
use zerocopy::FromZeros;

/// The position of the flow label in [`Path::flow_and_rate`].
const FLOW_LABEL_SHIFT: u32 = 12;

/// A timeout that the peer has chosen, within our bounds.
fn peer_timeout(byte: u8) -> Timeout {
    bounded(TimeoutByte::from_bits(byte).timeout())
}

impl Req {
    /// The listening port that it is for.
    pub(crate) fn port(&self) -> Option<u16> {
        u16::try_from(self.service_id.get().checked_sub(TCP_PORT_SPACE)?).ok()
    }

    /// `route`, with the traffic class, flow label and hop limit that the REQ asks for
    /// (`cm_format_paths_from_req`).
    pub(super) fn reply_route(&self, mut route: Route) -> Route {
        let path = &self.primary;
        route.traffic_class = path.traffic_class;
        route.flow_label = path.flow_and_rate.get() >> FLOW_LABEL_SHIFT;
        // To InfiniBand, 0 and 1 mean the same subnet, which may span IP routers. Linux answers such
        // a REQ across them, as `cm_req_handler` replaces the hop limit with its own.
        if path.hop_limit > 1 {
            route.hop_limit = path.hop_limit;
        }
        route
    }

    /// The parameters of a REQ that arrived along `route`, or the reason to reject it. As in
    /// `cm_req_handler`, the passive side takes its CM timeout and its retry counts from the REQ.
    pub(super) fn terms(&self, route: Route, link: Mtu) -> Result<(Target, Service), RejectReason> {
        let path = &self.primary;
        if path.sender_gid != gid(route.remote) || path.recipient_gid != gid(route.local) {
            return Err(RejectReason::INVALID_GID);
        }
        if !self.ip.is_valid() {
            return Err(RejectReason::CONSUMER);
        }
        let service = match TimeoutByte::from_bits(self.remote_timeout.byte).rest() >> 1 {
            0 => Service::Rc,
            1 => Service::Uc,
            _ => return Err(RejectReason::INVALID_TRANSPORT),
        };
        let mtu = Mtu::from_code(self.mtu_and_rnr_retry >> 4).filter(|mtu| *mtu <= link);
        let target = Target {
            route,
            port: self.port().ok_or(RejectReason::NO_LISTENER)?,
            source_port: self.ip.source_port.get(),
            mtu: mtu.ok_or(RejectReason::INVALID_MTU)?,
            ack_timeout: peer_timeout(path.ack_timeout),
            retry_count: TimeoutByte::from_bits(self.psn_and_local_timeout.byte).rest(),
            cm_timeout: peer_timeout(self.psn_and_local_timeout.byte),
            cm_retries: self.cm_retries >> 4,
        };
        Ok((target, service))
    }

    pub(super) fn side(&self, id: u32) -> Side {
        Side {
            id,
            qkey: 0,
            guid: self.guid.get(),
            qpn: self.qpn_and_responder_resources.qpn(),
            psn: self.psn_and_local_timeout.psn(),
            responder_resources: self.qpn_and_responder_resources.byte,
            initiator_depth: self.initiator_depth.byte,
            rnr_retry: self.mtu_and_rnr_retry & 7,
            data: copy_private_data(&self.private_data),
            has_srq: self.cm_retries & 8 != 0,
        }
    }
}

impl Rep {
    pub(super) fn side(&self, id: u32) -> Side {
        Side {
            id,
            qkey: 0,
            guid: self.guid.get(),
            qpn: self.qpn.qpn(),
            psn: self.psn.psn(),
            responder_resources: self.responder_resources,
            initiator_depth: self.initiator_depth,
            rnr_retry: self.rnr_retry >> 5,
            data: copy_private_data(&self.private_data),
            has_srq: self.rnr_retry & 0x10 != 0,
        }
    }
}

/// Which message a REJ or an MRA is about (`cm_format_rej`).
#[derive(Clone, Copy, Hash)]
pub(super) enum Rejected {
    Req = 0x00,
    Rep = 0x40,
    Other = 0x80,
}

pub(super) fn rej(rejected: Rejected, reason: RejectReason, guid: u64, data: &[u8]) -> Body {
    let mut reject = Rej {
        about: rejected as u8,
        reason: reason.0.into(),
        private_data: private_data(data),
        ..Rej::new_zeroed()
    };
    if reason == RejectReason::TIMEOUT {
        // We may not know the peer's ID yet, so it finds the connection by our ID and GUID
        // (`cm_acquire_rejected_id`).
        reject.info_length = 8 << 1;
        put(&mut reject.info, 0, &guid.to_be_bytes());
    }
    Body::Rej(reject)
}

impl CmId {
    pub(super) fn message(&self, outgoing: Outgoing) -> Message {
        let body = match outgoing {
            Outgoing::Req => Body::Req(self.req()),
            Outgoing::Rep => Body::Rep(self.rep()),
            Outgoing::Mra => {
                let mut mra = Mra::new_zeroed();
                mra.about =
                    if self.listener.is_some() { Rejected::Req } else { Rejected::Rep } as u8;
                mra.service_timeout = TimeoutByte::pack(SERVICE_TIMEOUT, 0);
                Body::Mra(mra)
            }
            Outgoing::Rej(reason) => {
                let about = match self.listener {
                    _ if reason == RejectReason::TIMEOUT => Rejected::Other,
                    Some(_) => Rejected::Req,
                    None => Rejected::Rep,
                };
                rej(about, reason, self.own.guid, &self.own.data)
            }
            Outgoing::Rtu => Body::Rtu([0; 224]),
            Outgoing::Dreq => {
                let mut request = Dreq::new_zeroed();
                request.recipient_qpn = Field24::new(self.peer.qpn.value(), 0);
                Body::Dreq(request)
            }
            Outgoing::Drep => Body::Drep([0; 224]),
        };
        Message::new(self.transaction, self.own.id, self.peer.id, body)
    }

    fn req(&self) -> Req {
        let (own, target) = (&self.own, &self.target);
        let Route { local, remote, traffic_class, flow_label, .. } = target.route;
        let transport = u8::from(self.service == Service::Uc) << 1;
        let mut request = Req::new_zeroed();
        request.service_id = (TCP_PORT_SPACE | u64::from(target.port)).into();
        request.guid = own.guid.into();
        request.qpn_and_responder_resources =
            Field24::new(own.qpn.value(), own.responder_resources);
        request.initiator_depth = Field24::new(0, own.initiator_depth);
        request.remote_timeout = Field24::new(0, TimeoutByte::pack(target.cm_timeout, transport));
        request.psn_and_local_timeout =
            Field24::new(own.psn.value(), TimeoutByte::pack(target.cm_timeout, target.retry_count));
        request.pkey = 0xFFFF.into();
        request.mtu_and_rnr_retry = (target.mtu as u8) << 4 | own.rnr_retry;
        request.cm_retries = target.cm_retries << 4 | u8::from(own.has_srq) << 3;
        request.primary = Path {
            lids: [0xFFFF.into(); 2],
            sender_gid: gid(local),
            recipient_gid: gid(remote),
            flow_and_rate: (flow_label << FLOW_LABEL_SHIFT).into(),
            traffic_class,
            hop_limit: target.route.envelope(0).hop_limit,
            ack_timeout: TimeoutByte::pack(target.ack_timeout, 0),
            ..Path::new_zeroed()
        };
        request.ip = self.ip;
        request.ip.source_port = target.source_port.into();
        request.private_data = private_data(&own.data);
        request
    }

    fn rep(&self) -> Rep {
        let own = &self.own;
        let mut reply = Rep::new_zeroed();
        reply.qpn = Field24::new(own.qpn.value(), 0);
        reply.psn = Field24::new(own.psn.value(), 0);
        reply.responder_resources = own.responder_resources;
        reply.initiator_depth = own.initiator_depth;
        reply.rnr_retry = own.rnr_retry << 5 | u8::from(own.has_srq) << 4;
        reply.guid = own.guid.into();
        reply.private_data = private_data(&own.data);
        reply
    }
}
