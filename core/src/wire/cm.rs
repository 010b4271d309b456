//! The connection manager's messages. Each is one 256-byte management datagram (MAD), sent from
//! queue pair 1 to queue pair 1. Linux's ib_cm fills them in `cm_format_req`, `cm_format_rep`,
//! `cm_format_rej` and their siblings.

use super::{Extra, Header, Kind, Opcode, Position, Service};
use crate::bytes::{Writer, put, take};
use crate::{Psn, Qpn, Timeout};
use bitfield_struct::bitfield;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The length of every message.
pub const MAD_LEN: usize = 256;
/// The length of the UDP payload that carries one: BTH, DETH, MAD and ICRC.
pub const PACKET_LEN: usize = 12 + 8 + MAD_LEN + 4;
/// The Q_Key of management traffic.
pub const QKEY: u32 = 0x8001_0000;

/// Base version 1, the CM class, class version 2 and the method Send.
const CM_SEND: [u8; 4] = [1, 7, 2, 3];
/// The service ID of port 0 in rdma_cm's TCP port space. The port is added to it.
pub(crate) const TCP_PORT_SPACE: u64 = 0x0106_0000;
/// Likewise for its UDP port space.
pub(crate) const UDP_PORT_SPACE: u64 = 0x0111_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct MadHeader {
    kind: [u8; 4],
    status: U16,
    /// Reserved in this class. A device of ours that is not on UDP port 4791 puts its port here.
    pub reply_port: U16,
    pub transaction: U64,
    attribute: U16,
    reserved: U16,
    modifier: U32,
}

/// A 24-bit number and the byte that follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Field24 {
    number: [u8; 3],
    pub byte: u8,
}

impl Field24 {
    pub fn new(number: u32, byte: u8) -> Self {
        let [_, number @ ..] = number.to_be_bytes();
        Self { number, byte }
    }

    fn number(self) -> u32 {
        let [a, b, c] = self.number;
        u32::from_be_bytes([0, a, b, c])
    }

    pub fn qpn(self) -> Qpn {
        Qpn::new(self.number())
    }

    pub fn psn(self) -> Psn {
        Psn::new(self.number())
    }
}

/// A byte with a timeout in its top five bits.
#[bitfield(u8, order = Msb)]
pub(crate) struct TimeoutByte {
    #[bits(5)]
    code: u8,
    #[bits(3)]
    pub rest: u8,
}

impl TimeoutByte {
    pub fn pack(timeout: Timeout, rest: u8) -> u8 {
        timeout.code() << 3 | rest & 7
    }

    pub fn timeout(self) -> Timeout {
        Timeout::from_bits(self.code())
    }
}

/// The communication IDs that open every message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Ids {
    /// In a SIDR_REQ and its SIDR_REP, this is the request's ID.
    pub sender: U32,
    /// In a REQ, which has no recipient yet, this is the vendor ID. In a SIDR_REQ it starts with the
    /// P_Key, and in a SIDR_REP with the status.
    pub recipient: U32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Path {
    pub lids: [U16; 2],
    pub sender_gid: [u8; 16],
    pub recipient_gid: [u8; 16],
    /// The flow label in bits 31-12, and the packet rate in bits 5-0.
    pub flow_and_rate: U32,
    pub traffic_class: u8,
    pub hop_limit: u8,
    pub service_level: u8,
    /// [`TimeoutByte`]: the ACK timeout.
    pub ack_timeout: u8,
}

/// What rdma_cm puts at the start of a REQ's private data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct IpHeader {
    version: u8,
    family: u8,
    pub source_port: U16,
    source: [u8; 16],
    destination: [u8; 16],
}

impl IpHeader {
    pub fn new(source: IpAddr, source_port: u16, destination: IpAddr) -> Self {
        // Unlike a GID, an IPv4 address here has twelve zero bytes before it.
        let octets = |address| match address {
            IpAddr::V4(v4) => Ipv4Addr::to_ipv6_compatible(&v4).octets(),
            IpAddr::V6(v6) => Ipv6Addr::octets(&v6),
        };
        Self {
            version: 0,
            family: if source.is_ipv4() { 0x40 } else { 0x60 },
            source_port: source_port.into(),
            source: octets(source),
            destination: octets(destination),
        }
    }

