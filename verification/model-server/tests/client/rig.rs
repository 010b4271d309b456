//! A client and the server on a simulated network.

use nfsrdma_core::cm::{ConnectionEvent, Offer, Target};
use nfsrdma_core::rpc::{self, NFS_PORT, Nfs, Role, SendError};
use nfsrdma_core::{Connection, Event, Listener, Mtu};
use nfsrdma_files::*;
use nfsrdma_model_server::Server;
use nfsrdma_sim::{Heap, Network, NodeId, RpcEnd};
use std::collections::VecDeque;
use std::time::Duration;

pub const MEMORY: usize = 1 << 20;
pub const WRITE: u32 = 38;
pub const COMMIT: u32 = 5;
pub const EXCHANGE_ID: u32 = 42;

/// What becomes of the calls that reach the server.
#[derive(Clone, Copy, PartialEq)]
pub enum Calls {
    Answered,
    /// They are run, and their replies are lost.
    RunSilently,
    Ignored,
}

pub struct Rig {
    pub net: Network,
    pub client: DeviceClient<Heap>,
    pub server: Server,
    pub calls: Calls,
    pub connections: u32,
    /// The most calls that the server has been given at one moment.
    pub deepest: usize,
    pub near: NodeId,
    far: NodeId,
    listener: Option<Listener>,
    peer: Option<(Connection, RpcEnd)>,
    replies: VecDeque<Vec<u8>>,
}

pub fn buffer(location: usize, len: usize) -> Buffer {
    Buffer { location: location as u64, len: len as u32 }
}

impl Rig {
    pub fn new() -> Self {
        Self::with(1, (8, 4), |_| {})
    }

    pub fn with(
        seed: u64,
        (requests, calls): (usize, usize),
        set: impl FnOnce(&mut Config<'_>),
    ) -> Self {
        let mut net = Network::new(seed);
        let (near, far) = (net.add_node(MEMORY + arena_len(calls)), net.add_node(0));
        let target = Target::new(net.route(near, far), NFS_PORT, Mtu::M1024);
        let mut config = Config::new(b"test", seed);
        config.max_transfer = 16 << 10;
        set(&mut config);
        let storage = ClientStorage::allocate(requests, calls);
        let client =
            DeviceClient::new(&mut net[near].device, &target, &config, storage, MEMORY as u64);
        let mut this = Self {
            client: client.unwrap(),
            net,
            server: Server::new(seed),
            calls: Calls::Answered,
            connections: 0,
            deepest: 0,
            near,
            far,
            listener: None,
            peer: None,
            replies: VecDeque::new(),
        };
        this.listen(true);
        this
    }

    pub fn listen(&mut self, is_on: bool) {
        let device = &mut self.net[self.far].device;
        self.listener.take().into_iter().for_each(|old| device.unlisten(old).unwrap());
        self.listener = is_on.then(|| device.listen(NFS_PORT, 4).unwrap());
    }

    pub fn memory(&mut self) -> &mut [u8] {
        &mut self.net[self.near].memory[..MEMORY]
    }

    pub fn disconnect(&mut self) {
        self.replies.clear();
        if let Some((connection, end)) = self.peer.take() {
            self.net[self.far].device.release(connection).unwrap();
            self.net.remove_end(end.end);
            self.net[self.far].memory.clear();
        }
    }

    pub fn restart(&mut self) {
        self.disconnect();
        self.server.restart();
    }

    fn accept(&mut self, connection: Connection) {
        self.disconnect();
        let mut config = rpc::Config::new(Role::Server, &Nfs);
        (config.credits, config.max_message, config.chunk_memory) = (8, 32 << 10, 128 << 10);
        let mut end = RpcEnd::new(&mut self.net, self.far, &config);
        let device = &mut self.net[self.far].device;
        end.engine.negotiate(device.connection_info(connection).unwrap().private_data);
        let private_data = config.private_data().encode();
        let mut offer = Offer::default();
        (offer.private_data, offer.initiator_depth) = (&private_data, 4);
        device.accept(connection, end.end.qp, &offer).ok();
        self.peer = Some((connection, end));
        self.connections += 1;
    }

    fn serve(&mut self) {
        for event in self.net.events(self.far) {
            if let Event::Connection(connection, ConnectionEvent::Requested(_)) = event {
                self.accept(connection);
            }
        }
        let Some((_, end)) = &mut self.peer else { return };
        end.complete(&mut self.net);
        let take = |event: rpc::Event<'_>| match event {
            rpc::Event::Call(call) => call.to_vec(),
            other => panic!("{other:?}"),
        };
        let calls = Vec::from_iter(std::iter::from_fn(|| end.poll(&mut self.net, take)));
        self.deepest = self.deepest.max(calls.len());
        for call in calls.iter().filter(|_| self.calls != Calls::Ignored) {
            let reply = self.server.answer(call);
            self.replies.extend((self.calls == Calls::Answered).then_some(reply));
        }
        while let Some(reply) = self.replies.front() {
            match end.reply(&mut self.net, reply) {
                Err(SendError::Busy) => break,
                Ok(()) | Err(SendError::ConnectionLost) => drop(self.replies.pop_front()),
                Err(error) => panic!("{error}"),
            }
        }
        if end.engine.is_lost() {
            self.disconnect();
        }
    }

