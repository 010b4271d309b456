//! An RDMA echo server for a Cortex-M4, in static memory only.
//!
//! To make it yours, replace [`board`] for your hardware and [`echo`] for your application. This
//! file is the loop that drives the device.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod board;
mod echo;
mod interface;
mod storage;

use board::{clock, host};
use core::convert::Infallible;
use core::net::Ipv4Addr;
use echo::Echo;
use interface::Interface;
use nfsrdma_core::storage::Static;
use nfsrdma_core::wire::{Envelope, UDP_PORT};
use nfsrdma_core::{Device, DeviceConfig, Error, Instant, Mtu};
use static_cell::{ConstStaticCell, StaticCell};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);
/// The largest path MTU that fits in a standard Ethernet frame.
const MTU: Mtu = Mtu::M1024;
/// The IPv4 and UDP headers.
const HEADERS: usize = 28;

#[cortex_m_rt::entry]
fn main() -> ! {
    let Err(_) = run();
    host::halt("the device refused a call")
}

/// Fails only on a mistake of ours, such as too little storage. No packet can make it fail.
fn run() -> Result<Infallible, Error> {
    static DEVICE: StaticCell<Device<Static>> = StaticCell::new();
    static MEMORY: ConstStaticCell<[u8; echo::MEMORY]> = ConstStaticCell::new([0; _]);
    static FRAME: ConstStaticCell<interface::Frame> = ConstStaticCell::new([0; _]);

    let mut interface = Interface::new(board::start(), ADDRESS, FRAME.take());
    let mut config = DeviceConfig::new(host::seed(), MTU);
    // We write the UDP header ourselves, so a queue pair can send from any port from 49,152 on.
    config.source_ports = 0x4000;
    let device = DEVICE.init_with(|| Device::new(&config, storage::tables()));
    let memory = MEMORY.take().as_mut_slice();
    let mut echo = Echo::new(device)?;
    host::print_line("listening");

    // The loop's three steps are not inlined. In one function they would share one large stack frame,
    // and Thumb needs longer instructions to reach the far end of such a frame.
    loop {
        let now = Instant::from_nanos(clock::nanos());
        // Take one frame in each iteration, so that a flood cannot starve transmission and the
        // timers.
        receive(device, memory, &mut interface, now);
        transmit(device, memory, &mut interface, now)?;
        if !echo.step(device, memory)? {
            interface.sleep(device.deadline().map(Instant::as_nanos));
        }
    }
}

/// Gives the device the next packet, if one has come.
#[inline(never)]
fn receive(
    device: &mut Device<Static>,
    memory: &mut [u8],
    interface: &mut Interface,
    now: Instant,
) {
    // The envelope has the real IP header's fields, so all 32 bits of the ICRC are checked.
    if let Some(Ok((envelope, datagram))) = interface.receive().map(Envelope::parse)
        && envelope.destination == ADDRESS
        && envelope.destination_port == UDP_PORT
    {
        // The device counts what it drops, by reason: see `Device::counters`.
        device.receive(now, memory, &envelope, datagram).ok();
    }
}

/// Runs the device's timers, and sends all that it has to send.
#[inline(never)]
fn transmit(
    device: &mut Device<Static>,
    memory: &mut [u8],
    interface: &mut Interface,
    now: Instant,
) -> Result<(), Error> {
    loop {
        // The device writes straight into the frame. Nothing is fragmented, so the IPv4
        // identification can always be 0.
        let (headers, payload) = interface.outgoing().split_at_mut(HEADERS);
        let Some(packet) = device.transmit(now, memory, payload, |_, _| 0)? else { return Ok(()) };
        if let core::net::IpAddr::V4(peer) = packet.envelope.destination
            && let Some(len) = packet.envelope.write(packet.len, headers)
        {
            interface.send(peer, len + packet.len);
        }
    }
}
