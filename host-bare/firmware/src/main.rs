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
mod lend;
mod network;
mod storage;

use board::host;
use core::convert::Infallible;
use echo::Echo;
use nfsrdma_core::storage::Minimal;
use nfsrdma_core::{Device, DeviceConfig, Error};
use static_cell::{ConstStaticCell, StaticCell};

#[cortex_m_rt::entry]
fn main() -> ! {
    let Err(_) = run();
    host::halt("the device refused a call")
}

/// Fails only on a mistake of ours, such as too little storage. No packet can make it fail.
fn run() -> Result<Infallible, Error> {
    static DEVICE: StaticCell<Device<Minimal>> = StaticCell::new();
    static MEMORY: ConstStaticCell<[u8; echo::MEMORY]> = ConstStaticCell::new([0; _]);

    let mut network = network::start();
    let mut config = DeviceConfig::new(host::seed(), network::MTU);
    // No UDP socket is involved, so a queue pair can send from any port from 49,152 on.
    config.source_ports = 0x4000;
    let device = DEVICE.init_with(|| Device::new(&config, storage::tables()));
    let memory = MEMORY.take().as_mut_slice();
    let mut echo = Echo::new(device)?;
    host::print_line("listening");

    loop {
        let now = network::now();
        network.poll(now, device, memory)?;
        if !echo.step(device, memory)? {
            let deadline = network.deadline(now, device);
            network.card.sleep(deadline);
        }
    }
}
