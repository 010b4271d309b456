//! The DSCP and link-local addresses.

use super::*;
use crate::backend::Local;
use nfsrdma_core::rpc::Role;
use nfsrdma_core::wire::{Envelope, UDP_PORT};
use nfsrdma_verbs_double::LINK_LOCAL;
use std::collections::BTreeSet;
use std::path::Path;

/// The DSCPs of the packets from `source` in a capture, apart from the connection manager's.
fn dscps(capture: &Path, source: IpAddr) -> BTreeSet<u8> {
    let file = std::fs::File::open(capture).unwrap();
    let mut reader = pcap_file::pcap::PcapReader::new(file).unwrap();
    let mut found = BTreeSet::new();
    while let Some(packet) = reader.next_packet() {
        let packet = packet.unwrap();
        let (envelope, roce) = Envelope::parse(packet.data()).unwrap();
        let is_for_queue_pair_1 = roce[5..8] == [0, 0, 1];
        if envelope.source == source && !is_for_queue_pair_1 {
            found.insert(envelope.traffic_class >> 2);
        }
    }
    found
}

#[test]
fn a_server_follows_its_clients_dscp_unless_it_has_its_own() {
    for role in [CardIs::Neither, CardIs::Client, CardIs::Server] {
        for (own, expected) in [(None, 26), (Some(46), 46), (Some(0), 0)] {
            let card = Card::plug_in(Model::connectx_3_pro());
            let capture = tempfile::NamedTempFile::new().unwrap();
            let mut pair = Pair::with(&card, role, |calling, serving| {
                calling.dscp = Dscp::new(26);
                serving.dscp = own.and_then(Dscp::new);
                let soft = if role == CardIs::Client { serving } else { calling };
                soft.pcap = Some(capture.path().into());
            });
            let ids = pair.connect();
            pair.echo(ids, &[8, 70_000]);
            let ends = [pair.client.endpoint.udp_address().ip(), pair.address.ip()];
            pair.client.endpoint.close(ids.0);
            pair.until(|pair| pair.server.ended.pop());
            drop(pair);
            let seen = ends.map(|source| dscps(capture.path(), source));
            assert_eq!(seen, [[26].into(), [expected].into()], "{role:?}");
        }
    }
}

#[test]
fn a_dscp_is_refused_on_infiniband() {
    let card = Card::plug_in(Model::connectx());
    let address = (card.address(), NFS_PORT).into();
    let options = Options { dscp: Dscp::new(26), ..options(&card, card.address()) };
    says(Endpoint::listen(address, &options).unwrap_err(), "packets have no DSCP");
    says(Client::connect(address, &options).unwrap_err(), "packets have no DSCP");
}

#[test]
fn a_card_takes_a_link_local_address_in_its_zone_and_reports_its_peers_with_it() {
    let card = Card::plug_in(Model::connectx_3_pro());
    let options = options(&card, card.address());
    let at = |text: &str| format!("[{text}]:20049").parse::<SocketAddr>().unwrap();
    says(Endpoint::listen(at("fe80::7"), &options).unwrap_err(), "needs a zone");
    says(Endpoint::listen(at("fe80::7%8"), &options).unwrap_err(), "is not an address of mlx4_0");
    for (listen, zone, is_allowed) in [("fe80::7%7", 7, true), ("::", 7, true), ("::", 8, false)] {
        let mut serving = options.clone();
        serving.allow_scoped = vec![ScopedNet { network: "fe80::/64".parse().unwrap(), zone }];
        // `Endpoint::client` would ask the real kernel for a route.
        let local = Local { address: LINK_LOCAL.into(), udp_port: UDP_PORT, listen_port: None };
        let mut pair = Pair {
            client: Side::new(Endpoint::open(Role::Client, local, &options, 1).unwrap().remove(0)),
            server: Side::new(Endpoint::listen(at(listen), &serving).unwrap()),
            address: at("fe80::7%7"),
            serving,
        };
        says(pair.client.endpoint.connect(at("fe80::7")).unwrap_err(), "needs a zone");
        if is_allowed {
            let ids = pair.connect();
            pair.echo(ids, &[5000]);
            says(pair.server.endpoint.peer(ids.1).unwrap(), "[fe80::7%7]:");
        } else {
            pair.client.endpoint.connect(pair.address).unwrap();
            says(pair.until(|pair| pair.client.ended.pop()).1, "address is not allowed");
        }
    }
}
