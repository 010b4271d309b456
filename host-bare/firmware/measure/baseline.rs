//! The firmware without RDMA. What the real image has beyond this one is the core's share.
//!
//! It also records the size of each slot on this processor, as the value of a symbol.

#![no_std]
#![no_main]

#[path = "../src/board/mod.rs"]
mod board;
#[path = "../src/network.rs"]
mod network;

use board::{host, stack};
use core::hint::black_box;
use nfsrdma_core::storage::*;
use nfsrdma_core::{Device, Sge};
use smoltcp::iface::{SocketSet, SocketStorage};
use smoltcp::socket::udp;

macro_rules! record_sizes {
    ($($name:ident: $slot:ty,)*) => {$(
        core::arch::global_asm!(
            concat!(".globl size_of_", stringify!($name)),
            concat!(".set size_of_", stringify!($name), ", {}"),
            const size_of::<$slot>(),
        );
    )*};
}

record_sizes! {
    Device: Device<Minimal>,
    QpSlot: QpSlot<Minimal>,
    ConnectionSlot: ConnectionSlot,
    ListenerSlot: ListenerSlot,
    PdSlot: PdSlot,
    KeySlot: KeySlot,
    CqSlot: CqSlot<Minimal>,
    SendSlot: SendSlot,
    ReceiveSlot: ReceiveSlot,
    Sge: Sge,
    ReplaySlot: ReplaySlot,
    CompletionSlot: CompletionSlot,
}

/// Calls all of the board, and runs smoltcp with one UDP socket, so that none of either is left out.
#[cortex_m_rt::entry]
fn main() -> ! {
    let mut network = network::start();
    let buffer = || udp::PacketBuffer::new(black_box(&mut [][..]), black_box(&mut [][..]));
    let mut storage = [SocketStorage::EMPTY];
    let mut sockets = SocketSet::new(&mut storage[..]);
    let handle = sockets.add(udp::Socket::new(buffer(), buffer()));
    black_box(host::seed());
    loop {
        let now = nfsrdma_smoltcp::timestamp(network::now());
        let socket = sockets.get_mut::<udp::Socket>(handle);
        socket.bind(black_box(9)).ok();
        socket.send(black_box(0), black_box((network::ADDRESS, 9))).ok();
        network.interface.poll(now, &mut network.card, black_box(&mut sockets));
        black_box(network.interface.poll_at(now, &sockets));
        network.card.sleep(black_box(None));
        host::print_line(black_box(""));
        host::print_number(black_box(""), stack::most_used());
    }
}