    pub fn is_valid(&self) -> bool {
        self.version == 0 && matches!(self.family >> 4, 4 | 6)
    }

    /// The source and the destination.
    pub fn addresses(&self) -> (IpAddr, IpAddr) {
        let address = |octets @ [.., a, b, c, d]: [u8; 16]| match self.family >> 4 {
            4 => IpAddr::from([a, b, c, d]),
            _ => IpAddr::from(octets),
        };
        (address(self.source), address(self.destination))
    }
}

/// REQ: asks for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Req {
    pub service_id: U64,
    pub guid: U64,
    reserved: U32,
    qkey: U32,
    pub qpn_and_responder_resources: Field24,
    pub initiator_depth: Field24,
    /// [`TimeoutByte`]: the recipient's response time; the transport in bits 2-1, flow control in bit 0.
    pub remote_timeout: Field24,
    /// The starting PSN, and [`TimeoutByte`]: the sender's response time and the retry count.
    pub psn_and_local_timeout: Field24,
    pub pkey: U16,
    /// The MTU code in bits 7-4, the RNR retry count in bits 2-0.
    pub mtu_and_rnr_retry: u8,
    /// The most CM retries in bits 7-4, and whether there is an SRQ in bit 3.
    pub cm_retries: u8,
    pub primary: Path,
    pub alternate: Path,
    pub ip: IpHeader,
    pub private_data: [u8; 56],
}

/// REP: accepts a REQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Rep {
    qkey: U32,
    pub qpn: Field24,
    reserved: Field24,
    pub psn: Field24,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    /// [`TimeoutByte`]: the ACK delay; failover in bits 2-1, flow control in bit 0.
    pub ack_delay: u8,
    /// The RNR retry count in bits 7-5, and whether there is an SRQ in bit 4.
    pub rnr_retry: u8,
    pub guid: U64,
    pub private_data: [u8; 196],
}

/// REJ: refuses a REQ or a REP, or gives up on a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Rej {
    /// Bits 7-6: 0 for a REQ, 1 for a REP, 2 for neither.
    pub about: u8,
    /// Bits 7-1: the length of `info`.
    pub info_length: u8,
    pub reason: U16,
    /// The additional reject information (ARI).
    pub info: [u8; 72],
    pub private_data: [u8; 148],
}

/// MRA (message receipt acknowledgement): the message has arrived, and its answer will take longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Mra {
    pub about: u8,
    /// [`TimeoutByte`]: how much longer.
    pub service_timeout: u8,
    private_data: [u8; 222],
}

/// DREQ: asks to disconnect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Dreq {
    pub recipient_qpn: Field24,
    private_data: [u8; 220],
}

/// SIDR_REQ (service ID resolution): asks for the UD queue pair that serves a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct SidrReq {
    pub service_id: U64,
    pub ip: IpHeader,
    pub private_data: [u8; 180],
}

impl SidrReq {
    pub fn port(&self) -> Option<u16> {
        u16::try_from(self.service_id.get().checked_sub(UDP_PORT_SPACE)?).ok()
    }
}

/// SIDR_REP: answers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct SidrRep {
    pub qpn: Field24,
    pub service_id: U64,
    pub qkey: U32,
    info: [u8; 72],
    pub private_data: [u8; 136],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body {
    Req(Req),
    Mra(Mra),
    Rej(Rej),
    Rep(Rep),
    /// RTU (ready to use): confirms a REP. It has only private data.
    Rtu([u8; 224]),
    Dreq(Dreq),
    /// DREP: confirms a DREQ. It has only private data.
    Drep([u8; 224]),
    SidrReq(SidrReq),
    SidrRep(SidrRep),
}

/// One message of the connection manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "MAD")]
pub struct Message {
    pub(crate) header: MadHeader,
    pub(crate) ids: Ids,
    pub(crate) body: Body,
}

impl Message {
    pub(crate) fn new(transaction: u64, sender: u32, recipient: u32, body: Body) -> Self {
        let mut message = Self {
            header: MadHeader { kind: CM_SEND, ..MadHeader::new_zeroed() },
            ids: Ids { sender: sender.into(), recipient: recipient.into() },
            body,
        };
        message.header.transaction = transaction.into();
        message.header.attribute = message.parts().0.into();
        message
    }

