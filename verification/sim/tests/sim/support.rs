//! What the tests share.

use nfsrdma_core::wire::{Header, Kind};
use nfsrdma_core::{Status, WorkKind};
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
