//! Attempts that fail for a cause which the host has reported.

use super::*;

impl Rig {
    fn obstacle(&mut self, end: End, connection: Connection) -> Option<Obstacle> {
        self.net.device(end).connection_info(connection).unwrap().obstacle
    }
}

#[test]
fn an_unanswered_req_names_the_obstacle_only_if_its_last_retry_met_it() {
    // Half CM timeouts before the report; whether it is about our peer; whether it is named.
    for (halves, our_peer, named) in [(1, true, false), (3, true, true), (3, false, false)] {
        let mut rig = Rig::new();
        rig.net.faults.partitioned = true;
        rig.target.cm_retries = 1;
        let active = rig.connect();
        rig.net.run_for(rig.target.cm_timeout.duration() * halves / 2);
        let peer = if our_peer { rig.target.route.remote } else { [192, 0, 2, 99].into() };
        rig.net.device(rig.client).report_obstacle(Some(peer), Obstacle::Forbidden);
        assert_eq!(rig.obstacle(rig.client, active), our_peer.then_some(Obstacle::Forbidden));
        rig.net.run();
        assert_eq!(rig.closed(rig.client), Ended::NoAnswer);
        assert_eq!(rig.obstacle(rig.client, active), named.then_some(Obstacle::Forbidden));
    }
}

#[test]
fn an_unanswered_rep_names_the_obstacle() {
    let mut rig = Rig::new();
    rig.target.cm_retries = 0;
    let (_, passive) = (rig.connect(), rig.request());
    rig.net.faults.partitioned = true;
    rig.accept(passive);
    rig.net.device(rig.server).report_obstacle(None, Obstacle::BadIcrc);
    rig.net.run();
    assert_eq!(rig.closed(rig.server), Ended::NoAnswer);
    assert_eq!(rig.obstacle(rig.server, passive), Some(Obstacle::BadIcrc));
}

#[test]
fn a_connection_that_is_established_has_no_obstacle() {
    let mut rig = Rig::new();
    let (active, passive) = (rig.connect(), rig.request());
    rig.net.device(rig.client).report_obstacle(None, Obstacle::NoRoute);
    rig.accept(passive);
    rig.net.run();
    assert_eq!(rig.obstacle(rig.client, active), None);
    rig.net.device(rig.client).report_obstacle(None, Obstacle::NoRoute);
    assert_eq!(rig.obstacle(rig.client, active), None);
}
