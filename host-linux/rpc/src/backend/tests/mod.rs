//! The kernel backend on a stand-in for an mlx4 card, with the software device as its peer.

mod choice;
mod endings;
mod fabric;
mod keys;
mod lending;
mod liveness;
mod shortages;
mod threads;
mod transfers;

use crate::*;
use nfsrdma_core::Timeout;
use nfsrdma_verbs_double::{Card, MACHINE, Model, NAME, free_address};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

const ECHO: Procedure = Procedure { program: 7, version: 1, number: 1 };
const LIMIT: Duration = Duration::from_secs(30);

/// For an endpoint at `address`: on the card if that is its address.
fn options(card: &Card, address: IpAddr) -> Options {
    let mut options = Options::new(&Opaque { max_results: 1 << 20 });
    options.machine = MACHINE;
    options.bind = Some(address);
    options.max_connections = 8;
    if address == card.address() {
        options.device = NAME.into();
    }
    options
}

#[track_caller]
fn says(outcome: impl ToString, text: &str) {
    let outcome = outcome.to_string();
    assert!(outcome.contains(text), "{outcome}");
}

fn call(xid: u32, len: usize) -> Vec<u8> {
    let arguments = (0..len).map(|n| (n % 251) as u8 ^ xid as u8);
    CallHeader::encode(xid, ECHO).into_iter().chain(arguments).collect()
}

fn echo(call: &[u8]) -> Vec<u8> {
    let header = CallHeader::parse(call).unwrap();
    [ReplyHeader::encode(header.xid, Ok(()), &mut [0; 32]), &call[header.len..]].concat()
}

/// An endpoint, and the events that it has given.
struct Side {
    endpoint: Endpoint,
    requests: Vec<ConnectionId>,
    connected: Vec<ConnectionId>,
    ended: Vec<(ConnectionId, Error)>,
    accepts: bool,
}

impl Side {
    fn new(endpoint: Endpoint) -> Self {
        let (requests, connected, ended) = Default::default();
        Self { endpoint, requests, connected, ended, accepts: true }
    }

    fn drive(&mut self) {
        self.endpoint.wait(Some(Duration::from_micros(500))).unwrap();
        self.endpoint.drive().unwrap();
        while let Some(event) = self.endpoint.next_event() {
            match event {
                EndpointEvent::Request(id) if self.accepts => {
                    if let Err(error) = self.endpoint.accept(id) {
                        self.ended.push((id, error));
                    }
                }
                EndpointEvent::Request(id) => self.requests.push(id),
                EndpointEvent::Connected(id) => self.connected.push(id),
                EndpointEvent::Ended(id, error) => self.ended.push((id, error)),
                EndpointEvent::Ready(_) => {}
            }
        }
    }

    /// Runs this side alone.
    fn until<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        eventually(|| {
            self.drive();
            done(self)
        })
    }

    fn next_end(&mut self) -> Error {
        self.until(|side| side.ended.pop()).1
    }

    /// The next message's bytes, or the failure.
    fn take(&mut self, id: ConnectionId) -> Option<Result<Vec<u8>, CallFailure>> {
        self.endpoint.receive(id, |message| match message {
            Message::Call(bytes) | Message::Reply(bytes) => Ok(bytes.to_vec()),
            Message::Failed(_, failure) => Err(failure),
            other => panic!("{other:?}"),
        })
    }
}

fn eventually<T>(mut done: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = done() {
            return result;
        }
        assert!(start.elapsed() < LIMIT, "it never happened");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum CardIs {
    Client,
    Server,
    Both,
    Neither,
}

struct Pair {
    client: Side,
    server: Side,
    address: SocketAddr,
    serving: Options,
}

impl Pair {
    fn new(card: &Card, role: CardIs, change: impl Fn(&mut Options)) -> Self {
        Self::with(card, role, |calling, serving| [calling, serving].into_iter().for_each(change))
    }

    /// `change` gets the client's options, and the server's.
    fn with(card: &Card, role: CardIs, change: impl FnOnce(&mut Options, &mut Options)) -> Self {
        let [mut calling, mut serving] = [CardIs::Client, CardIs::Server].map(|end| {
            let on_card = role == end || role == CardIs::Both;
            options(card, if on_card { card.address() } else { free_address() })
        });
        // The card's port carries no more.
        calling.mtu = if role == CardIs::Server { Mtu::M2048 } else { calling.mtu };
        change(&mut calling, &mut serving);
        let address = SocketAddr::new(serving.bind.unwrap(), NFS_PORT);
        let server = Side::new(Endpoint::listen(address, &serving).unwrap());
        let client = Side::new(Endpoint::client(address.ip(), &calling).unwrap());
        Self { client, server, address, serving }
    }

    fn until<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        eventually(|| {
            self.client.drive();
            self.server.drive();
            done(self)
        })
    }

    /// Runs both sides for a while.
    fn run_for(&mut self, time: Duration) {
        let start = Instant::now();
        self.until(|_| (start.elapsed() > time).then_some(()));
    }

    /// A new connection, as the client and the server know it.
    fn connect(&mut self) -> (ConnectionId, ConnectionId) {
        let id = self.client.endpoint.connect(self.address).unwrap();
        self.until(|pair| pair.client.connected.pop());
        (id, self.until(|pair| pair.server.connected.pop()))
    }

    /// Has calls of these lengths echoed, as many at once as may be.
    fn echo(&mut self, (client, server): (ConnectionId, ConnectionId), lengths: &[usize]) {
        let mut sent = 0;
        let mut answered = 0;
        let mut reply = None::<Vec<u8>>;
        self.until(|pair| {
            while let Some(&len) = lengths.get(sent) {
                match pair.client.endpoint.call(client, &call(sent as u32, len)) {
                    Err(SendError::Busy) => break,
                    result => sent += result.map(|()| 1).unwrap(),
                }
            }
            while let Some(next) =
                reply.take().or_else(|| Some(echo(&pair.server.take(server)?.unwrap())))
            {
                match pair.server.endpoint.reply(server, &next) {
                    Err(SendError::Busy) => reply = Some(next),
                    result => result.unwrap(),
                }
                if reply.is_some() {
                    break;
                }
            }
            while let Some(got) = pair.client.take(client) {
                assert!(got.unwrap() == echo(&call(answered as u32, lengths[answered])));
                answered += 1;
            }
            (answered == lengths.len()).then_some(())
        });
    }
}
