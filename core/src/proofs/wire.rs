//! The packet and CM codecs.

use super::{any_prefix, any_psn, any_remote, assume_some};
use crate::wire::cm::{MAD_LEN, Message};
use crate::wire::{Extra, Header, Kind, Nak, Opcode, Packet, Position, Service, Syndrome};
use crate::{Key, Qpn, RnrTimer};

/// The BTH and the ICRC.
const SHORTEST: usize = 16;
/// An atomic's extension header.
const LONGEST_EXTENSION: usize = 28;

#[kani::proof]
#[kani::unwind(8)]
fn packet_parse() {
    let bytes: [u8; 64] = kani::any();
    let datagram = any_prefix(&bytes);
    let Packet { header, payload } = assume_some(Packet::parse(datagram).ok());
    assert!(header.opcode.byte() == bytes[0]);
    assert!(header.psn.value() == u32::from_be_bytes([0, bytes[9], bytes[10], bytes[11]]));
    assert!(header.destination.value() == u32::from_be_bytes([0, bytes[5], bytes[6], bytes[7]]));

    let (start, pad) = (payload.as_ptr().addr() - bytes.as_ptr().addr(), bytes[1] >> 4 & 3);
    assert!((12..=12 + LONGEST_EXTENSION).contains(&start) && datagram.len().is_multiple_of(4));
    assert!(start + payload.len() + usize::from(pad) + 4 == datagram.len());
    kani::cover!(payload.len() == 1 && start > 12);
}

fn any_syndrome() -> Syndrome {
    match kani::any::<u8>() {
        0 => Syndrome::Nak(Nak::Sequence),
        1 => Syndrome::Nak(Nak::InvalidRequest),
        2 => Syndrome::Nak(Nak::RemoteAccess),
        3 => Syndrome::Nak(Nak::RemoteOperation),
        4 => Syndrome::Rnr(RnrTimer::from_bits(kani::any())),
        _ => Syndrome::Ack(kani::any::<u8>() & 31),
    }
}

/// A header with any value in each field that the opcode carries.
#[inline(always)]
fn any_header(opcode: Opcode) -> Header {
    let mut header = Header {
        solicited: kani::any(),
        migrated: kani::any(),
        pkey: kani::any(),
        fecn: kani::any(),
        becn: kani::any(),
        ack_request: kani::any(),
        ..Header::new(opcode, Qpn::new(kani::any()), any_psn())
    };
    if opcode.service() == Service::Ud {
        (header.qkey, header.source) = (kani::any(), Qpn::new(kani::any()));
    }
    if opcode.is_response() && opcode.position() != Position::Middle {
        (header.syndrome, header.msn) = (any_syndrome(), kani::any::<u32>() >> 8);
    }
    match opcode.kind() {
        Kind::Write | Kind::ReadRequest if opcode.position().starts() => {
            (header.remote, header.length) = (any_remote(), kani::any());
        }
        Kind::CompareSwap | Kind::FetchAdd => {
            header.remote = any_remote();
            (header.operand, header.compare) = (kani::any(), kani::any());
        }
        Kind::AtomicAck => header.operand = kani::any(),
        _ => {}
    }
    match opcode.extra() {
        Extra::None => {}
        Extra::Immediate => header.immediate = kani::any::<u32>().to_be_bytes(),
        Extra::Invalidate => header.invalidate = Key(kani::any()),
    }
    header
}

#[inline(never)]
fn round_trip<const OPCODE: u8>() -> Header {
    let opcode = Opcode::from_byte(OPCODE).unwrap();
    let (header, data) = (any_header(opcode), kani::any::<[u8; 1]>());
    let carries_data = matches!(opcode.kind(), Kind::Send | Kind::Write | Kind::ReadResponse);
    let payload = if carries_data { &data[..] } else { &[] };
    let mut buffer: [u8; SHORTEST + LONGEST_EXTENSION] = kani::any();
    let len = Packet { header, payload }.encode(&mut buffer).unwrap();
    let parsed = Packet::parse(&buffer[..len]).ok().unwrap();
    assert!(parsed.header == header && parsed.payload.len() == payload.len());
    if carries_data {
        let sent = &buffer[len - 8..][..1];
        assert!(parsed.payload.as_ptr() == sent.as_ptr() && sent[0] == data[0]);
    }
    header
}

/// The three longest layouts of RC. A symbolic opcode is too slow to prove.
#[kani::proof]
#[kani::unwind(6)]
fn packet_round_trip() {
    round_trip::<0x0B>(); // WRITE with immediate
    round_trip::<0x13>(); // Compare and swap
    let ack = round_trip::<0x12>(); // Atomic ACK
    kani::cover!(ack.syndrome == Syndrome::Nak(Nak::RemoteAccess));
}

#[kani::proof]
#[kani::unwind(262)]
fn cm_parse() {
    let bytes: [u8; MAD_LEN + 4] = kani::any();
    let mad = any_prefix(&bytes);
    let known = matches!(u16::from_be_bytes([bytes[16], bytes[17]]), 0x10..=0x18);
    let valid = mad.len() == MAD_LEN && matches!(bytes, [1, 7, 2, 3, ..]) && known;
    assert!(Message::parse(mad).is_some() == valid);
    kani::cover!(valid);
}

#[kani::proof]
#[kani::unwind(262)]
fn cm_round_trip() {
    let mad: [u8; MAD_LEN] = kani::any();
    let again = assume_some(Message::parse(&mad)).encode();
    let at = kani::any_where(|at: &usize| *at < MAD_LEN);
    assert!(again[at] == mad[at]);
    kani::cover!(again[at] != 0 && at == MAD_LEN - 1);
}
