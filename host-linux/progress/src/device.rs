//! What the progress thread needs of the device that it drives.

use std::time::Duration;

/// Something with a socket and timers.
pub trait Device: Send + 'static {
    /// What happens after a panic while the device is locked, which may have left it inconsistent.
    const ON_PANIC: OnPanic = OnPanic::Fail;

    /// How long the thread sleeps after a wake-up before it takes the lock.
    ///
    /// An application that makes one blocking call after another drives the device in those calls.
    /// The pause keeps the thread from contending for the lock on each of its packets.
    const WAKE_DELAY: Duration = Duration::from_millis(1);

    /// How long the thread keeps polling after a packet, as waking a thread costs more than a packet.
    const BUSY_POLL: Duration = Duration::ZERO;

    /// Processes the packets that have arrived, and returns whether there were any. The answer only
    /// tunes polling, so a device that cannot tell may return false.
    fn receive(&mut self) -> Result<bool, DeviceFailed>;

    /// Runs the timers, and transmits.
    fn flush(&mut self);

    /// Whether the last flush left packets to transmit.
    fn is_sending(&self) -> bool {
        false
    }

    /// How long until it must be driven again, if no packet arrives.
    fn timeout(&self) -> Option<Duration>;

    /// Whether it may have an event for the application.
    fn has_event(&self) -> bool {
        false
    }

    /// Whether the application leaves all the driving to the thread, which then has no
    /// [`Self::WAKE_DELAY`]. It is asked once.
    fn relies_on_thread(&self) -> bool {
        false
    }

    /// Wakes whoever waits for it, after a panic has made it unusable.
    fn on_panic(&mut self) {}
}

/// The device no longer works. The thread ends, so the device itself must report the error in the
/// application's next call.
#[derive(Clone, Copy, Debug)]
pub struct DeviceFailed;

/// How a panic is kept from leaving the application waiting for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnPanic {
    /// Every later call returns [`crate::Gone::Panicked`], and the ready descriptor stays readable.
    Fail,
    /// The process ends with a message. This is for an application that may wait on something else,
    /// such as its own memory, and so would never make the call that reports the error.
    Abort,
}
