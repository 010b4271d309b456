use crate::machine::*;
use crate::{ids, options};
use nfsrdma_nfsd::{ErrorKind, ModuleState, Report, Severity, doctor, status};

fn serving() -> Machine {
    let machine = Machine::ready();
    machine.set(PORTLIST, "rdma 20049\nrdma 20049\ntcp 2049\ntcp 2049\n");
    machine.set("sys/module/ib_uverbs/initstate", "live\n");
    machine.set("sys/module/rdma_ucm/initstate", "live\n");
    machine
}

#[track_caller]
fn finds(machine: &Machine, expected: &[&str], failure: Option<ErrorKind>) -> Report {
    let report = status(&options(machine)).unwrap();
    assert_eq!((&ids(&report.findings)[..], report.failure()), (expected, failure));
    assert!(report.findings.iter().all(|finding| !finding.remedy.is_empty()));
    report
}

#[test]
fn healthy_server_has_no_findings() {
    let report = finds(&serving(), &[], None);
    assert_eq!((report.listening, report.threads, report.listeners.len()), (true, Some(8), 2));
    let port = &report.devices[0].ports[0];
    let ([gid], [interface]) = (&port.gids[..], &port.interfaces[..]) else { panic!("{port:?}") };
    assert_eq!((gid.index, &*gid.address.to_string()), (1, "192.0.2.2"));
    assert_eq!(
        (&*interface.name, interface.mtu, interface.path_mtu),
        ("eth0", Some(1500), Some(1024))
    );
}

#[test]
fn early_write_is_spotted_before_and_after_the_threads_start() {
    let machine = serving();
    finds(machine.set(PORTLIST, "rdma 20049\n"), &["rdma_only"], Some(ErrorKind::RdmaOnly));
    finds(machine.set(THREADS, "0\n"), &["rdma_only", "no_threads"], Some(ErrorKind::RdmaOnly));
    assert_eq!(doctor(&options(&machine)).unwrap().failure(), Some(ErrorKind::RdmaOnly));
    finds(machine.set(THREADS, "8\n").set(CONF, "[nfsd]\ntcp=n\n"), &[], None);
}

#[test]
fn doctor_fails_on_a_missing_server_only_if_one_is_configured() {
    let machine = Machine::bare();
    finds(&machine, &["no_nfsd", "no_device", "no_listener"], Some(ErrorKind::NotReady));
    let report = doctor(&options(&machine)).unwrap();
    assert_eq!((report.failure(), report.findings[0].severity), (None, Severity::Note));
    // nfs-utils ships its nfs.conf with rdma=y.
    for (setting, failure) in [("y", false), ("77", true), ("n", false), ("perhaps", true)] {
        machine.set(CONF, format!("[nfsd]\nrdma={setting}\n"));
        assert_eq!(doctor(&options(&machine)).unwrap().failure().is_some(), failure, "{setting}");
    }
}

#[test]
fn stock_rdma_setting_counts_where_nfsd_could_serve_and_no_gateway_does() {
    let machine = serving();
    machine.set(PORTLIST, "tcp 2049\n").set(CONF, "[nfsd]\nrdma=y\nrdma-port=20049\n");
    let mut options = options(&machine);
    assert_eq!(doctor(&options).unwrap().failure(), Some(ErrorKind::NotReady));
    options.gateways.push(Default::default());
    assert_eq!(ids(&doctor(&options).unwrap().findings), ["gateway"]);
}

#[test]
fn listener_that_differs_from_nfs_conf_is_pointed_out() {
    let machine = serving();
    machine.set(CONF, "[nfsd]\nrdma=77\n");
    let report = finds(&machine, &["no_listener"], Some(ErrorKind::NotReady));
    assert!(report.findings[0].message.ends_with("port 77, but has one on 20049"));
    finds(machine.set(CONF, "[nfsd]\nrdma=n\n"), &["turned_off"], None);
    finds(machine.set(PORTLIST, TCP), &["turned_off"], Some(ErrorKind::NotReady));
}

#[test]
fn infiniband_card_is_read_without_assuming_ethernet() {
    let (machine, card) = (serving(), "sys/class/infiniband/mlx4_0");
    let set = |name: &str, text| machine.set(&format!("{card}/{name}"), text);
    machine.remove("sys/class/infiniband").set("sys/class/net/ib1/mtu", "2044\n");
    for (port, state) in [(1, "2: INIT\n"), (2, "4: ACTIVE\n")] {
        set(&format!("ports/{port}/state"), state);
        set(&format!("ports/{port}/link_layer"), "InfiniBand\n");
        set(&format!("ports/{port}/gids/0"), "fe80:0000:0000:0000:0002:c903:0000:0001\n");
        set(&format!("ports/{port}/gids/1"), "fe80:0000:0000:0000:0000:0000:0000:0000\n");
    }
    let report = finds(&machine, &["port_inactive", "no_address"], None);
    assert!(report.findings[0].remedy.contains("subnet manager"));
    assert!(report.findings[1].remedy.contains("ib_ipoib"));

    set("device/net/ib1/dev_port", "1\n");
    let report = finds(&machine, &["port_inactive"], None);
    let [first, second] = &report.devices[0].ports[..] else { panic!("{report:?}") };
    assert_eq!((first.interfaces.len(), second.gids.len()), (0, 1));
    assert_eq!((second.interfaces[0].mtu, second.interfaces[0].path_mtu), (Some(2044), None));
}

#[test]
fn roce_port_needs_an_address_and_room_for_a_packet() {
    let machine = serving();
    machine.set(&format!("{PORT}/gids/1"), "fe80::1\n").set("sys/class/net/eth0/mtu", "300\n");
    finds(&machine, &["no_address", "small_mtu"], None);
}

#[test]
fn low_memlock_is_a_warning_unless_the_process_is_exempt() {
    let machine = serving();
    let limit = |soft| {
        machine.set("proc/self/limits", format!("Max locked memory  {soft}  unlimited  bytes\n"))
    };
    finds(limit("unlimited"), &[], None);
    assert_eq!(finds(limit("65536"), &["low_memlock"], None).memlock.unwrap().bytes, Some(65536));
    finds(machine.set("proc/self/status", "CapEff:\t0000000000004000\n"), &[], None);
}

#[test]
fn modules_are_told_apart_as_loaded_loadable_and_missing() {
    use ModuleState::*;
    let machine = Machine::ready();
    machine.remove(MODULE).set("proc/sys/kernel/osrelease", "6.1.0\n");
    machine.set("lib/modules/6.1.0/modules.builtin", "kernel/fs/nfsd/nfsd.ko\n");
    machine.set("lib/modules/6.1.0/modules.dep", "core/rdma_ucm.ko.xz: core/ib_uverbs.ko.xz\n");
    machine.set("sys/module/rdma_rxe/initstate", "live\n");
    let expected = ["no_module", "no_listener", "no_user_verbs", "soft_roce"];
    let report = finds(&machine, &expected, Some(ErrorKind::NotReady));
    let states: Vec<_> = report.modules.iter().map(|module| module.state).collect();
    assert_eq!(states, [Loaded, Missing, NotLoaded, NotLoaded, Loaded]);
}
