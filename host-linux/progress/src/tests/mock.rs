//! A kernel and a device for loom. The progress thread between them is the real one.

use crate::sync::{Mutex, lock};
use crate::{Device, DeviceFailed, Kernel, ProgressThread};
use loom::sync::Condvar;
use std::mem::take;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// What is outside the process: the descriptors' states, and what the peer has seen.
#[derive(Default)]
pub struct Outside {
    pub wakeup: bool,
    pub muted: bool,
    pub was_ever_muted: bool,
    /// The ready descriptor's timer is set. It then counts as expired, which loses no schedule,
    /// because loom may run its sleeper at any later moment.
    pub ready_timer: bool,
    /// Packets in the socket.
    pub packets: u8,
    pub received: u8,
    pub sent: u8,
    pub timers_run: u8,
    /// The descriptor of a completion channel is readable.
    pub cq_event: bool,
}

#[derive(Clone)]
pub struct MockKernel {
    outside: std::sync::Arc<(Mutex<Outside>, Condvar)>,
    thread: bool,
    ready_fd: bool,
}

pub type Progress = ProgressThread<MockDevice, MockKernel>;

impl MockKernel {
    pub fn new() -> Self {
        let outside = (Mutex::new(Outside::default()), Condvar::new()).into();
        Self { outside, thread: true, ready_fd: false }
    }

    pub fn with_ready_fd(self) -> Self {
        Self { ready_fd: true, ..self }
    }

    pub fn without_thread(self) -> Self {
        Self { thread: false, ..self }
    }

    pub fn start(&self) -> Progress {
        let device = MockDevice {
            kernel: self.clone(),
            unsent: 0,
            completions: 0,
            armed: false,
            flushes_until_timer: 0,
            calls: 0,
            panics_on_packet: false,
        };
        ProgressThread::start(device, self.clone()).unwrap()
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut Outside) -> R) -> R {
        let result = change(&mut lock(&self.outside.0));
        self.outside.1.notify_all();
        result
    }

    pub fn sleep_until(&self, done: impl Fn(&Outside) -> bool) {
        let mut outside = lock(&self.outside.0);
        while !done(&outside) {
            outside = self.outside.1.wait(outside).unwrap();
        }
    }

    pub fn sleep_on_ready_fd(&self) {
        self.sleep_until(|outside| outside.ready_timer || outside.packets > 0);
    }
}

impl Kernel for MockKernel {
    /// Time stands still, so that loom can repeat every execution.
    fn now(&self) -> Instant {
        static NOW: LazyLock<Instant> = LazyLock::new(Instant::now);
        *NOW
    }

    fn has_thread(&self) -> bool {
        self.thread
    }

    fn set_wakeup(&self, set: bool) {
        self.change(|outside| outside.wakeup = set);
    }

    /// A timeout passes at once, so only a wait without one can lose a wake-up.
    fn wait(&self, for_packets: bool, timeout: Option<Duration>) -> bool {
        if timeout.is_none() {
            self.sleep_until(|outside| {
                outside.wakeup || for_packets && !outside.muted && outside.packets > 0
            });
        }
        timeout.is_none()
    }

    fn set_muted(&self, muted: bool) {
        self.change(|outside| (outside.muted, outside.was_ever_muted) = (muted, true));
    }

    fn has_ready_fd(&self) -> bool {
        self.ready_fd
    }

    fn set_ready_after(&self, after: Option<Duration>) {
        self.change(|outside| outside.ready_timer = after.is_some());
    }
}

/// Each packet makes a completion.
pub struct MockDevice {
    kernel: MockKernel,
    pub unsent: u8,
    pub completions: u8,
    pub armed: bool,
    /// 0 if no timer runs.
    flushes_until_timer: u8,
    pub calls: u8,
    pub panics_on_packet: bool,
}

impl MockDevice {
    /// The timer outlasts the flush that ends this call, so something else must run it.
    pub fn start_timer(&mut self) {
        self.flushes_until_timer = 2;
    }

    pub fn take_completion(&mut self) -> bool {
        self.completions.checked_sub(1).map(|left| self.completions = left).is_some()
    }
}

impl Device for MockDevice {
    fn receive(&mut self) -> Result<bool, DeviceFailed> {
        let arrived = self.kernel.change(|outside| {
            outside.cq_event |= self.armed && outside.packets > 0;
            outside.received += outside.packets;
            take(&mut outside.packets)
        });
        if arrived > 0 && self.panics_on_packet {
            // Unlike `panic!`, this prints nothing in each of the executions.
            std::panic::resume_unwind(Box::new(()));
        }
        self.completions += arrived;
        Ok(arrived > 0)
    }

    fn flush(&mut self) {
        let sent = take(&mut self.unsent);
        let expired = self.flushes_until_timer == 1;
        self.flushes_until_timer = self.flushes_until_timer.saturating_sub(1);
        if sent > 0 || expired {
            self.kernel.change(|outside| {
                outside.sent += sent;
                outside.timers_run += u8::from(expired);
            });
        }
    }

    fn timeout(&self) -> Option<Duration> {
        (self.flushes_until_timer > 0).then_some(Duration::from_secs(1))
    }

    fn has_event(&self) -> bool {
        self.completions > 0
    }
}
