//! A server's endpoints for several threads, on the card and on the software device.

use super::*;

#[test]
fn clients_are_spread_evenly_within_one_limit_and_avoid_an_endpoint_that_is_gone() {
    for on_card in [true, false] {
        let card = Card::plug_in(Model::connectx());
        let mut serving = options(&card, if on_card { card.address() } else { free_address() });
        serving.max_connections = 6;
        let mut calling = options(&card, free_address());
        calling.mtu = Mtu::M2048;
        let address = SocketAddr::new(serving.bind.unwrap(), NFS_PORT);
        let endpoints = Endpoint::listen_for_threads(address, &serving, 3).unwrap();
        let mut servers: Vec<_> = endpoints.into_iter().map(Side::new).collect();
        let mut client = Side::new(Endpoint::client(address.ip(), &calling).unwrap());
        let mut connect = |servers: &mut [Side], count: usize| {
            for _ in 0..count {
                client.endpoint.connect(address).unwrap();
            }
            client.connected.clear();
            client.until(|client| {
                servers.iter_mut().for_each(Side::drive);
                (client.connected.len() + client.ended.len() == count).then_some(())
            });
            std::mem::take(&mut client.ended)
        };
        let counts = |servers: &mut [Side], total: usize| {
            eventually(|| {
                servers.iter_mut().for_each(Side::drive);
                let counts: Vec<_> = servers.iter().map(|server| server.connected.len()).collect();
                (counts.iter().sum::<usize>() == total).then_some(counts)
            })
        };

        assert!(connect(&mut servers, 6).is_empty());
        assert_eq!(counts(&mut servers, 6), [2, 2, 2]);
        says(&connect(&mut servers, 1)[0].1, "no room for another connection");

        // Its two clients are disconnected, and come back to the others.
        servers.pop();
        assert_eq!(connect_after_ends(&mut client, &mut servers, address), 2);
        assert_eq!(counts(&mut servers, 6), [3, 3]);
    }
}

fn connect_after_ends(client: &mut Side, servers: &mut [Side], address: SocketAddr) -> usize {
    client.until(|client| (client.ended.len() == 2).then_some(()));
    client.connected.clear();
    for (id, _) in std::mem::take(&mut client.ended) {
        client.endpoint.close(id);
        client.endpoint.connect(address).unwrap();
    }
    client.until(|client| {
        servers.iter_mut().for_each(Side::drive);
        (client.connected.len() + client.ended.len() == 2).then_some(client.connected.len())
    })
}

#[test]
fn a_number_of_threads_out_of_range_is_refused() {
    let options = Options::new(&Nfs);
    for threads in [0, MAX_THREADS + 1] {
        let address = SocketAddr::new(free_address(), NFS_PORT);
        says(Endpoint::listen_for_threads(address, &options, threads).unwrap_err(), "threads");
    }
}
