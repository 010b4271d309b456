//! Client IDs, sessions and the reply cache.

use crate::xdr::{Arguments, Results};
use crate::{Server, Status};

const STALE_CLIENTID: u32 = 10022;
const BADSESSION: u32 = 10052;

#[derive(Clone, Default)]
struct Slot {
    sequence: u32,
    call: Vec<u8>,
    reply: Vec<u8>,
}

pub struct ClientRecord {
    id: u64,
    owner: Vec<u8>,
    verifier: u64,
    /// The session's ID is the client's, twice. This is empty until there is one.
    slots: Vec<Slot>,
}

#[derive(Clone, Copy)]
pub struct TakenSlot {
    client: usize,
    slot: usize,
    caches: bool,
}

pub enum Sequenced {
    New(TakenSlot),
    Replay(Vec<u8>),
}

impl Server {
    fn client(&self, id: u64) -> Option<usize> {
        self.clients.iter().position(|client| client.id == id)
    }

    pub(crate) fn sequence(
        &mut self,
        from: &mut Arguments<'_>,
        whole: &[u8],
        out: &mut Results,
    ) -> Result<Sequenced, u32> {
        let (id, _) = (from.long(), from.long());
        let [sequence, number, highest, caches] = [(); 4].map(|()| from.word());
        let client = self.client(id).ok_or(BADSESSION)?;
        let slots = &mut self.clients[client].slots;
        let is_lenient = !self.is_strict;
        assert!(is_lenient || number <= highest && highest as usize + 1 == slots.len());
        let slot = slots.get_mut(number as usize).ok_or(10053u32)?;
        if sequence == slot.sequence && !slot.reply.is_empty() {
            assert!(is_lenient || slot.call == whole, "a retransmission differs from its call");
            self.replays += 1;
            return Ok(Sequenced::Replay(slot.reply.clone()));
        }
        // A call of an old connection can come after later ones.
        if sequence != slot.sequence + 1 {
            assert!(is_lenient || sequence < slot.sequence, "a sequence ID was skipped");
            return Err(10063);
        }
        (slot.sequence, slot.call) = (sequence, whole.to_vec());
        out.long(id).long(id).words(&[sequence, number, highest, highest, 0]);
        Ok(Sequenced::New(TakenSlot { client, slot: number as usize, caches: caches == 1 }))
    }

    pub(crate) fn keep_reply(
        &mut self,
        TakenSlot { client, slot, caches }: TakenSlot,
        reply: &[u8],
    ) {
        const SEQUENCE_END: usize = 12 + 8 + 36;
        let mut kept = Results::default();
        match reply.get(SEQUENCE_END..SEQUENCE_END + 4).filter(|_| !caches) {
            // NFS4ERR_RETRY_UNCACHED_REP, for the second operation.
            Some(operation) => {
                kept.words(&[10068, 0, 2]).0.extend(&reply[12..SEQUENCE_END]);
                kept.0.extend(operation);
                kept.words(&[10068]);
            }
            None => kept.0.extend(reply),
        }
        self.clients[client].slots[slot].reply = kept.0;
    }

    pub(crate) fn session_operation(
        &mut self,
        operation: u32,
        from: &mut Arguments<'_>,
        out: &mut Results,
    ) -> Status {
        match operation {
            42 => {
                let (verifier, owner) = (from.long(), from.opaque().to_vec());
                from.take(12);
                self.clients.retain(|client| client.owner != owner || client.verifier == verifier);
                if self.clients.iter().all(|client| client.owner != owner) {
                    self.next_id += 1;
                    let (id, owner) = (self.next_id, owner.clone());
                    self.clients.push(ClientRecord { id, owner, verifier, slots: Vec::new() });
                }
                let client = self.clients.iter().find(|client| client.owner == owner).unwrap();
                out.long(client.id).words(&[1, 0x1_0000, 0, 0, 0, 0, 0, 0]);
            }
            43 => {
                let id = from.long();
                let client = self.client(id).ok_or(STALE_CLIENTID)?;
                let [sequence, _, _, call, reply, cached, operations, slots, _] =
                    [(); 9].map(|()| from.word());
                from.take(40);
                let slots = slots.min(self.faults.slots.unwrap_or(slots));
                self.clients[client].slots.resize(slots as usize, Slot::default());
                let [call, reply] =
                    [call, reply].map(|len| len.min(self.faults.longest.unwrap_or(len)));
                let channel = [0, call, reply, cached, operations, slots, 0];
                out.long(id).long(id).words(&[sequence, 0]).words(&channel).words(&channel);
            }
            44 => {
                let client = self.client(from.long()).ok_or(BADSESSION)?;
                from.long();
                self.clients[client].slots.clear();
            }
            57 => {
                let client = self.client(from.long()).ok_or(STALE_CLIENTID)?;
                assert!(self.clients.remove(client).slots.is_empty() || self.faults.delay > 0.0);
            }
            _ => assert_eq!(from.word(), 0),
        }
        Ok(())
    }
}
