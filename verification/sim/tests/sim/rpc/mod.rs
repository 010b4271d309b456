//! RPC-over-RDMA: our two ends together, and each against a bare queue pair that the test drives.

mod channel;
mod chunks;
mod credits;
mod ending;
mod faults;
mod lending;
mod limits;
mod nfs;
mod nfs_operations;

use crate::support::*;
use nfsrdma_core::rpc::header::{Body, Carriage, Header, Prefix, ReadSegment, Segment};
use nfsrdma_core::rpc::{CallFailure, Config, Event, Nfs, Role};
use nfsrdma_core::{Completion, Operation, Status, WorkKind};
use nfsrdma_sim::{End, Network, RpcEnd};

#[derive(Debug, PartialEq)]
enum Got {
    Call(Vec<u8>),
    Reply(Vec<u8>),
    Failed(u32, CallFailure),
    /// The reduced reply, and the position and length of its data.
    Direct(Vec<u8>, usize, usize),
}

fn config(role: Role, change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::new(role, &Nfs);
    change(&mut config);
    config
}

/// Runs the network and the engines until nothing more happens, and returns what each gave.
fn run_until_idle<const N: usize>(net: &mut Network, mut ends: [&mut RpcEnd; N]) -> [Vec<Got>; N] {
    let mut got = [const { Vec::new() }; N];
    loop {
        for (end, got) in ends.iter_mut().zip(&mut got) {
            end.complete(net);
            got.extend(std::iter::from_fn(|| {
                end.poll(net, |event| match event {
                    Event::Call(call) => Got::Call(call.to_vec()),
                    Event::Reply(reply) => Got::Reply(reply.to_vec()),
                    Event::Failed(xid, why) => Got::Failed(xid, why),
                    Event::DirectReply { reduced, position, len, .. } => {
                        Got::Direct(reduced.to_vec(), position, len)
                    }
                    other => panic!("{other:?}"),
                })
            }));
        }
        if !net.step() {
            return got;
        }
    }
}

/// Our client and our server, with no RNR retries: one message that finds no receive fails the
/// connection.
struct ClientServer {
    net: Network,
    client: RpcEnd,
    server: RpcEnd,
}

impl ClientServer {
    fn new(change: impl Fn(&mut Config)) -> Self {
        let mut net = Network::new(1);
        let configs = [Role::Client, Role::Server].map(|role| config(role, &change));
        let [mut client, mut server] = configs.map(|config| {
            let node = net.add_node_with(0, &nfsrdma_core::ObjectCounts::each(300), |_| {});
            RpcEnd::new(&mut net, node, &config)
        });
        client.engine.negotiate(&configs[1].private_data().encode());
        server.engine.negotiate(&configs[0].private_data().encode());
        net.join(client.end, server.end, &settings(|s| s.rnr_retry = 0));
        Self { net, client, server }
    }

    /// What the client got, and what the server got.
    fn run_until_idle(&mut self) -> [Vec<Got>; 2] {
        run_until_idle(&mut self.net, [&mut self.client, &mut self.server])
    }

    /// One RPC, whose call and reply must each arrive byte for byte.
    fn exchange(&mut self, call: &[u8], reply: &[u8]) {
        self.client.call(&mut self.net, call).unwrap();
        assert!(
            self.run_until_idle() == [vec![], vec![Got::Call(call.to_vec())]],
            "a call of {} bytes",
            call.len()
        );
        self.server.reply(&mut self.net, reply).unwrap();
        assert!(
            self.run_until_idle() == [vec![Got::Reply(reply.to_vec())], vec![]],
            "a reply of {} bytes",
            reply.len()
        );
    }
}

/// One engine, against a bare queue pair. The first 2 MiB of its memory are the test's.
struct RawPeer {
    net: Network,
    ours: RpcEnd,
    peer: End,
    sends: usize,
}

const BUFFERS: usize = 2 << 20;
const BUFFER: usize = 8192;

impl RawPeer {
    fn new(role: Role, change: impl FnOnce(&mut Config)) -> Self {
        let (mut net, config) = (Network::new(1), config(role, change));
        let (node, peer) = (net.add_node(0), net.add_node(4 << 20));
        let settings = settings(|s| s.rnr_retry = 0);
        let (mut ours, peer) = (RpcEnd::new(&mut net, node, &config), net.add_end(peer, &settings));
        let mut private_data = config.private_data();
        private_data.remote_invalidation = false;
        ours.engine.negotiate(&private_data.encode());
        (0..64).for_each(|nth| {
            net.post_receive(peer, nth, &[peer.sge(BUFFERS + nth as usize * BUFFER, BUFFER)])
        });
        net.join(ours.end, peer, &settings);
        net.log = Some(Vec::new());
        Self { net, ours, peer, sends: 0 }
    }

    fn segment(&self, offset: usize, length: usize) -> Segment {
        Segment { remote: self.peer.remote(offset), length: length as u32 }
    }

    /// Has the peer send these bytes, and returns what the engine makes of them.
    fn send(&mut self, message: &[u8]) -> Vec<Got> {
        self.sends += 1;
        let offset = BUFFERS + (64 + self.sends % 64) * BUFFER;
        self.net.memory(self.peer)[offset..][..message.len()].copy_from_slice(message);
        self.net.post(self.peer, 0, Operation::Send, &[self.peer.sge(offset, message.len())]);
        self.run_until_idle()
    }

    fn run_until_idle(&mut self) -> Vec<Got> {
        let [got] = run_until_idle(&mut self.net, [&mut self.ours]);
        got
    }

