//! A data logger: it appends a record to a file on an NFS over RDMA server, 50 times a second.
//!
//! [`log`] is the application. This file lends the memory, and is the loop.

#![no_std]
#![no_main]

#[path = "../../src/board/mod.rs"]
mod board;
#[path = "../../src/lend.rs"]
mod lend;
mod log;
#[path = "../../src/network.rs"]
mod network;

use board::host;
use core::convert::Infallible;
use core::net::Ipv4Addr;
use lend::lend;
use nfsrdma_core::cm::Target;
use nfsrdma_core::rpc::{self, NFS_PORT};
use nfsrdma_core::storage::*;
use nfsrdma_core::wire::Route;
use nfsrdma_core::{Device, DeviceConfig, DeviceStorage, Error, ReceiveStorage, Sge};
use nfsrdma_files::{ClientStorage, Config, DeviceClient, arena_len};
use static_cell::{ConstStaticCell, StaticCell};

const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

#[cortex_m_rt::entry]
fn main() -> ! {
    let Err(_) = run();
    host::halt("the device refused a call")
}

#[inline(never)]
fn make_device() -> &'static mut Device<Minimal> {
    static DEVICE: StaticCell<Device<Minimal>> = StaticCell::new();
    let mut tables = DeviceStorage::<Minimal>::default();
    tables.pds = lend![PdSlot; 1];
    tables.keys = lend![KeySlot; 2];
    tables.cqs = lend![CqSlot<Minimal>; 1];
    tables.qps = lend![QpSlot<Minimal>; 1];
    tables.connections = lend![ConnectionSlot; 1];
    DEVICE.init_with(|| Device::new(&DeviceConfig::new(host::seed(), network::MTU), tables))
}

/// A client with one request at a time. Its arena follows the log's own memory.
#[inline(never)]
fn make_client(
    device: &mut Device<Minimal>,
    mac: &[u8],
) -> Result<&'static mut DeviceClient<Minimal>, Error> {
    static CLIENT: StaticCell<DeviceClient<Minimal>> = StaticCell::new();
    let mut storage = ClientStorage::<Minimal>::default();
    storage.requests = lend![nfsrdma_files::Slot; 2];
    storage.calls = lend![rpc::Slot; 1];
    storage.completions = lend![CompletionSlot; 3];
    storage.queues.sends = lend![SendSlot; 2];
    storage.queues.send_sges = lend![Sge; 2];
    storage.queues.receives = ReceiveStorage { slots: lend![ReceiveSlot; 1], sges: lend![Sge; 1] };
    storage.queues.replay = lend![ReplaySlot; 1];

    let target =
        Target::new(Route::new(network::ADDRESS.into(), SERVER.into()), NFS_PORT, network::MTU);
    let config = Config::new(mac, u128::from_ne_bytes(host::seed()) as u64);
    Ok(CLIENT.init(DeviceClient::new(device, &target, &config, storage, log::MEMORY as u64)?))
}

fn run() -> Result<Infallible, Error> {
    static MEMORY: ConstStaticCell<[u8; log::MEMORY + arena_len(1)]> = ConstStaticCell::new([0; _]);
    let (mut network, device, memory) = (network::start(), make_device(), &mut MEMORY.take()[..]);
    let client = make_client(device, &network.card.mac())?;
    let mut log = log::Log::default();
    loop {
        let now = network::now();
        network.poll(now, device, memory)?;
        client.drive(now, device, memory);
        log.step(now, client, memory);
        client.drive(now, device, memory);
        let deadlines = [network.deadline(now, device), client.deadline(), Some(log.deadline())];
        network.card.sleep(deadlines.into_iter().flatten().min());
    }
}
