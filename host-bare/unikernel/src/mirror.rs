//! The RPC program of examples/c/host/mirror.x, for one client at a time on port 20049. REVERSE returns
//! up to 1 MiB backwards, and QUIT stops the unikernel once its client has disconnected.

use crate::Failed;
use crate::host::Host;
use crate::machine::say;
use core::mem::take;
use nfsrdma_core::cm::{ConnectionEvent, Offer};
use nfsrdma_core::qp::{self, Attributes, QpStorage};
use nfsrdma_core::rpc::message::{CallHeader, Procedure, Refusal, ReplyHeader, identify};
use nfsrdma_core::rpc::{self, Config, DeviceChannel, Engine, NFS_PORT, Opaque, Role, SendError};
use nfsrdma_core::storage::*;
use nfsrdma_core::wire::Service;
use nfsrdma_core::*;

const PROGRAM: u32 = 0x2000_0002;
const MAX_MESSAGE: usize = (1 << 20) + 1024;
const CREDITS: usize = 4;
const SENDS: usize = 32;
const CONFIG: Config = {
    let mut config = Config::new(Role::Server, &Opaque { max_results: MAX_MESSAGE as u32 });
    (config.credits, config.back_credits, config.send_depth) = (CREDITS as u16, 0, SENDS as u16);
    (config.max_message, config.chunk_memory) = (MAX_MESSAGE as u32, 9 << 17);
    config
};
/// The engine's arena, and then the reply that is being sent.
pub const MEMORY: usize = CONFIG.arena_len() + MAX_MESSAGE;

/// Writes the reply to a call, and returns its length and whether the call was QUIT.
fn answer(call: &[u8], reply: &mut [u8]) -> (usize, bool) {
    let header = CallHeader::parse(call);
    let arguments = header.map_or(&[][..], |header| &call[header.len..]);
    let blob = arguments.split_first_chunk().and_then(|(len, rest)| {
        rest.get(..u32::from_be_bytes(*len) as usize).filter(|blob| blob.len() <= 1 << 20)
    });
    let procedure = header.map(|header| header.procedure);
    let outcome = match procedure {
        Some(Procedure { program: PROGRAM, version: 1, number }) => match number {
            0 | 2 => Ok(None),
            1 => blob.map(Some).ok_or(Refusal::GarbageArguments),
            _ => Err(Refusal::NoProcedure),
        },
        Some(Procedure { program: PROGRAM, .. }) => Err(Refusal::NoVersion(1, 1)),
        Some(_) => Err(Refusal::NoProgram),
        None => Err(Refusal::RpcVersion),
    };
    let (xid, room) = (identify(call).map_or(0, |(xid, _)| xid), &mut [0; 32]);
    let start = ReplyHeader::encode(xid, outcome.map(drop), room);
    let mut len = start.len();
    reply[..len].copy_from_slice(start);
    if let Ok(Some(blob)) = outcome {
        let length = (blob.len() as u32).to_be_bytes();
        let results = length.iter().chain(blob.iter().rev()).chain(&[0; 3]);
        reply[len..].iter_mut().zip(results).for_each(|(to, from)| *to = *from);
        len += 4 + blob.len().next_multiple_of(4);
    }
    (len, outcome.is_ok() && procedure.is_some_and(|procedure| procedure.number == 2))
}

struct Client {
    connection: Connection,
    qp: Qp,
    engine: Engine<&'static mut [rpc::Slot]>,
    /// The length of a reply that the engine could not take yet, or 0.
    unsent: usize,
}

struct Server {
    pd: Pd,
    cq: Cq,
    key: Key,
    /// These two are kept here while there is no client.
    queues: QpStorage<Static>,
    slots: &'static mut [rpc::Slot],
    client: Option<Client>,
    has_quit: bool,
}

