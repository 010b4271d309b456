//! Traffic between two Linux 6.12 kernels, recorded for this project in tests/captures.

use nfsrdma_core::Qpn;
use nfsrdma_core::rpc::header::{Body, Header};
use nfsrdma_core::wire::{Envelope, Ident, Kind, MAX_PACKET, Packet, cm, icrc};
use pcap_file::pcap::PcapReader;
use std::collections::BTreeSet;

const ETHERNET_HEADER: usize = 14;
const CAPTURES: [(&str, usize); 3] = [
    ("nfs-v3-to-v4.2.pcap", 1142),
    ("cm-rping-atomics.pcap", 516),
    ("three-percent-loss.pcap", 1353),
];

fn ip_packets(name: &str) -> Vec<Vec<u8>> {
    let path = format!("{}/../../tests/captures/{name}", env!("CARGO_MANIFEST_DIR"));
    let mut reader = PcapReader::new(std::fs::File::open(path).unwrap()).unwrap();
    std::iter::from_fn(|| {
        reader.next_packet().map(|frame| frame.unwrap().data()[ETHERNET_HEADER..].to_vec())
    })
    .collect()
}

#[test]
fn every_packet_decodes_passes_its_icrc_and_encodes_to_the_same_bytes() {
    let mut checker = icrc::Checker::new(&icrc::portable);
    for (name, count) in CAPTURES {
        let packets = ip_packets(name);
        assert_eq!(packets.len(), count);
        for original in &packets {
            let (envelope, datagram) = Envelope::parse(original).unwrap();
            let packet = Packet::parse(datagram).unwrap();
            assert!(checker.check(&envelope, datagram));

            let mut encoded = [0xAA; 48 + MAX_PACKET];
            let (headers, body) = encoded.split_at_mut(envelope.headers_len());
            let len = packet.encode(body).unwrap();
            icrc::seal(&icrc::portable, &envelope, &mut body[..len]).unwrap();
            envelope.write(len, headers).unwrap();
            assert_eq!(&encoded[..envelope.headers_len() + len], original);

            let mut from_a_socket = envelope;
            from_a_socket.ident = Ident::Hidden { guess: 0 };
            assert!(checker.check(&from_a_socket, datagram));
        }
    }
}

#[test]
fn every_connection_message_encodes_to_the_same_bytes() {
    let mut seen = BTreeSet::new();
    for original in CAPTURES.iter().flat_map(|(name, _)| ip_packets(name)) {
        let packet = Packet::parse(Envelope::parse(&original).unwrap().1).unwrap();
        if packet.header.destination == Qpn::MANAGEMENT {
            let message = cm::Message::parse(packet.payload).unwrap();
            assert_eq!(message.encode(), packet.payload);
            seen.insert(message.name());
        }
    }
    assert_eq!(Vec::from_iter(seen), ["DREP", "DREQ", "REJ", "REP", "REQ", "RTU"]);
}

#[test]
fn every_rpc_header_encodes_to_the_same_bytes() {
    let (mut reads, mut writes, mut replies) = (0, 0, 0);
    for original in ip_packets(CAPTURES[0].0) {
        let Packet { header, payload } =
            Packet::parse(Envelope::parse(&original).unwrap().1).unwrap();
        if header.destination == Qpn::MANAGEMENT
            || header.opcode.kind() != Kind::Send
            || !header.opcode.position().starts()
        {
            continue;
        }
        let Header { prefix, body: Body::Message(carriage, chunks), len, .. } =
            Header::parse(payload).unwrap()
        else {
            panic!("Linux sent an error")
        };
        let (mut encoded, reply) = ([0; 1024], chunks.reply().map(|chunk| chunk.segments()));
        let written = prefix.encode(
            carriage,
            chunks.reads(),
            chunks.writes().map(|c| c.segments()),
            reply,
            &mut encoded,
        );
        assert_eq!(encoded[..written.unwrap()], payload[..len]);
        reads += chunks.reads().count();
        writes += chunks.writes().count();
        replies += chunks.reply().iter().count();
    }
    assert!(reads > 0 && writes > 0 && replies > 0);
}
