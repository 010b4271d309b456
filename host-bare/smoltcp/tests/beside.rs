//! Two stacks on one Ethernet, each with a device.

use nfsrdma_core::cm::{ConnectionEvent, Offer, Target};
use nfsrdma_core::qp::{self, Attributes, Capacity, QpStorage};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::{Route, Service};
use nfsrdma_core::*;
use nfsrdma_sim::Heap;
use nfsrdma_smoltcp::{Network, buffer_len};
use smoltcp::iface::{Config, Interface, SocketSet, SocketStorage};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::socket::udp;
use smoltcp::wire::{EthernetAddress, IpAddress, IpCidr};
use std::collections::VecDeque;
use std::net::IpAddr;

const LEN: usize = 50_000;

#[derive(Default)]
struct Card {
    arrived: VecDeque<Vec<u8>>,
    sent: Vec<Vec<u8>>,
    /// The most frames that it takes between two steps.
    room: usize,
    mtu: usize,
}

struct Rx(Vec<u8>);
struct Tx<'a>(&'a mut Vec<Vec<u8>>);

impl phy::RxToken for Rx {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(&self.0)
    }
}

impl phy::TxToken for Tx<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        self.0.push(vec![0xEE; len]);
        write(self.0.last_mut().unwrap())
    }
}

impl phy::Device for Card {
    type RxToken<'a> = Rx;
    type TxToken<'a> = Tx<'a>;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Rx, Tx<'_>)> {
        Some((Rx(self.arrived.pop_front()?), Tx(&mut self.sent)))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<Tx<'_>> {
        (self.sent.len() < self.room).then_some(Tx(&mut self.sent))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = 14 + self.mtu;
        capabilities
    }
}

struct Host {
    network: Network<'static, Card>,
    device: Device<Heap>,
    memory: Vec<u8>,
    pd: Pd,
    cq: Cq,
    key: Key,
}

fn address(nth: u8, is_v6: bool) -> IpAddr {
    if is_v6 { [0x2001, 0xDB8, 0, 0, 0, 0, 0, nth.into()].into() } else { [192, 0, 2, nth].into() }
}

impl Host {
    fn new(nth: u8) -> Self {
        let mut card = Card { room: 100, mtu: 1500, ..Card::default() };
        let config = Config::new(EthernetAddress([2, 0, 0, 0, 0, nth]).into());
        let mut interface = Interface::new(config, &mut card, smoltcp::time::Instant::ZERO);
        interface.update_ip_addrs(|all| {
            all.push(IpCidr::new(IpAddress::v4(192, 0, 2, nth), 24)).unwrap();
            all.push(IpCidr::new(IpAddress::v6(0x2001, 0xDB8, 0, 0, 0, 0, 0, nth.into()), 64))
                .unwrap();
        });
        let sockets = SocketSet::new(Vec::from([SocketStorage::EMPTY]).leak());
        let network =
            Network::new(card, interface, sockets, vec![0; buffer_len(Mtu::M1024)].leak());
        let mut config = DeviceConfig::new([nth; 16], Mtu::M1024);
        config.source_ports = 100;
        let mut device = Device::new(&config, DeviceStorage::allocate(&ObjectCounts::each(4)));
        let pd = device.create_pd().unwrap();
        let cq = device.create_cq(&mut Heap::allocate(4), Overflow::Wait).unwrap();
        let key =
            device.register(pd, Region::new(0, LEN as u64, Access::LOCAL_WRITE | Access::REMOTE));
        device.listen(7471, 1).unwrap();
        Self { network, key: key.unwrap(), device, memory: vec![nth; LEN], pd, cq }
    }

    fn add_qp(&mut self) -> Qp {
        let config = qp::Config::new(Service::Rc, self.pd, self.cq);
        let qp =
            self.device.create_qp(&config, &mut QpStorage::allocate(&Capacity::new(2, 0))).unwrap();
        self.device.modify_qp(qp, &Attributes::init(Access::REMOTE)).unwrap();
        qp
    }
}

struct Lan {
    hosts: [Host; 2],
    now: Instant,
    established: u32,
}

impl Lan {
    fn new() -> Self {
        Self { hosts: [Host::new(1), Host::new(2)], now: Instant::ZERO, established: 0 }
    }

    fn exchange(&mut self) {
        for nth in 0..2 {
            let host = &mut self.hosts[nth];
            host.network.poll(self.now, &mut host.device, &mut host.memory[..]).unwrap();
            while let Some(Event::Connection(connection, event)) = host.device.poll_event() {
                self.established += u32::from(event == ConnectionEvent::Established);
                if let ConnectionEvent::Requested(_) = event {
                    let qp = host.add_qp();
                    host.device.accept(connection, qp, &Offer::default()).unwrap();
                }
            }
            let sent = std::mem::take(&mut host.network.card.sent);
            self.hosts[1 - nth].network.card.arrived.extend(sent);
        }
    }

