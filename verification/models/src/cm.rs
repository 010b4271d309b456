//! One connection's life, with either side free to end it in any state.

use crate::explore::{Run, System, Verdict, rule};
use crate::link::{Link, Weather, route};
use nfsrdma_core::cm::{ConnectionEvent, Offer, State, Target};
use nfsrdma_core::qp::{self, Capacity};
use nfsrdma_core::{Connection, Event, Listener, Mtu};

const PORT: u16 = 7;
const SERVER: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Link(Weather),
    Accept,
    Reject,
    Disconnect(usize),
    Release(usize),
}

#[derive(Clone, Copy, Default, Hash)]
struct Side {
    connection: Option<Connection>,
    established: bool,
    closed: bool,
}

#[derive(Clone, Hash)]
struct Life {
    link: Link,
    sides: [Side; 2],
    listener: Listener,
}

impl Life {
    fn new(retries: u8) -> Self {
        let (mut link, mut target) =
            (Link::new(&Capacity::new(0, 0), 0, 1), Target::new(route(0), PORT, Mtu::M256));
        target.cm_retries = retries;
        let (listener, client) = (link.0[SERVER].device.listen(PORT, 1).unwrap(), &mut link.0[0]);
        let connection =
            Some(client.device.connect(client.qp, &target, &Offer::default()).unwrap());
        link.transmit();
        Self { link, sides: [Side { connection, ..Side::default() }, Side::default()], listener }
    }

    fn state(&self, at: usize) -> Option<State> {
        Some(self.link.0[at].device.connection_info(self.sides[at].connection?).unwrap().state)
    }

    fn on_event(&mut self, at: usize, connection: Connection, event: ConnectionEvent) -> Verdict {
        let side = &mut self.sides[at];
        if let ConnectionEvent::Requested(_) = event {
            // This link can bring a copy of the request after any time-wait, without end. So only
            // the first is taken, and the rest find no listener.
            side.connection = Some(connection);
            return rule(
                self.link.0[at].device.unlisten(self.listener).is_ok(),
                "a request is reported once",
            );
        }
        rule(side.connection == Some(connection) && !side.closed, "no event follows the end")?;
        let flag = if event == ConnectionEvent::Established {
            &mut side.established
        } else {
            &mut side.closed
        };
        rule(!std::mem::replace(flag, true), "an event comes once")
    }

    fn check(&self, at: usize) -> Verdict {
        let (node, side) = (&self.link.0[at], self.sides[at]);
        let (timed, info) =
            (node.device.deadline().is_some(), node.device.qp_info(node.qp).unwrap());
        let running = info.state == qp::State::Rts;
        match self.state(at) {
            None => rule(
                !running && (timed || node.device.usage().connections == 0),
                "a released connection goes away",
            ),
            Some(State::Closed) => rule(
                side.closed && !running,
                "a closed connection is reported, and its queue pair stopped",
            ),
            Some(State::Established) => {
                let peer = &self.link.0[1 - at];
                let (ours, theirs) =
                    (info.attributes, peer.device.qp_info(peer.qp).unwrap().attributes);
                let agree = ours.peer == Some(peer.qp.number())
                    && (theirs.route.is_none() || ours.send_psn == theirs.receive_psn);
                rule(
                    side.established && running && agree,
                    "an established connection is reported, and both ends agree",
                )
            }
            Some(_) => rule(timed, "a connection that waits has a timer"),
        }
    }
}

impl System for Life {
    type Action = Action;
    const PROPERTIES: &str = "Connection events come once and in order; established ends agree; a closed one has stopped its \
        queue pair;\na waiting one has a timer; a released one goes away. Either side may end it in any state:";

    fn actions(&self) -> Vec<Action> {
        let mut actions: Vec<_> = self.link.weather().map(Action::Link).collect();
        if self.state(SERVER) == Some(State::Requested) {
            actions.extend([Action::Accept, Action::Reject]);
        }
        let held = (0..2).filter(|at| self.sides[*at].connection.is_some());
        actions.extend(held.flat_map(|at| [Action::Disconnect(at), Action::Release(at)]));
        actions
    }

    fn act(&mut self, action: Action) -> Verdict {
        let (nodes, connection) =
            (&mut self.link.0, |at: usize| self.sides[at].connection.unwrap());
        match action {
            Action::Link(weather) => self.link.apply(weather),
            Action::Accept => nodes[SERVER]
                .device
                .accept(connection(SERVER), nodes[SERVER].qp, &Offer::default())
                .unwrap(),
            Action::Reject => nodes[SERVER].device.reject(connection(SERVER), &[]).unwrap(),
            Action::Disconnect(at) => nodes[at].device.disconnect(connection(at)).unwrap(),
            Action::Release(at) => {
                nodes[at].device.release(self.sides[at].connection.take().unwrap()).unwrap()
            }
        }
        self.link.transmit();
        for at in 0..2 {
            while let Some(event) = self.link.0[at].device.poll_event() {
                if let Event::Connection(connection, event) = event {
                    self.on_event(at, connection, event)?;
                }
            }
        }
        self.check(0).and(self.check(SERVER))
    }

    fn succeeded(&self) -> bool {
        self.sides.iter().all(|side| side.established && side.closed)
    }
}

pub fn check(run: &mut Run) {
    for retries in [0, 2] {
        run.check(&format!("cm with {retries} retries"), Life::new(retries));
    }
}
