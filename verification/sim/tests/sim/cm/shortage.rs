//! Requests for which the passive side has no room just now.

use super::*;

const MOMENT: Duration = Duration::from_millis(1);

impl Rig {
    fn connect_another(&mut self) -> Connection {
        self.client = self.net.add_end(self.client.node, &Settings::default());
        self.connect()
    }

    fn dropped_requests(&mut self) -> u64 {
        self.net.device(self.server).counters().dropped(DropReason::CmNoRoom)
    }

    /// Accepts the next request, which must be the one from `active`.
    fn expect_retry_to_connect(&mut self, active: Connection) {
        let passive = self.request();
        self.accept(passive);
        self.net.run_for(MOMENT);
        assert_eq!(self.events(self.client).last(), Some(&(active, ConnectionEvent::Established)));
    }
}

#[test]
fn a_request_beyond_the_backlog_is_dropped_and_its_retry_gets_in() {
    let mut rig = Rig::new();
    let [_, _, third] = [(); 3].map(|()| rig.connect_another());
    rig.net.run_for(MOMENT);
    let [(first, _), _] = rig.events(rig.server)[..] else { panic!("the backlog is 2") };
    assert_eq!((rig.messages(), rig.dropped_requests()), (vec!["REQ"; 3], 1));
    rig.net.device(rig.server).reject(first, &[]).unwrap();
    rig.net.device(rig.server).release(first).unwrap();
    rig.expect_retry_to_connect(third);
}

#[test]
fn a_request_that_finds_the_table_full_is_dropped_until_a_connection_is_released() {
    let mut rig = Rig::new();
    let small = rig.net.add_node_with(1 << 16, &ObjectCounts::each(1), |_| {});
    rig.server = rig.net.add_end(small, &Settings::default());
    rig.net.device(rig.server).listen(PORT, 2).unwrap();
    rig.target.route = rig.net.route(rig.client.node, small);
    let (_, first) = (rig.connect(), rig.request());
    let second = rig.connect_another();
    rig.net.run_for(MOMENT);
    assert_eq!((rig.messages(), rig.dropped_requests()), (vec!["REQ"; 2], 1));

    // The released CM ID keeps its slot until its REJ is sent, but not for its time-wait.
    rig.net.device(rig.server).release(first).unwrap();
    let (request, _) = rig.last("REQ");
    assert_eq!(rig.net.deliver(&request.envelope, &request.bytes), Err(DropReason::CmNoRoom));
    rig.expect_retry_to_connect(second);
    assert_eq!(rig.dropped_requests(), 2);
}

#[test]
fn a_deferred_request_is_reported_again_even_after_an_mra() {
    for (waited, sent_mra) in [(MOMENT, false), (Duration::from_secs(20), true)] {
        let mut rig = Rig::new();
        let (active, passive) = (rig.connect(), rig.request());
        rig.net.run_for(waited);
        let server = rig.net.device(rig.server);
        server.defer(passive).unwrap();
        assert_eq!(server.defer(passive), Err(Error::Stale(Resource::Connection)));
        assert_eq!((server.usage().connections, server.deadline()), (0, None));
        assert_eq!(rig.dropped_requests(), 1);
        rig.expect_retry_to_connect(active);
        assert_eq!(rig.messages().contains(&"MRA"), sent_mra);
        assert!(!rig.messages().contains(&"REJ"));
    }
}

#[test]
fn deferring_cancels_an_mra_that_is_not_yet_transmitted() {
    let mut rig = Rig::new();
    let (active, passive) = (rig.connect(), rig.request());
    let (request, _) = rig.last("REQ");
    rig.net.deliver(&request.envelope, &request.bytes).unwrap();
    rig.net.device(rig.server).defer(passive).unwrap();
    rig.expect_retry_to_connect(active);
    assert_eq!(rig.messages(), ["REQ", "REQ", "REP", "RTU"]);
}

#[test]
fn only_an_unanswered_request_can_be_deferred() {
    let mut rig = Rig::new();
    let (_, passive) = rig.establish();
    let refused = Err(Error::ConnectionState(State::Established));
    assert_eq!(rig.net.device(rig.server).defer(passive), refused);
}
