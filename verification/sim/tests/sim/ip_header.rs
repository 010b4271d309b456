//! The traffic class, hop limit, flow label, zone and UDP source port of a queue pair's packets.

use crate::support::*;
use nfsrdma_core::wire::{Envelope, Kind, Route, Service};
use nfsrdma_core::{DeviceConfig, DropReason, Error, Operation};
use nfsrdma_sim::{End, Network, Sent};
use std::collections::BTreeSet;

/// Joins a new pair of ends on two nodes, with a route that `change` has altered at the first.
/// Returns the packet of an empty WRITE from there.
fn first_packet(
    net: &mut Network,
    (a, b): (End, End),
    service: Service,
    change: impl FnOnce(&mut Route),
) -> Result<Sent, Error> {
    let settings = settings(|s| s.service = service);
    let [a, b] = [a, b].map(|end| net.add_end(end.node, &settings));
    let [mut rtr, rts] = net.steps_to_rts(a, b, &settings);
    change(rtr.route.as_mut().unwrap());
    [rtr, rts].iter().try_for_each(|step| net.device(a).modify_qp(a.qp, step))?;
    net.aim(b, a, &settings);
    net.post(a, 1, Operation::Write(b.remote(0)), &[]);
    net.run();
    assert_eq!(net.completions(a)[0].status, nfsrdma_core::Status::Success);
    [a, b].into_iter().for_each(|end| net.remove_end(end));
    Ok(logged(net, Kind::Write).pop().unwrap())
}

fn nodes(configure: impl Fn(&mut DeviceConfig)) -> (Network, (End, End)) {
    let (net, a, b) = lone_pair_with(&Default::default(), configure);
    (net, (a, b))
}

#[test]
fn only_rc_is_made_ecn_capable_and_the_dscp_is_kept() {
    let cases = [
        (true, Service::Rc, 26 << 2, 26 << 2 | 2),
        (true, Service::Rc, 26 << 2 | 1, 26 << 2 | 1),
        (false, Service::Rc, 0xFF, 0xFE),
        (true, Service::Uc, 26 << 2, 26 << 2),
        (false, Service::Rc, 26 << 2, 26 << 2),
    ];
    for (ecn, service, given, expected) in cases {
        let (mut net, ends) = nodes(|config| config.ecn = ecn);
        let sent = first_packet(&mut net, ends, service, |route| route.traffic_class = given);
        assert_eq!(sent.unwrap().envelope.traffic_class, expected);
    }
}

#[test]
fn the_fields_reach_the_ip_header_and_are_read_from_it() {
    let (mut net, ends) = nodes(|_| {});
    let mark = |route: &mut Route| {
        route.traffic_class = 0xB8;
        route.hop_limit = 9;
        route.flow_label = 0xABCDE;
    };
    let header = |sent: Sent| {
        let mut packet = vec![0; sent.envelope.headers_len()];
        sent.envelope.write(sent.bytes.len(), &mut packet).unwrap();
        packet.extend(&sent.bytes);
        let (mut parsed, _) = Envelope::parse(&packet).unwrap();
        parsed.ident = sent.envelope.ident;
        assert_eq!(parsed, sent.envelope);
        packet
    };
    let v4 = header(first_packet(&mut net, ends, Service::Rc, mark).unwrap());
    assert_eq!((v4[1], v4[8]), (0xBA, 9));
    let default = first_packet(&mut net, ends, Service::Rc, |route| route.hop_limit = 0);
    assert_eq!(default.unwrap().envelope.hop_limit, 64);

    net[ends.0.node].address = "2001:db8::1".parse().unwrap();
    net[ends.1.node].address = "2001:db8::2".parse().unwrap();
    let v6 = header(first_packet(&mut net, ends, Service::Rc, mark).unwrap());
    assert_eq!((&v6[..4], v6[7]), (&[0x6B, 0xAA, 0xBC, 0xDE][..], 9));
    let too_long = first_packet(&mut net, ends, Service::Rc, |route| route.flow_label = 1 << 20);
    assert!(too_long.unwrap_err().to_string().contains("flow_label"));
}

#[test]
fn queue_pairs_are_spread_over_the_source_ports_that_exist() {
    for (first, count, expected) in [
        (50_000, 0, &[4791][..]),
        (50_000, 3, &[50_000, 50_001, 50_002]),
        (65_534, 9, &[65_534, 65_535]),
    ] {
        let (mut net, ends) = nodes(|config| {
            config.first_source_port = first;
            config.source_ports = count;
        });
        let port =
            |_| first_packet(&mut net, ends, Service::Rc, |_| {}).unwrap().envelope.source_port;
        assert!(BTreeSet::from_iter((0..40).map(port)).iter().eq(expected));
    }
    let (mut net, ends) = nodes(|config| config.source_ports = 1000);
    let labelled = first_packet(&mut net, ends, Service::Rc, |route| route.flow_label = 2007);
    assert_eq!(labelled.unwrap().envelope.source_port, 0xC000 + 7);
}

#[test]
fn a_packet_from_the_same_address_in_another_zone_is_not_the_peers() {
    let (mut net, a, b) = pair(|_| {});
    let [c, d] = [a, b].map(|end| net.add_end(end.node, &Default::default()));
    let [mut rtr, _] = net.steps_to_rts(d, c, &Default::default());
    rtr.route.as_mut().unwrap().zone = 3;
    net.device(d).modify_qp(d.qp, &rtr).unwrap();
    net.aim(c, d, &Default::default());
    net.post(c, 1, Operation::Write(d.remote(0)), &[]);
    net.transmit();
    let Sent { mut envelope, bytes, .. } = logged(&net, Kind::Write).remove(0);
    for (zone, expected) in [(4, Err(DropReason::WrongPeer)), (3, Ok(())), (0, Ok(()))] {
        envelope.zone = zone;
        assert_eq!(net.deliver(&envelope, &bytes), expected);
    }
}