    /// Parses a MAD. Returns `None` for another class, version, method or attribute.
    pub fn parse(mut mad: &[u8]) -> Option<Self> {
        let bytes = &mut mad;
        let header = take::<MadHeader>(bytes).filter(|header| header.kind == CM_SEND)?;
        let ids = take(bytes)?;
        let body = match header.attribute.get() {
            0x10 => Body::Req(take(bytes)?),
            0x11 => Body::Mra(take(bytes)?),
            0x12 => Body::Rej(take(bytes)?),
            0x13 => Body::Rep(take(bytes)?),
            0x14 => Body::Rtu(take(bytes)?),
            0x15 => Body::Dreq(take(bytes)?),
            0x16 => Body::Drep(take(bytes)?),
            0x17 => Body::SidrReq(take(bytes)?),
            0x18 => Body::SidrRep(take(bytes)?),
            _ => return None,
        };
        bytes.is_empty().then_some(Self { header, ids, body })
    }

    /// The MAD.
    pub fn encode(&self) -> [u8; MAD_LEN] {
        let mut mad = [0; MAD_LEN];
        let mut out = Writer::new(&mut mad);
        out.push(&self.header);
        out.push(&self.ids);
        out.push(self.parts().2);
        mad
    }

    /// The message's usual abbreviation: REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ or SIDR_REP.
    pub fn name(&self) -> &'static str {
        self.parts().1
    }

    /// The sender's communication ID.
    pub fn sender(&self) -> u32 {
        self.ids.sender.get()
    }

    /// For a REQ: the address in its IP header and the port that it asks for.
    pub fn wanted_listener(&self) -> Option<(IpAddr, u16)> {
        let Body::Req(request) = &self.body else { return None };
        Some((request.ip.addresses().1, request.port()?))
    }

    /// Likewise for a SIDR_REQ, whose port is of the UDP port space.
    pub fn wanted_service(&self) -> Option<(IpAddr, u16)> {
        let Body::SidrReq(request) = &self.body else { return None };
        Some((request.ip.addresses().1, request.port()?))
    }

    fn parts(&self) -> (u16, &'static str, &[u8]) {
        match &self.body {
            Body::Req(body) => (0x10, "REQ", body.as_bytes()),
            Body::Mra(body) => (0x11, "MRA", body.as_bytes()),
            Body::Rej(body) => (0x12, "REJ", body.as_bytes()),
            Body::Rep(body) => (0x13, "REP", body.as_bytes()),
            Body::Rtu(body) => (0x14, "RTU", body),
            Body::Dreq(body) => (0x15, "DREQ", body.as_bytes()),
            Body::Drep(body) => (0x16, "DREP", body),
            Body::SidrReq(body) => (0x17, "SIDR_REQ", body.as_bytes()),
            Body::SidrRep(body) => (0x18, "SIDR_REP", body.as_bytes()),
        }
    }
}

/// The BTH and DETH of a packet that carries a message.
pub(crate) fn packet_header(psn: Psn) -> Option<Header> {
    let opcode = Opcode::new(Service::Ud, Kind::Send, Position::Only, Extra::None)?;
    let mut header = Header::new(opcode, Qpn::MANAGEMENT, psn);
    header.qkey = QKEY;
    header.source = Qpn::MANAGEMENT;
    Some(header)
}

/// `data`, cut or zero-filled to a private data field's size.
pub(crate) fn private_data<const N: usize>(data: &[u8]) -> [u8; N] {
    let mut field = [0; N];
    put(&mut field, 0, data.get(..N).unwrap_or(data));
    field
}

const _: () = {
    let body = MAD_LEN - size_of::<MadHeader>() - size_of::<Ids>();
    assert!(size_of::<Req>() == body && size_of::<Rep>() == body);
    assert!(size_of::<Rej>() == body && size_of::<Mra>() == body);
    assert!(size_of::<Dreq>() == body);
    assert!(size_of::<SidrReq>() == body && size_of::<SidrRep>() == body);
};
