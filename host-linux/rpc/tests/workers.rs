//! Workers that answer a server's calls, and a client that threads share, on loopback.

use nfsrdma_rpc::*;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

const ECHO: Procedure = Procedure { program: 7, version: 1, number: 1 };
const SHORT: Duration = Duration::from_millis(100);

fn next(server: &mut Server) -> (Request, Responder) {
    server.next_call(Some(Duration::from_secs(30))).unwrap().expect("a call").split()
}

fn echo((request, responder): (Request, Responder)) {
    let mut results = responder.results_buffer(request.arguments().len());
    results.copy_from_slice(request.arguments());
    responder.send_buffer(results).unwrap();
}

fn send(client: &SharedClient, arguments: impl Into<Bytes>) -> PendingCall {
    client.prepare(ECHO).arguments(arguments).send()
}

/// The client has been granted its credits.
fn pair(change: impl FnOnce(&mut Options)) -> (Server, SharedClient) {
    let address: SocketAddr = "127.0.0.1:20049".parse().unwrap();
    let mut options = Options::new(&Opaque { max_results: 1 << 20 });
    options.udp_port = 0;
    change(&mut options);
    let mut server = Server::bind(address, &options).unwrap();
    options.udp_port = server.udp_port();
    let client = SharedClient::connect(address, &options).unwrap();
    let first = send(&client, "");
    echo(next(&mut server));
    first.wait().unwrap();
    (server, client)
}

fn pattern(nth: usize, len: usize) -> Vec<u8> {
    (0..len).map(|n| (n % 251 + nth) as u8).collect()
}

#[test]
fn workers_answer_many_threads_in_any_order_while_the_server_waits() {
    let (mut server, client) = pair(|_| {});
    let lengths = [0, 4, 4100, 1 << 20, 70_000];
    thread::scope(|scope| {
        for nth in 0..8 {
            let client = client.clone();
            scope.spawn(move || {
                for arguments in lengths.map(|len| pattern(nth, len)) {
                    assert!(client.call(ECHO, arguments.clone()).unwrap().results() == arguments);
                }
            });
        }
        for nth in 0..8 * lengths.len() as u64 {
            let call = next(&mut server);
            scope.spawn(move || {
                thread::sleep(Duration::from_millis(nth * 7 % 20));
                echo(call);
            });
        }
    });
}

#[test]
fn sixteen_calls_for_a_mebibyte_are_in_flight_by_default() {
    let (mut server, client) = pair(|_| {});
    let pending = Vec::from_iter((0..16u32).map(|nth| send(&client, nth.to_be_bytes().to_vec())));
    let calls = Vec::from_iter((0..16).map(|_| next(&mut server)));
    for (request, responder) in calls.into_iter().rev() {
        responder.reply(Ok(&pattern(request.arguments()[3].into(), 1 << 20))).unwrap();
    }
    for (nth, call) in pending.iter().enumerate() {
        assert!(call.wait().unwrap().results() == pattern(nth, 1 << 20));
    }
}

#[test]
fn kept_calls_hold_nothing_up_and_outlast_the_server() {
    let (mut server, client) = pair(|options| options.chunk_memory = Some(5 << 20));
    let mut kept = Vec::new();
    for nth in 0..12 {
        let pending = send(&client, pattern(nth, 1 << 20));
        let (request, responder) = next(&mut server);
        responder.reply(Ok(&[])).unwrap();
        pending.wait().unwrap();
        kept.push(request);
    }
    drop((server, client));
    for (nth, request) in kept.iter().enumerate() {
        assert!(request.arguments() == pattern(nth, 1 << 20));
    }
}

#[test]
fn a_call_that_times_out_or_is_cancelled_leaves_the_others_alone() {
    let (mut server, client) = pair(|_| {});
    let late = client.prepare(ECHO).arguments("late").timeout(SHORT).send();
    let (cancelled, patient) = (send(&client, "gone"), send(&client, "kept"));
    let calls = [(); 3].map(|()| next(&mut server));
    assert!(matches!(late.wait(), Err(Error::Timeout(SHORT, _))));
    thread::scope(|scope| {
        scope.spawn(|| assert!(matches!(cancelled.wait(), Err(Error::Cancelled))));
        cancelled.cancel();
    });
    assert!(!patient.is_over());
    calls.into_iter().for_each(echo);
    assert_eq!(patient.wait().unwrap().results(), b"kept");
}

#[test]
fn a_call_that_never_got_a_credit_says_so_and_is_never_sent() {
    let (mut server, client) = pair(|options| options.credits = 1);
    let first = send(&client, "1st ");
    let held = next(&mut server);
    let error = client.prepare(ECHO).arguments("2nd ").timeout(SHORT).send().wait().unwrap_err();
    assert!(matches!(error, Error::NotSent(..)) && error.to_string().contains("credit"), "{error}");
    drop(send(&client, "3rd "));
    let _last = send(&client, "4th ");
    echo(held);
    first.wait().unwrap();
    assert_eq!(next(&mut server).0.arguments(), b"4th ");
}

#[test]
fn a_responder_ends_its_call_however_it_is_used() {
    let (mut server, client) = pair(|_| {});
    let mut outcome = |answer: fn(Responder)| {
        let pending = send(&client, "");
        answer(next(&mut server).1);
        pending.wait().unwrap_err()
    };
    assert!(matches!(outcome(drop), Error::Refused(Refusal::SystemError)));
    let of_another_call = |responder: Responder| {
        responder.send_vectored(&[ReplyHeader::encode(0, Ok(()), &mut [0; 32])]).unwrap_err();
    };
    assert!(matches!(outcome(of_another_call), Error::Refused(Refusal::SystemError)));
    let refused = outcome(|responder| responder.refuse().unwrap()).to_string();
    let too_long = outcome(|responder| drop(responder.reply(Ok(&vec![0; 2 << 20])).unwrap_err()));
    assert_eq!(too_long.to_string(), refused);
}

#[test]
fn the_end_of_a_server_fails_its_clients_calls_and_not_its_workers() {
    let (mut server, client) = pair(|_| {});
    let pending = send(&client, "");
    let call = next(&mut server);
    drop(server);
    echo(call);
    for outcome in [pending.wait(), client.call(ECHO, "")] {
        assert!(matches!(outcome, Err(Error::Ended(_))), "{outcome:?}");
    }
}
