//! The progress thread's real loop and the registry, in every order of their threads' steps. A lost
//! wake-up leaves every thread asleep, which loom reports as a deadlock.

use super::mock::{MockDevice, MockKernel, Progress};
use crate::{Device, Gone, Registry};
use loom::thread;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Runs `test` in every order that has at most `preemptions`, and prints the report's line for it.
/// `property` says what it shows, with its bounds in brackets.
fn explore(preemptions: usize, property: &str, test: impl Fn() + Send + Sync + 'static) {
    let start = std::time::Instant::now();
    let executions = Arc::new(AtomicU64::new(0));
    let counter = executions.clone();
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        counter.fetch_add(1, Relaxed);
        test();
    });
    let (executions, time) = (executions.load(Relaxed), start.elapsed());
    println!(
        "\nholds: {property} [{preemptions} preemptions]: {executions} executions, {time:.1?}"
    );
}

/// What a daemon's event loop does. Returns whether it got an event.
fn next_event(kernel: &MockKernel, progress: &Progress) -> Result<bool, Gone> {
    kernel.sleep_on_ready_fd();
    progress.with(|device| device.receive().is_ok() && device.take_completion())
}

/// Polls, so that the thread may go on standby, and then posts two sends. The second may be deferred.
fn poll_and_post_twice(progress: &Progress) {
    progress.poll(false, |_| false).unwrap();
    for _ in 0..2 {
        progress.post(|device| device.unsent += 1).unwrap();
    }
}

#[test]
fn the_thread_runs_every_timer_that_a_call_starts() {
    explore(4, "the thread runs every timer that a call starts [2 timers]", || {
        let kernel = MockKernel::new();
        let progress = kernel.start();
        for timers in 1..=2 {
            progress.with(MockDevice::start_timer).unwrap();
            kernel.sleep_until(|outside| outside.timers_run == timers);
        }
    });
}

#[test]
fn the_thread_receives_a_packet_that_arrives_after_the_last_call() {
    explore(
        4,
        "the thread receives while the application is away [1 poll, 1 call, 1 packet]",
        || {
            let kernel = MockKernel::new();
            let progress = kernel.start();
            progress.poll(false, |_| false).unwrap();
            progress.with(|device| device.calls += 1).unwrap();
            kernel.change(|outside| outside.packets += 1);
            kernel.sleep_until(|outside| outside.received == 1);
        },
    );
}

#[test]
fn a_muted_socket_is_watched_again_though_the_application_stops_polling() {
    static MUTED: AtomicBool = AtomicBool::new(false);
    explore(3, "a muted socket is watched again [2 polls, 1 post, 2 packets]", || {
        let kernel = MockKernel::new();
        let progress = kernel.start();
        // A packet that the thread finds on standby starts the backoff.
        progress.poll(false, |_| false).unwrap();
        kernel.change(|outside| outside.packets += 1);
        kernel.sleep_until(|outside| outside.received == 1);
        progress.post(|device| device.unsent += 1).unwrap();
        progress.poll(false, |_| false).unwrap();
        kernel.sleep_until(|outside| !outside.muted);
        kernel.change(|outside| outside.packets += 1);
        kernel.sleep_until(|outside| outside.received == 2);
        MUTED.fetch_or(kernel.change(|outside| outside.was_ever_muted), Relaxed);
    });
    assert!(MUTED.load(Relaxed), "no execution muted the socket");
}

#[test]
fn deferred_sends_are_transmitted_without_another_poll() {
    explore(
        4,
        "sends are transmitted though the application stops polling [1 poll, 2 posts]",
        || {
            let kernel = MockKernel::new();
            let progress = kernel.start();
            poll_and_post_twice(&progress);
            kernel.sleep_until(|outside| outside.sent == 2);
        },
    );
}

#[test]
fn deferred_sends_are_transmitted_before_their_queue_pair_is_destroyed() {
    explore(4, "a send is not lost to a destroy that follows it [1 poll, 2 posts]", || {
        let kernel = MockKernel::new();
        let progress = kernel.start();
        poll_and_post_twice(&progress);
        progress.with(|device| device.unsent = 0).unwrap();
        assert_eq!(kernel.change(|outside| outside.sent), 2);
    });
}