    /// The messages that the peer has received, with their completions.
    fn deliveries(&mut self) -> Vec<(Vec<u8>, Completion)> {
        assert_eq!(self.run_until_idle(), []);
        let (peer, completions) = (self.peer, self.net.completions(self.peer));
        assert!(completions.iter().all(|done| done.status == Status::Success), "{completions:?}");
        let received =
            completions.into_iter().filter(|done| done.kind == WorkKind::Receive).map(|done| {
                let offset = BUFFERS + done.id as usize * BUFFER;
                self.net.post_receive(peer, done.id, &[peer.sge(offset, BUFFER)]);
                (self.net.memory(peer)[offset..][..done.length as usize].to_vec(), done)
            });
        received.collect()
    }

    fn received(&mut self) -> Vec<Vec<u8>> {
        self.deliveries().into_iter().map(|(message, _)| message).collect()
    }

    fn answer(&mut self, reply: &[u8]) -> Vec<u8> {
        self.ours.reply(&mut self.net, reply).unwrap();
        let [message] = self.received().try_into().unwrap();
        message
    }
}

/// A transport header and what follows it inline.
#[derive(Clone, Debug, Default, PartialEq)]
struct Wire {
    xid: u32,
    credits: u32,
    nomsg: bool,
    reads: Vec<ReadSegment>,
    writes: Vec<Vec<Segment>>,
    reply: Option<Vec<Segment>>,
    inline: Vec<u8>,
}

impl Wire {
    fn of(message: &[u8]) -> Self {
        let xid = u32::from_be_bytes(message[..4].try_into().unwrap());
        Self { xid, credits: 32, inline: message.to_vec(), ..Self::default() }
    }

    fn encode(&self) -> Vec<u8> {
        let (mut header, Self { reads, writes, reply, .. }) = ([0; BUFFER], self.clone());
        let carriage = if self.nomsg { Carriage::Chunk } else { Carriage::Inline };
        let len = Prefix::new(self.xid, self.credits)
            .encode(carriage, reads, writes, reply, &mut header)
            .unwrap();
        [&header[..len], &self.inline].concat()
    }

    fn decode(message: &[u8]) -> Self {
        let Header { prefix, body: Body::Message(carriage, chunks), len, .. } =
            Header::parse(message).unwrap()
        else {
            panic!("not a call or reply: {message:?}")
        };
        Self {
            xid: prefix.xid,
            credits: prefix.credits,
            nomsg: carriage == Carriage::Chunk,
            reads: chunks.reads().collect(),
            writes: chunks.writes().map(|chunk| chunk.segments().collect()).collect(),
            reply: chunks.reply().map(|chunk| chunk.segments().collect()),
            inline: message[len..].to_vec(),
        }
    }
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn opaque(data: &[u8]) -> Vec<u8> {
    [&words(&[data.len() as u32]), data, &[0; 3][..data.len().wrapping_neg() % 4]].concat()
}

fn nfs_call(xid: u32, version: u32, procedure: u32, arguments: &[&[u8]]) -> Vec<u8> {
    [words(&[xid, 0, 2, Nfs::PROGRAM, version, procedure, 0, 0, 0, 0]), arguments.concat()].concat()
}

fn null(xid: u32) -> Vec<u8> {
    nfs_call(xid, 3, 0, &[])
}

fn success(xid: u32, results: &[&[u8]]) -> Vec<u8> {
    [words(&[xid, 1, 0, 0, 0, 0]), results.concat()].concat()
}

fn v3_read(xid: u32, count: usize) -> Vec<u8> {
    nfs_call(xid, 3, 6, &[&opaque(b"handle"), &words(&[0, 0, count as u32])])
}

fn v3_read_reply(xid: u32, data: &[u8]) -> Vec<u8> {
    success(xid, &[&words(&[0, 1]), &[7; 84], &words(&[data.len() as u32, 0]), &opaque(data)])
}

const GETATTR: [u32; 4] = [9, 2, 0x0010_011A, 0x00B0_A23A];

/// PUTFH, WRITE and GETATTR, and where the data starts.
fn v4_write(xid: u32, data: &[u8]) -> (Vec<u8>, usize) {
    let before = [&words(&[0, 0, 3, 22])[..], &opaque(b"handle"), &words(&[38]), &[5; 28]].concat();
    (nfs_call(xid, 4, 1, &[&before, &opaque(data), &words(&GETATTR)]), 40 + before.len() + 4)
}

/// SEQUENCE, PUTFH, READ and GETATTR.
fn v4_read(xid: u32, count: usize) -> Vec<u8> {
    let read = [&words(&[25])[..], &[5; 24], &words(&[count as u32])].concat();
    nfs_call(
        xid,
        4,
        1,
        &[
            &words(&[0, 1, 4, 53]),
            &[3; 32],
            &words(&[22]),
            &opaque(b"handle"),
            &read,
            &words(&GETATTR),
        ],
    )
}

fn v4_read_reply(xid: u32, data: &[u8]) -> Vec<u8> {
    let (sequence, getattr) = ([3; 36], [words(&[9, 0, 1, 0x1A]), opaque(&[9; 20])].concat());
    success(
        xid,
        &[
            &words(&[0, 0, 4, 53, 0]),
            &sequence,
            &words(&[22, 0, 25, 0, 1]),
            &opaque(data),
            &getattr,
        ],
    )
}

const ERR_CHUNK: [u32; 2] = [4, 2];
