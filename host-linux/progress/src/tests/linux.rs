//! The thread's signal mask, its sleep and its handling of panics, with real threads and descriptors.

use crate::signals::SYNCHRONOUS;
use crate::{Descriptors, Device, DeviceFailed, Gone, Kernel, OnPanic, ProgressThread};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::{Duration, Instant};

const LIMIT: Duration = Duration::from_secs(20);

/// Calls `on_packet` for each datagram.
struct Socket<const ABORTS: bool> {
    socket: UnixDatagram,
    on_packet: Box<dyn FnMut() + Send>,
}

impl<const ABORTS: bool> Device for Socket<ABORTS> {
    const ON_PANIC: OnPanic = if ABORTS { OnPanic::Abort } else { OnPanic::Fail };

    fn receive(&mut self) -> Result<bool, DeviceFailed> {
        Ok(self.socket.recv(&mut [0]).map(|_| (self.on_packet)()).is_ok())
    }

    fn flush(&mut self) {}

    fn timeout(&self) -> Option<Duration> {
        None
    }
}

/// Returns the thread, its ready descriptor and the socket of its peer.
fn start<const ABORTS: bool>(
    on_packet: impl FnMut() + Send + 'static,
) -> (ProgressThread<Socket<ABORTS>>, RawFd, UnixDatagram) {
    let (socket, peer) = UnixDatagram::pair().unwrap();
    socket.set_nonblocking(true).unwrap();
    let mut descriptors = Descriptors::new(socket.as_fd()).with_thread().unwrap();
    let ready = descriptors.add_ready_fd().unwrap();
    let device = Socket { socket, on_packet: Box::new(on_packet) };
    (ProgressThread::start(device, descriptors).unwrap(), ready, peer)
}

fn becomes_readable(fd: RawFd, within: Duration) -> bool {
    let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: `entry` is one pollfd, and outlives the call.
    unsafe { libc::poll(&mut entry, 1, within.as_millis() as _) == 1 }
}

fn blocked_signals() -> Vec<libc::c_int> {
    // SAFETY: all zeros is a valid sigset_t, and both calls only get pointers to that local.
    unsafe {
        let mut mask = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
        (1..32).filter(|signal| libc::sigismember(&mask, *signal) == 1).collect()
    }
}

#[test]
fn the_thread_blocks_every_signal_but_the_synchronous_ones() {
    let before = blocked_signals();
    let (report, reported) = mpsc::channel();
    let (_progress, _, peer) = start::<false>(move || report.send(blocked_signals()).unwrap());
    assert_eq!(blocked_signals(), before);
    peer.send(&[0]).unwrap();
    let blocked = reported.recv_timeout(LIMIT).unwrap();
    assert!(!blocked.contains(&libc::SIGSEGV) && !blocked.contains(&libc::SIGBUS));
    let open =
        |signal| SYNCHRONOUS.contains(&signal) || [libc::SIGKILL, libc::SIGSTOP].contains(&signal);
    assert_eq!(blocked, (1..32).filter(|signal| !open(*signal)).collect::<Vec<_>>());
}

#[test]
fn a_panic_in_the_thread_fails_a_blocked_call_and_every_later_one() {
    let (entered, has_entered) = mpsc::channel();
    let (progress, ready, peer) = start::<false>(move || {
        entered.send(()).unwrap();
        std::thread::sleep(Duration::from_millis(50));
        panic!("a planted bug");
    });
    peer.send(&[0]).unwrap();
    has_entered.recv_timeout(LIMIT).unwrap();
    assert_eq!(progress.with(|_| ()), Err(Gone::Panicked));
    assert!(becomes_readable(ready, LIMIT));
    assert_eq!(progress.poll(false, |_| true), Err(Gone::Panicked));
    assert!(progress.close().is_some());
}

#[test]
fn a_panic_in_one_call_wakes_the_event_loop_of_another_thread() {
    let (progress, ready, _peer) = start::<false>(|| ());
    assert!(!becomes_readable(ready, Duration::ZERO));
    assert!(catch_unwind(AssertUnwindSafe(|| progress.with(|_| panic!("a planted bug")))).is_err());
    assert!(becomes_readable(ready, LIMIT));
    assert_eq!(progress.with(|_| ()), Err(Gone::Panicked));
}

#[test]
fn a_panic_in_the_thread_can_abort_the_process_with_a_message() {
    const IN_CHILD: &str = "NFSRDMA_TEST_ABORT";
    if std::env::var_os(IN_CHILD).is_some() {
        // SAFETY: it takes no pointer. It keeps the abort from writing a core file.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        let (_progress, _, peer) = start::<true>(|| panic!("a planted bug"));
        peer.send(&[0]).unwrap();
        std::thread::sleep(LIMIT);
        return;
    }
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--nocapture", "can_abort_the_process"])
        .env(IN_CHILD, "1")
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&child.stderr);
    assert_eq!(child.status.signal(), Some(libc::SIGABRT), "{log}");
    assert!(log.contains("a planted bug") && log.contains("the process is aborted"), "{log}");
}

#[test]
fn each_sleep_lasts_its_own_time_whatever_the_one_before_has_left_running() {
    let (socket, _peer) = UnixDatagram::pair().unwrap();
    let descriptors = Descriptors::new(socket.as_fd()).with_thread().unwrap();
    let millis = Duration::from_millis;
    for (before, own) in
        [(millis(10), millis(60)), (LIMIT * 2, millis(10)), (millis(0), millis(10))]
    {
        descriptors.set_wakeup(true);
        assert!(descriptors.wait(true, Some(before)));
        descriptors.set_wakeup(false);
        let start = Instant::now();
        assert!(!descriptors.wait(true, Some(own)));
        assert!((own..LIMIT).contains(&start.elapsed()), "{own:?} after {before:?}");
    }
    // The last one's timer has expired, and must not end a sleep that has no limit.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(millis(30));
            descriptors.set_wakeup(true);
        });
        assert!(descriptors.wait(true, None));
    });
}

#[test]
fn a_packet_ends_a_sleep_only_once_the_socket_is_no_longer_muted() {
    let (socket, peer) = UnixDatagram::pair().unwrap();
    let descriptors = Descriptors::new(socket.as_fd()).with_thread().unwrap();
    let descriptors = descriptors.with_muting().unwrap();
    descriptors.set_muted(true);
    peer.send(&[0]).unwrap();
    assert!(!descriptors.wait(true, Some(Duration::from_millis(10))));
    std::thread::scope(|scope| {
        let sleeper = scope.spawn(|| descriptors.wait(true, Some(LIMIT)));
        std::thread::sleep(Duration::from_millis(10));
        descriptors.set_muted(false);
        assert!(sleeper.join().unwrap());
    });
}