impl Server {
    fn new(device: &mut Device<Static>) -> Result<Self, Error> {
        let mut queues = QpStorage::<Static>::default();
        (queues.sends, queues.send_sges) = (lend![SendSlot; SENDS], lend![Sge; SENDS]);
        queues.receives =
            ReceiveStorage { slots: lend![ReceiveSlot; CREDITS], sges: lend![Sge; CREDITS] };
        let mut completions: &mut [_] = lend![CompletionSlot; SENDS + CREDITS];
        let pd = device.create_pd()?;
        let cq = device.create_cq(&mut completions, Overflow::Wait)?;
        let key =
            device.register(pd, Region::new(0, CONFIG.arena_len() as u64, Access::LOCAL_WRITE))?;
        device.listen(NFS_PORT, 1)?;
        Ok(Self {
            pd,
            cq,
            key,
            queues,
            slots: lend![rpc::Slot; CREDITS],
            client: None,
            has_quit: false,
        })
    }

    fn channel<'a>(
        &self,
        device: &'a mut Device<Static>,
        qp: Qp,
        arena: &'a mut [u8],
    ) -> DeviceChannel<'a, Static> {
        DeviceChannel { device, qp, pd: self.pd, arena, location: 0, key: self.key }
    }

    /// A client that has lost power sends no DREQ, so a new one replaces the old.
    fn accept(&mut self, host: &mut Host, connection: Connection) -> Result<(), Error> {
        let device = &mut host.device;
        self.close(device)?;
        let qp =
            device.create_qp(&qp::Config::new(Service::Rc, self.pd, self.cq), &mut self.queues)?;
        device.modify_qp(qp, &Attributes::init(Access::empty()))?;
        let mut engine = Engine::new(&CONFIG, take(&mut self.slots))?;
        engine.start(&mut self.channel(device, qp, host.memory))?;
        engine.negotiate(device.connection_info(connection)?.private_data);
        self.client = Some(Client { connection, qp, engine, unsent: 0 });
        let private_data = CONFIG.private_data().encode();
        let mut offer = Offer::default();
        (offer.private_data, offer.responder_resources, offer.initiator_depth) =
            (&private_data, 0, 4);
        // The client may have given up, or asked for another type of queue pair.
        device.accept(connection, qp, &offer).or_else(|_| self.close(device))
    }

    fn close(&mut self, device: &mut Device<Static>) -> Result<(), Error> {
        let Some(client) = self.client.take() else { return Ok(()) };
        device.release(client.connection)?;
        self.queues = device.destroy_qp(client.qp)?;
        self.slots = client.engine.into_slots();
        while device.poll_cq(self.cq)?.is_some() {}
        Ok(())
    }

    fn serve_client(&mut self, host: &mut Host) -> Result<(), Error> {
        let Some(qp) = self.client.as_ref().map(|client| client.qp) else { return Ok(()) };
        let (arena, reply) = host.memory.split_at_mut(CONFIG.arena_len());
        let channel = &mut self.channel(&mut host.device, qp, arena);
        let Some(Client { engine, unsent, .. }) = &mut self.client else { return Ok(()) };
        while let Some(done) = channel.device.poll_cq(self.cq)? {
            engine.on_completion(
                channel,
                done.id as u32,
                (done.status == Status::Success).then_some(done.length),
            );
        }
        while *unsent == 0 || engine.reply(channel, &reply[..*unsent]) != Err(SendError::Busy) {
            *unsent = 0;
            let Some(rpc::Event::Call(call)) = engine.poll(channel) else { break };
            let (len, is_quit) = answer(call, reply);
            (*unsent, self.has_quit) = (len, self.has_quit || is_quit);
        }
        if engine.is_lost() { self.close(&mut host.device) } else { Ok(()) }
    }
}

pub fn serve(host: &mut Host) -> Result<(), Failed> {
    // No client is to see what the job has left there.
    host.memory.fill(0);
    let mut server = Server::new(&mut host.device)?;
    say(format_args!("listening"));
    while !server.has_quit || server.client.is_some() {
        host.wait(None)?;
        while let Some(event) = host.device.poll_event() {
            if let Event::Connection(connection, ConnectionEvent::Requested(_)) = event {
                server.accept(host, connection)?;
            }
        }
        // A connection that ends flushes its receives, which the engine notices.
        server.serve_client(host)?;
    }
    Ok(())
}
