//! Passing the host's reports of lost packets to the queue pairs and CM IDs that they concern.

use super::Device;
use crate::Obstacle;
use crate::storage::Storage;
use crate::wire::Route;
use core::net::IpAddr;

impl<S: Storage> Device<S> {
    /// Says that packets to or from `peer` are being lost, and why. `None` stands for every peer.
    ///
    /// It changes no timer and no retry count. [`Self::waiting_for`] names the obstacle, and so does
    /// the failure if the last retry meets it too, instead of blaming the peer. For a connection
    /// that is being set up, it is in [`crate::cm::Info::obstacle`]. So report it again whenever it
    /// recurs. The call visits every queue pair and connection slot: make it once for a burst of
    /// losses, and not for each packet.
    pub fn report_obstacle(&mut self, peer: Option<IpAddr>, obstacle: Obstacle) {
        let concerns = |route: &Route| peer.is_none_or(|peer| peer == route.remote);
        for pair in self.qps.values_mut() {
            if pair.common.route.as_ref().is_some_and(concerns) {
                pair.on_obstacle(obstacle);
            }
        }
        for cm_id in self.cm.connections.values_mut() {
            if concerns(&cm_id.target.route) {
                cm_id.on_obstacle(obstacle);
            }
        }
    }
}
