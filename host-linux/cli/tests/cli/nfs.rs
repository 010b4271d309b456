//! What a relay does with NFS itself: READ's attributes, and the sizes of transfers.

use crate::chain::*;
use crate::support::*;
use std::net::TcpStream;

const ATTRIBUTES: [u32; 21] = [0xA77; 21];

fn read(xid: u32, count: usize) -> Vec<u8> {
    nfs_call(xid, 3, 6, &[4, xid, 0, 0, count as u32])
}

fn read_reply(xid: u32, attributes: &[u32], count: usize) -> Vec<u8> {
    let start =
        [&[0, u32::from(!attributes.is_empty())], attributes, &[count as u32, 0, count as u32]];
    let data: Vec<u8> = (0..count).map(|n| (n % 251) as u8).collect();
    reply(
        xid,
        0,
        &[words(&start.concat()), data, vec![0; count.next_multiple_of(4) - count]].concat(),
    )
}

/// Expects a GETATTR for the file of the READ with this XID, and answers it.
fn answer_getattr(server: &TcpStream, xid: u32, status: u32, results: &[u32]) {
    let getattr = receive(server).unwrap();
    assert_eq!(getattr, nfs_call(word(&getattr, 0), 3, 1, &[4, xid]));
    assert_ne!(word(&getattr, 0), xid);
    send(server, &reply(word(&getattr, 0), status, &words(results))).unwrap();
}

#[test]
fn a_read_reply_without_attributes_gets_them() {
    let (_chain, client, server) = Chain::by_hand();
    let found = [&[0], &ATTRIBUTES[..]].concat();
    pass(&client, &server, &read(2, 1_000_003));
    send(&server, &read_reply(2, &[], 1_000_003)).unwrap();
    for (xid, count) in [(2, 1_000_003), (3, 5), (4, 4 << 20)] {
        if xid > 2 {
            send(&client, &read(xid, count)).unwrap();
        }
        answer_getattr(&server, xid, 0, &found);
        assert_eq!(receive(&server), Some(read(xid, count)));
        send(&server, &read_reply(xid, &[], count)).unwrap();
        assert!(receive(&client) == Some(read_reply(xid, &ATTRIBUTES, count)));
    }
    // Once the server includes them, they are its own, and no more GETATTRs are sent.
    send(&client, &read(5, 9)).unwrap();
    answer_getattr(&server, 5, 0, &found);
    assert_eq!(receive(&server), Some(read(5, 9)));
    pass(&server, &client, &read_reply(5, &[1; 21], 9));
    pass(&client, &server, &read(6, 9));
}

#[test]
fn attributes_that_cannot_be_fetched_get_a_warning_that_names_the_fixed_kernels() {
    const PROC_UNAVAIL: u32 = 3;
    let (mut chain, client, server) = Chain::by_hand();
    pass(&client, &server, &read(2, 9000));
    send(&server, &read_reply(2, &[], 9000)).unwrap();
    answer_getattr(&server, 2, PROC_UNAVAIL, &[]);
    assert_eq!(receive(&server), Some(read(2, 9000)));
    pass(&server, &client, &read_reply(2, &[], 9000));
    chain.gateway.logs("6.1.193 or 6.12.117");
    pass(&client, &server, &read(3, 9000));

    let (mut chain, client, server) = Chain::by_hand();
    let with_krb5 = words(&[2, 0, 2, 100_003, 3, 6, 6, 20, 1, 0, 9, 1, 0, 6, 0, 4, 7, 0, 0, 9000]);
    pass(&client, &server, &with_krb5);
    pass(&server, &client, &read_reply(2, &[], 9000));
    chain.gateway.logs("6.1.193 or 6.12.117");
}

#[test]
fn what_is_advertised_is_what_both_relays_carry() {
    for (gateway, proxy, size) in [
        ("", "", 4 << 20),
        (" --max-message 256K", "", 256 << 10),
        ("", " --max-message 1M", 1 << 20),
        (" --max-message 8M", " --max-message 8M", 8 << 20),
    ] {
        let (_chain, client, server) = Chain::by_hand_with(gateway, proxy);
        let fsinfo =
            |most: u32| reply(2, 0, &words(&[0, 0, most, most, 4096, most, most, 4096, 16384]));
        pass(&client, &server, &nfs_call(2, 3, 19, &[4, 7]));
        send(&server, &fsinfo(64 << 20)).unwrap();
        assert_eq!(receive(&client), Some(fsinfo(size)));

        let getattr =
            |most: u32| reply(3, 0, &words(&[0, 0, 1, 9, 0, 1, 3 << 30, 16, 0, most, 0, most]));
        pass(&client, &server, &nfs_call(3, 4, 1, &[0, 0, 1, 9, 1, 3 << 30]));
        send(&server, &getattr(64 << 20)).unwrap();
        assert_eq!(receive(&client), Some(getattr(size)));

        pass(&client, &server, &read(4, size as usize));
        pass(&server, &client, &read_reply(4, &ATTRIBUTES, size as usize));
        let write = nfs_call(5, 3, 7, &[4, 7, 0, 0, size, 0, size]);
        pass(&client, &server, &[write, vec![9; size as usize]].concat());
    }
}

#[test]
fn the_proxy_has_32_opens_or_read_pluses_and_4_calls_of_unknown_size_in_flight() {
    let open = [0, 2, 2, 18, 0, 1, 0, 0, 0, 0, 0, 4, 9, 1, 0x1A];
    let read_plus = [0, 2, 1, 68, 0, 0, 0, 0, 0, 0, 64 << 10];
    for (arguments, in_flight) in [(&open[..], 32), (&read_plus, 32), (&[0, 2, 1, 99], 4)] {
        let (_chain, client, server) = Chain::by_hand();
        (10..10 + in_flight)
            .for_each(|xid| pass(&client, &server, &nfs_call(xid, 4, 1, arguments)));
    }
}
