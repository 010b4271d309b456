//! A monotonic clock that counts SysTick's interrupts.

use core::cell::Cell;
use core::task::Waker;
use cortex_m::interrupt::{self, Mutex};
use cortex_m::peripheral::SYST;
use cortex_m::peripheral::syst::SystClkSource;

const PROCESSOR_HZ: u32 = 25_000_000;
const TICK_HZ: u32 = 1000;

// A Cortex-M has no 64-bit atomics.
static NANOS: Mutex<Cell<u64>> = Mutex::new(Cell::new(0));
static WAKER: Mutex<Cell<Option<Waker>>> = Mutex::new(Cell::new(None));

pub(super) fn start(mut timer: SYST) {
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(PROCESSOR_HZ / TICK_HZ - 1);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();
}

/// Nanoseconds since the start, in steps of one tick.
pub fn nanos() -> u64 {
    interrupt::free(|section| NANOS.borrow(section).get())
}

/// Has the next tick wake a task of an async executor. One task at a time can use it.
#[allow(dead_code, reason = "only an async application calls it")]
pub fn wake_at_next_tick(waker: &Waker) {
    interrupt::free(|section| WAKER.borrow(section).set(Some(waker.clone())));
}

#[cortex_m_rt::exception]
fn SysTick() {
    const TICK_NANOS: u64 = 1_000_000_000 / TICK_HZ as u64;
    interrupt::free(|section| NANOS.borrow(section).update(|nanos| nanos + TICK_NANOS));
    if let Some(waker) = interrupt::free(|section| WAKER.borrow(section).take()) {
        waker.wake();
    }
}
