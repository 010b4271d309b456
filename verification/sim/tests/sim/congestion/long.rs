//! The window on a path that holds more than its limit.

use super::*;
use nfsrdma_core::Mtu;
use nfsrdma_sim::Bottleneck;
use std::time::Duration;

const LIMIT: u32 = 256 << 10;

/// The window in KiB after 32 MiB of WRITEs through 8 Gb/s, which holds 1 KB for each µs.
fn window_after(one_way_micros: u64, long_window_bytes: u32) -> u32 {
    let (mut net, flows) = flows_with(
        1,
        |settings| settings.mtu = Mtu::M4096,
        |config| (config.window_bytes, config.long_window_bytes) = (LIMIT, long_window_bytes),
    );
    let (a, b) = flows[0];
    net.log = None;
    net.faults.delay = Duration::from_micros(one_way_micros);
    net.faults.bottleneck = Some(Bottleneck::new(b.node, 8_000_000_000, 64 << 20));
    (0..8).for_each(|_| write(&mut net, (a, b), 4 << 20));
    net.run();
    assert_eq!((net.completions(a).len(), net.info(a).counters.packets_resent), (8, 0));
    net.info(a).window * 4
}

#[test]
fn the_window_grows_by_what_a_long_path_holds_and_not_by_its_queue() {
    assert_eq!(window_after(50, 16 << 20), 256);
    assert_eq!(window_after(1000, 0), 256);
    assert_eq!(window_after(1000, 1 << 20), 1024);
    let window = window_after(1000, 16 << 20);
    assert!((1900..3000).contains(&window), "{window}");
}