    fn drive(&mut self) {
        let (now, node) = (self.net.now(), &mut self.net[self.near]);
        self.client.drive(now, &mut node.device, &mut node.memory[..]);
    }

    /// Goes to the next packet or deadline, but no further than `limit`. The client is driven at no
    /// other time, so one that forgets a timer stalls.
    pub fn step(&mut self, limit: Duration) {
        self.drive();
        self.net.transmit();
        let now = self.net.now();
        let wait = self.client.deadline().map(|deadline| {
            assert!(deadline > now, "the client would spin");
            deadline.since(now)
        });
        let next = self.net.next_event().map(|time| time.since(now));
        self.net.run_for([wait, next].into_iter().flatten().fold(limit, Duration::min));
        self.serve();
        self.drive();
    }

    pub fn run_for(&mut self, time: Duration) {
        let start = self.net.now();
        while let Some(left) = time.checked_sub(self.since(start)).filter(|left| !left.is_zero()) {
            self.step(left);
        }
    }

    pub fn since(&self, start: nfsrdma_core::Instant) -> Duration {
        self.net.now().since(start)
    }

    pub fn run_until(&mut self, mut is_reached: impl FnMut(&mut Self) -> bool) {
        let start = self.net.now();
        while !is_reached(self) {
            self.step(Duration::from_secs(3600));
            assert!(self.since(start) < Duration::from_secs(3600), "{:?}", self.client);
        }
    }

    pub fn try_submit(&mut self, id: u64, request: Request<'_>) -> Result<(), SubmitError> {
        self.client.submit(&mut self.net[self.near].memory[..MEMORY], id, &request)
    }

    pub fn submit(&mut self, request: Request<'_>) {
        self.try_submit(0, request).unwrap();
    }

    pub fn wait(&mut self) -> Result<Outcome, Error> {
        let mut done = None;
        self.run_until(|rig| {
            done = rig.client.poll();
            done.is_some()
        });
        done.unwrap().result
    }

    pub fn run(&mut self, request: Request<'_>) -> Result<Outcome, Error> {
        self.submit(request);
        self.wait()
    }

    pub fn look_up(&mut self, path: &str) -> Result<Outcome, Error> {
        self.run(Request::Lookup { from: &Handle::ROOT, path: path.as_bytes() })
    }

    pub fn create(&mut self, name: &str) -> Handle {
        self.run(create(name)).unwrap().handle
    }

    /// Checks that the server can reach no buffer: the only key is the arena's.
    pub fn assert_nothing_is_exposed(&self) {
        assert_eq!(self.net[self.near].device.usage().keys, 1);
    }
}

pub fn create(name: &str) -> Request<'_> {
    Request::Create {
        directory: &Handle::ROOT,
        name: name.as_bytes(),
        mode: 0o640,
        exclusive: true,
    }
}
