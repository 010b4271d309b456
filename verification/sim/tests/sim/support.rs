//! What the tests share.

use nfsrdma_core::qp::QpEvent;
use nfsrdma_core::wire::{Header, Kind, Opcode, Packet, Syndrome};
use nfsrdma_core::*;
use nfsrdma_sim::{End, Network, Sent, Settings};

/// Default settings, changed.
pub fn settings(change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    change(&mut settings);
    settings
}

/// Two joined ends, with the packets logged.
pub fn pair(change: impl FnOnce(&mut Settings)) -> (Network, End, End) {
    let (mut net, a, b) = Network::pair(1, &settings(change));
    net.log = Some(Vec::new());
    (net, a, b)
}

/// Likewise, on devices with no path slots. The tests of a queue pair's own window, batches and
/// timers use these, so that the path's small first window and its turns do not hide them.
pub fn lone_pair(change: impl FnOnce(&mut Settings)) -> (Network, End, End) {
    lone_pair_with(&settings(change), |_| {})
}

/// Likewise, with the settings that `configure` leaves.
pub fn lone_pair_with(
    settings: &Settings,
    configure: impl Fn(&mut DeviceConfig),
) -> (Network, End, End) {
    let mut net = Network::new(1);
    net.congestion_control = false;
    let [a, b] = [(); 2].map(|()| {
        let node = net.add_node_with(4 << 20, &ObjectCounts::each(8), &configure);
        net.add_end(node, settings)
    });
    net.join(a, b, settings);
    net.log = Some(Vec::new());
    (net, a, b)
}

/// A lone pair with tail loss probes, which have not measured the round trip yet.
pub fn new_probing_pair(settings: &Settings) -> (Network, End, End) {
    lone_pair_with(settings, |config| config.early_resend = true)
}

/// Likewise, after one round trip at PSN 100, and with the packets logged.
pub fn probing_pair(settings: &Settings) -> (Network, End, End) {
    let (mut net, a, b) = new_probing_pair(settings);
    net.post(a, 0, Operation::Write(b.remote(0)), &[]);
    net.run();
    net.completions(a);
    net.log = Some(Vec::new());
    (net, a, b)
}

/// Bytes that differ with the seed and never repeat at a packet's distance.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Puts a pattern in an end's memory, and returns it.
pub fn fill(net: &mut Network, end: End, offset: usize, len: usize) -> Vec<u8> {
    let bytes = pattern((offset + len) as u64, len);
    net.memory(end)[offset..][..len].copy_from_slice(&bytes);
    bytes
}

/// The ID, kind and status of an end's completions, all of which must name its queue pair.
pub fn outcomes(net: &mut Network, end: End) -> Vec<(u64, WorkKind, Status)> {
    let completions = net.completions(end);
    assert!(completions.iter().all(|completion| completion.qp == end.qp));
    completions
        .iter()
        .map(|completion| (completion.id, completion.kind, completion.status))
        .collect()
}

/// The logged packets of one kind.
pub fn logged(net: &Network, kind: Kind) -> Vec<Sent> {
    net.log.iter().flatten().filter(|sent| sent.header().opcode.kind() == kind).cloned().collect()
}

/// Drops the first `times` packets whose header matches.
pub fn drop_first(net: &mut Network, mut times: u32, matches: impl Fn(&Header) -> bool + 'static) {
    net.drop_if(move |sent| {
        let dropped = times > 0 && matches(&sent.header());
        times -= u32::from(dropped);
        dropped
    });
}

/// The PSNs of the logged packets of one kind, counted from `first`.
pub fn psns(net: &Network, kind: Kind, first: u32) -> Vec<i32> {
    logged(net, kind).iter().map(|sent| sent.header().psn.distance_from(Psn::new(first))).collect()
}

pub fn word(net: &mut Network, end: End, offset: usize) -> u64 {
    u64::from_ne_bytes(net.memory(end)[offset..][..8].try_into().unwrap())
}

pub fn fetch_add(target: Remote, add: u64) -> Operation {
    Operation::FetchAdd { target, add }
}

/// The events of an end's queue pair.
pub fn qp_events(net: &mut Network, end: End) -> Vec<QpEvent> {
    let own = |event| {
        if let Event::Qp(qp, event) = event { (qp == end.qp).then_some(event) } else { None }
    };
    net.events(end.node).into_iter().filter_map(own).collect()
}

/// Hands `to` a packet that claims to be from `from`.
pub fn forge(
    net: &mut Network,
    (from, to): (End, End),
    opcode: u8,
    psn: u32,
    payload: &[u8],
    change: impl FnOnce(&mut Header),
) -> Result<(), DropReason> {
    let mut header = Header::new(Opcode::from_byte(opcode).unwrap(), to.qp.number(), Psn::new(psn));
    change(&mut header);
    net.inject(from.node, to.node, &Packet { header, payload })
}

/// Hands `to` an ACK or NAK that claims to be from `from`.
pub fn answer(
    net: &mut Network,
    ends: (End, End),
    psn: u32,
    syndrome: Syndrome,
) -> Result<(), DropReason> {
    forge(net, ends, 0x11, psn, &[], |header| header.syndrome = syndrome)
}

/// A shared receive queue of `depth` on a new node, and `N` joined pairs that receive from it.
/// Its buffers take the key of `owner`.
pub struct Shared<const N: usize> {
    pub net: Network,
    pub srq: Srq,
    pub owner: End,
    pub pairs: [(End, End); N],
}

impl<const N: usize> Shared<N> {
    pub fn new(depth: usize, change: impl FnOnce(&mut Settings)) -> Self {
        let (mut net, plain) = (Network::new(1), settings(change));
        let (senders, receivers) = (net.add_node(1 << 16), net.add_node(1 << 16));
        let owner = net.add_end(receivers, &plain);
        let srq = net
            .device(owner)
            .create_srq(owner.pd, &mut ReceiveStorage::allocate(depth, 1))
            .unwrap();
        let mut sharing = plain;
        sharing.srq = Some(srq);
        let pairs = [(); N].map(|()| {
            let (a, b) = (net.add_end(senders, &plain), net.add_end(receivers, &sharing));
            net.join(a, b, &plain);
            (a, b)
        });
        net.log = Some(Vec::new());
        Self { net, srq, owner, pairs }
    }

    pub fn post(&mut self, id: u64) {
        self.net
            .device(self.owner)
            .post_srq(self.srq, id, &[self.owner.sge(id as usize * 4096, 4096)])
            .unwrap();
    }
}
