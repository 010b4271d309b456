//! Inputs made from a seed.

use crate::input::Input;
use crate::nfs::Operation;
use nfsrdma_core::rpc::PrivateData;
use nfsrdma_core::rpc::header::{Carriage, Prefix, ReadSegment, Segment};
use nfsrdma_core::wire::{Envelope, Ident, UDP_PORT, cm};
use std::net::IpAddr;

/// Random choices for a live target.
pub fn script(seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bytes = vec![0; random.usize(400..1000)];
    random.fill(&mut bytes);
    bytes
}

/// A parser's number and a message for it, damaged half the time.
pub fn message(seed: u64) -> Vec<u8> {
    let script = script(seed);
    let input = &mut Input(&script);
    let (parser, operation, len) = (input.below(10), Operation::draw(input), input.below(64));
    let (call, reply) = (operation.call(1, len).bytes, operation.reply(1, len).bytes);
    let procedure = [call[19], call[23]];
    let mut message = match parser {
        0 => ip_packet(input, len),
        1 | 2 => [&[input.byte() % 0x2C, 0], input.bytes(14 + (len & !3))].concat(),
        3 => mad(input),
        4 => transport_header(input),
        5 => [input.bytes(len), &PrivateData::default().encode()].concat(),
        6 => call,
        7 => reply,
        8 => [&procedure, &call[40..]].concat(),
        _ => [&procedure[..], &[0], &reply[24..]].concat(),
    };
    if input.one_in(2) {
        input.damage(&mut message);
    }
    [vec![parser as u8], message].concat()
}

fn ip_packet(input: &mut Input<'_>, len: usize) -> Vec<u8> {
    let addresses = [IpAddr::from(input.array::<4>()), IpAddr::from(input.array::<16>())];
    let end = (input.pick(&addresses), UDP_PORT);
    let envelope = Envelope::new(end, end, Ident::Hidden { guess: 0 });
    let mut packet = vec![0; envelope.headers_len() + len];
    envelope.write(len, &mut packet).expect("room for the headers");
    packet
}

fn mad(input: &mut Input<'_>) -> Vec<u8> {
    let mut mad = input.array::<{ cm::MAD_LEN }>();
    mad[..4].copy_from_slice(&[1, 7, 2, 3]);
    mad[16..18].copy_from_slice(&[0, 0x10 + input.byte() % 7]);
    mad.to_vec()
}

fn transport_header(input: &mut Input<'_>) -> Vec<u8> {
    let chunk = vec![Segment::default(); input.below(3)];
    let (reads, writes) =
        (vec![ReadSegment::default(); input.below(3)], vec![chunk.clone(); input.below(3)]);
    let (reply, mut header) = (input.one_in(2).then_some(chunk), [0; 256]);
    let len = Prefix::new(1, 1).encode(Carriage::Inline, reads, writes, reply, &mut header);
    header[..len.expect("room for the header")].to_vec()
}
