//! The template's echo server as a task of the embassy executor, beside another task.
//!
//! One task owns the device and the network, so nothing needs a lock. Other tasks would reach it through
//! a channel of embassy-sync, which it would wait for together with the card and the timer.

#![no_std]
#![no_main]

#[path = "../src/board/mod.rs"]
mod board;
#[path = "../src/echo.rs"]
mod echo;
#[path = "../src/lend.rs"]
mod lend;
#[path = "../src/network.rs"]
#[expect(dead_code, reason = "the executor sleeps for us")]
mod network;
#[path = "../src/storage.rs"]
mod storage;

use board::host;
use core::convert::Infallible;
use core::future::poll_fn;
use core::task::Poll;
use embassy_executor::Spawner;
use nfsrdma_core::storage::Minimal;
use nfsrdma_core::{Device, DeviceConfig, Error};
use static_cell::{ConstStaticCell, StaticCell};

/// Waits until `is_due`, which it asks at each tick of the clock. With a HAL for your chip, `select`
/// between its Ethernet driver's waker and `embassy_time::Timer::at`.
async fn until(is_due: impl Fn() -> bool) {
    poll_fn(|context| {
        board::clock::wake_at_next_tick(context.waker());
        if is_due() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

async fn serve(mut network: network::Network) -> Result<Infallible, Error> {
    static DEVICE: StaticCell<Device<Minimal>> = StaticCell::new();
    static MEMORY: ConstStaticCell<[u8; echo::MEMORY]> = ConstStaticCell::new([0; _]);

    let config = DeviceConfig::new(host::seed(), network::MTU);
    let device = DEVICE.init_with(|| Device::new(&config, storage::tables()));
    let memory = MEMORY.take().as_mut_slice();
    let mut echo = echo::Echo::new(device)?;
    loop {
        let now = network::now();
        network.poll(now, device, memory)?;
        if !echo.step(device, memory)? {
            let deadline = network.deadline(now, device);
            until(|| network.card.is_due(deadline)).await;
        }
        // Under load the wait above never suspends, and the other tasks must still run.
        embassy_futures::yield_now().await;
    }
}

#[embassy_executor::task]
async fn rdma(network: network::Network) {
    let Err(_) = serve(network).await;
    host::halt("the device refused a call")
}

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    let Ok(task) = rdma(network::start()) else { host::halt("the task is running") };
    spawner.spawn(task);
    embassy_futures::yield_now().await;
    host::print_line("listening");
}
