//! Which device is taken, and what is said when none can be.

use super::*;
use nfsrdma_abi::IBV_TRANSPORT_IWARP;
use nfsrdma_soft::Scoped;
use nfsrdma_verbs_double::{ALIAS, LINK_LOCAL};

/// The device of a server on `address`, or the error.
fn outcome(address: IpAddr, change: impl FnOnce(&mut Options)) -> String {
    let mut options = Options::new(&Nfs);
    options.machine = MACHINE;
    options.max_connections = 1;
    change(&mut options);
    let endpoint = Endpoint::listen((address, NFS_PORT).into(), &options);
    endpoint.map_or_else(|error| error.to_string(), |endpoint| endpoint.device())
}

/// The software device cannot bind the card's second address, so this error shows that it was chosen.
const SOFT_ON_ALIAS: &str = "192.0.2.7 is not an address of this machine";

#[test]
fn by_default_it_is_the_owner_of_the_address_or_else_the_software_device() {
    let card = Card::plug_in(Model::connectx());
    for address in [ALIAS, "::ffff:192.0.2.7".parse().unwrap(), [0; 4].into(), [0; 16].into()] {
        assert_eq!(outcome(address, |_| {}), NAME);
    }
    assert_eq!(outcome(free_address(), |_| {}), "soft");
    says(outcome([192, 0, 2, 8].into(), |_| {}), "not an address of this machine");
    says(outcome(ALIAS, |options| options.device = "soft".into()), SOFT_ON_ALIAS);
    says(outcome(ALIAS, |options| options.udp_port = 0), SOFT_ON_ALIAS);
    says(outcome(ALIAS, |options| options.machine.devices = Vec::new), SOFT_ON_ALIAS);
    let no_library = |options: &mut Options| {
        options.machine.library = || Err(KernelError::NoLibrary("no such file".into()));
    };
    says(outcome(ALIAS, no_library), SOFT_ON_ALIAS);
    let named = |options: &mut Options| {
        no_library(options);
        options.device = NAME.into();
    };
    says(outcome(card.address(), named), "install it");
}

#[test]
fn a_named_device_is_used_or_the_reason_is_given() {
    let card = Card::plug_in(Model::connectx());
    let named = |address, change: fn(&mut Options)| {
        outcome(address, |options| {
            options.device = NAME.into();
            change(options);
        })
    };
    assert_eq!(named(card.address(), |_| {}), NAME);
    says(named(free_address(), |_| {}), "is not an address of mlx4_0");
    says(named([0; 4].into(), |options| options.machine.addresses = Vec::new), "IPoIB");
    says(named(ALIAS, |options| options.mtu = Mtu::M256), "invalid mtu: only the software device");
    says(
        named(ALIAS, |options| options.device = "a\nb".into()),
        r#""a\nb": the kernel has mlx4_0"#,
    );
    let other = |options: &mut Options| {
        options.machine.devices = || vec![NAME.into(), "rxe0".into()];
        options.device = "rxe0".into();
    };
    says(named(ALIAS, other), "is not an address of rxe0");
    let _first = Pair::new(&card, CardIs::Server, |_| {});
    says(named(card.address(), |_| {}), "RDMA port 20049 on 127.");
}

#[test]
fn the_software_device_is_refused_where_a_card_takes_its_udp_port() {
    let refusal = "because mlx4_0 has RoCEv2 on and takes UDP port 4791 in hardware. Use mlx4_0";
    let soft = |options: &mut Options| options.device = "soft".into();
    let _card = Card::plug_in(Model::connectx_3_pro());
    // The address is on a VLAN of a bond. It makes no difference why the software device is chosen.
    says(outcome(ALIAS, soft), refusal);
    says(outcome(ALIAS, |options| options.offload = false), refusal);
    let no_library = || Err(KernelError::NoLibrary("no such file".into()));
    says(outcome(ALIAS, |options| options.machine.library = no_library), refusal);
    says(outcome(ALIAS, |options| options.udp_port = 4792), SOFT_ON_ALIAS);
    assert_eq!(outcome(free_address(), soft), "soft");
    let check =
        |address, zone| crate::backend::udp_port::check(&MACHINE, Scoped::new(address, zone));
    says(check(LINK_LOCAL.ip(), 7).unwrap_err(), refusal);
    assert!(check(LINK_LOCAL.ip(), 8).is_ok() && check([0; 16].into(), 0).is_ok());

    // Soft-RoCE on such a card's interface has a socket of its own, which gives its own error.
    std::fs::write((MACHINE.sysfs)().join("class/infiniband/mlx4_0/parent"), "bond0\n").unwrap();
    says(outcome(ALIAS, soft), SOFT_ON_ALIAS);
    for model in [Model::connectx(), Model::broadcom()] {
        let _card = Card::plug_in(model);
        says(outcome(ALIAS, soft), SOFT_ON_ALIAS);
    }
}

#[test]
fn an_iwarp_device_is_passed_over() {
    let _card = Card::plug_in(Model { transport: IBV_TRANSPORT_IWARP, ..Model::connectx() });
    says(outcome(ALIAS, |_| {}), SOFT_ON_ALIAS);
    says(outcome(ALIAS, |options| options.device = NAME.into()), "iWARP is not supported");
}

#[test]
fn a_low_memlock_limit_gets_the_remedy_and_leaks_nothing() {
    let remedy = "9504 KiB of memory, and the memlock limit is 8192 KiB for all of them: raise it with `ulimit -l`";
    let card = Card::plug_in(Model { memlock: 8 << 20, ..Model::connectx() });
    says(outcome(ALIAS, |_| {}), remedy);
    let mut pair = Pair::new(&card, CardIs::Client, |_| {});
    says(pair.client.endpoint.connect(pair.address).unwrap_err().to_string(), remedy);
    assert_eq!(card.pinned(), 0);

    // With room for one client, the second is told, and the first goes on.
    let card = Card::plug_in(Model { memlock: 12 << 20, ..Model::connectx() });
    let mut pair = Pair::new(&card, CardIs::Server, |_| {});
    let first = pair.connect();
    pair.client.endpoint.connect(pair.address).unwrap();
    let (_, refusal) = pair.until(|pair| pair.client.ended.pop());
    assert!(matches!(refusal, Error::Rejected(_, _, Some(Denial::Full))), "{refusal}");
    says(pair.server.next_end().to_string(), "limit is 12288 KiB");
    pair.echo(first, &[1 << 20]);
}

#[test]
fn a_card_tells_and_is_told_why_a_connection_was_refused() {
    let card = Card::plug_in(Model::connectx());
    let mut pair = Pair::new(&card, CardIs::Both, |options| {
        options.allow = Some(Vec::new());
        options.connect_timeout = Duration::from_secs(2);
    });
    for (server, text) in [
        (pair.address, "address is not allowed"),
        ((card.address(), 1).into(), "nothing listens on that port"),
        ((ALIAS, 1).into(), "no answer from 192.0.2.7"),
        ((free_address(), 1).into(), "no answer from 127."),
    ] {
        pair.client.endpoint.connect(server).unwrap();
        says(pair.until(|pair| pair.client.ended.pop()).1.to_string(), text);
    }
    assert_eq!(card.pinned(), 0);
}