#[test]
fn a_completion_after_arming_raises_its_event() {
    explore(3, "arming after polling loses no completion [3 polls, 1 packet]", || {
        let kernel = MockKernel::new();
        let progress = kernel.start();
        progress.poll(false, |_| false).unwrap();
        progress.before_sleep(|device| device.armed = true).unwrap();
        let mut found = 0;
        let mut take = |device: &mut MockDevice| {
            found += std::mem::take(&mut device.completions);
            found > 0
        };
        progress.poll(true, &mut take).unwrap();
        kernel.change(|outside| outside.packets = 1);
        kernel.sleep_until(|outside| outside.cq_event);
        progress.poll(true, &mut take).unwrap();
        assert_eq!(found, 1);
    });
}

#[test]
fn the_ready_descriptor_is_readable_until_every_event_is_taken() {
    let property = "the ready descriptor is readable while events are left, whichever thread \
                    received their packets, and not afterwards [2 packets]";
    explore(4, property, || {
        let kernel = MockKernel::new().with_ready_fd();
        let progress = kernel.start();
        kernel.change(|outside| outside.packets += 2);
        for _ in 0..2 {
            assert_eq!(next_event(&kernel, &progress), Ok(true));
        }
        assert!(!kernel.change(|outside| outside.ready_timer));
    });
}

#[test]
fn without_the_thread_one_callers_timer_wakes_another_caller() {
    explore(4, "with no thread, one caller's timer wakes another's event loop [3 threads]", || {
        let kernel = MockKernel::new().with_ready_fd().without_thread();
        let progress = Arc::new(kernel.start());
        let calls: [fn(&mut MockDevice); 2] = [|_| (), MockDevice::start_timer];
        let callers = calls.map(|call| {
            let progress = progress.clone();
            thread::spawn(move || progress.with(call).unwrap())
        });
        // Either this thread runs the timer, or the other caller's flush does.
        kernel.sleep_until(|outside| outside.ready_timer || outside.timers_run == 1);
        progress.with(|_| ()).unwrap();
        assert_eq!(kernel.change(|outside| outside.timers_run), 1);
        callers.into_iter().for_each(|caller| caller.join().unwrap());
    });
}

#[test]
fn a_panic_wakes_the_application_and_fails_its_call() {
    explore(4, "a panic in the thread wakes the event loop, whose call fails [1 packet]", || {
        let kernel = MockKernel::new().with_ready_fd();
        let progress = kernel.start();
        progress.with(|device| device.panics_on_packet = true).unwrap();
        kernel.change(|outside| outside.packets += 1);
        kernel.sleep_until(|outside| outside.received == 1);
        assert_eq!(next_event(&kernel, &progress), Err(Gone::Panicked));
    });
}

#[test]
fn closing_ends_the_thread_and_loses_no_work() {
    let property = "closing ends the thread, and a concurrent call is either done or refused \
                    [1 call, 1 close]";
    explore(3, property, || {
        let progress = Arc::new(MockKernel::new().start());
        let other = progress.clone();
        let caller = thread::spawn(move || other.with(|device| device.calls += 1));
        let calls = progress.close().unwrap().calls;
        let expected = if calls == 1 { Ok(()) } else { Err(Gone::Closed) };
        assert_eq!(caller.join().unwrap(), expected);
    });
}

#[test]
fn one_of_two_closers_gets_the_device() {
    explore(3, "of two threads that close one handle, exactly one succeeds [3 threads]", || {
        let registry = Arc::new(Registry::default());
        let number = registry.insert(MockKernel::new().start());
        let close = move || registry.remove(number).and_then(|progress| progress.close()).is_some();
        let other = thread::spawn(close.clone());
        assert_ne!(close(), other.join().unwrap());
    });
}

#[test]
fn a_number_never_finds_another_object() {
    explore(5, "a handle's number never finds another object [2 threads, 3 objects]", || {
        let registry = Arc::new(Registry::default());
        let first = registry.insert('a');
        let shared = registry.clone();
        let other = thread::spawn(move || shared.remove(first).map(|_| shared.insert('b')));
        let third = registry.insert('c');
        assert!(registry.find(first).is_none_or(|found| *found == 'a'));
        let second = other.join().unwrap().unwrap();
        let found = [first, second, third].map(|number| registry.find(number).map(|found| *found));
        assert_eq!(found, [None, Some('b'), Some('c')]);
    });
}