    /// The clock moves only when there is nothing to do before a deadline.
    fn sleep(&mut self) {
        if self.hosts.iter().all(|host| host.network.card.arrived.is_empty()) {
            let deadlines = self
                .hosts
                .iter_mut()
                .filter_map(|host| host.network.deadline(self.now, &mut host.device));
            self.now = deadlines.min().unwrap_or(self.now).max(self.now);
        }
    }

    fn run_until(&mut self, mut is_reached: impl FnMut(&mut Self) -> bool) {
        for _ in 0..10_000 {
            self.exchange();
            if is_reached(self) {
                return;
            }
            self.sleep();
        }
        panic!("it never happens");
    }

    fn start_connecting(&mut self, to: u8, is_v6: bool) -> Qp {
        let mut route = Route::new(address(1, is_v6), address(to, is_v6));
        route.traffic_class = 0x68;
        let (host, target) = (&mut self.hosts[0], Target::new(route, 7471, Mtu::M1024));
        let qp = host.add_qp();
        host.device.connect(qp, &target, &Offer::default()).unwrap();
        qp
    }

    fn connect_and_write(&mut self, is_v6: bool) -> Status {
        let qp = self.start_connecting(2, is_v6);
        self.run_until(|lan| lan.established == 2);
        let write = Operation::Write(Remote { address: 0, key: self.hosts[1].key });
        let host = &mut self.hosts[0];
        let sges = [Sge { address: 0, length: LEN as u32, key: host.key }];
        host.device.post_send(qp, &SendRequest::new(1, write, &sges)).unwrap();
        let mut done = None;
        self.run_until(|Self { hosts: [host, _], .. }| {
            done = host.device.poll_cq(host.cq).unwrap();
            done.is_some()
        });
        done.unwrap().status
    }

    fn milliseconds(&self) -> u64 {
        self.now.as_nanos() / 1_000_000
    }
}

#[test]
fn no_packet_is_lost_to_finding_a_neighbour_or_to_a_busy_card() {
    for (is_v6, room) in [(false, 100), (true, 100), (false, 1)] {
        let mut lan = Lan::new();
        lan.hosts[0].network.card.room = room;
        assert_eq!(lan.connect_and_write(is_v6), Status::Success);
        assert!(lan.hosts[1].memory == [1; LEN] && lan.milliseconds() < 100);
        assert_eq!(lan.hosts[0].network.drops(), Default::default());
        let [sent, received] = [0, 1].map(|nth| lan.hosts[nth].device.counters());
        assert_eq!(sent.packets_sent, received.packets_received);
    }
}

#[test]
fn the_applications_sockets_work_meanwhile() {
    let mut lan = Lan::new();
    let handles = [0, 1].map(|nth| {
        let buffer = || {
            udp::PacketBuffer::new(vec![udp::PacketMetadata::EMPTY; 2].leak(), vec![0; 64].leak())
        };
        let mut socket = udp::Socket::new(buffer(), buffer());
        socket.bind(9).unwrap();
        for text in ["", "hello"] {
            socket.send_slice(text.as_bytes(), (IpAddress::v4(192, 0, 2, 2 - nth), 9)).unwrap();
        }
        lan.hosts[usize::from(nth)].network.sockets.add(socket)
    });
    assert_eq!(lan.connect_and_write(false), Status::Success);
    for (host, handle) in lan.hosts.iter_mut().zip(handles) {
        let socket = host.network.sockets.get_mut::<udp::Socket>(handle);
        assert_eq!([(); 2].map(|()| socket.recv().unwrap().0.len()), [0, 5]);
    }
}

#[test]
fn a_neighbour_that_is_not_there_holds_the_others_up_only_briefly() {
    let mut lan = Lan::new();
    assert_eq!(lan.connect_and_write(false), Status::Success);
    lan.established = 0;
    let start = lan.milliseconds();
    [9, 9].into_iter().for_each(|absent| _ = lan.start_connecting(absent, false));
    assert_eq!(lan.connect_and_write(false), Status::Success);
    assert!((100..200).contains(&(lan.milliseconds() - start)), "{}", lan.milliseconds() - start);
    assert_eq!(lan.hosts[0].network.drops().unsent, 2);
}

#[test]
fn a_packet_that_is_too_long_for_the_card_is_a_counted_drop() {
    let mut lan = Lan::new();
    lan.hosts[0].network.card.mtu = 1000;
    assert_eq!(lan.connect_and_write(false), Status::RetryExceeded);
    assert!(lan.hosts[0].network.drops().too_long > 0);
}

#[test]
fn roce_for_another_address_does_not_reach_the_device() {
    let mut lan = Lan::new();
    assert_eq!(lan.connect_and_write(false), Status::Success);
    let before = lan.hosts[1].device.counters().packets_received;
    lan.hosts[1].network.interface.update_ip_addrs(|all| all.clear());
    lan.start_connecting(2, false);
    lan.run_until(|lan| lan.milliseconds() > 3000);
    assert_eq!(lan.hosts[1].device.counters().packets_received, before);
}
