//! Liveness: once the link stops losing packets, every request that has retries left succeeds.
//!
//! The link may heal in any state. That takes two actions, so that the many states which differ only
//! in their lost packets become one before the rest is run.

use super::flow::Flow;
use super::{Model, REQUESTER, RESPONDER};
use crate::explore::{Verdict, rule};

/// No case needs nearly so many batches and timers to finish.
const MAX_STEPS: usize = 100;

impl Model {
    pub(super) fn is_complete(&self) -> bool {
        self.flows.iter().all(Flow::is_complete)
    }

    /// For each flow, whether it has unfinished requests, retries left and a peer.
    pub(super) fn must_succeed(&self) -> Vec<bool> {
        let node = &self.nodes[REQUESTER];
        let wait = |flow: &Flow| node.device.waiting_for(flow.qps[REQUESTER], node.now).unwrap();
        let has_retries = |flow: &Flow| {
            !flow.is_stopped() && wait(flow).is_some_and(|wait| wait.retries_left != Some(0))
        };
        self.flows.iter().map(has_retries).collect()
    }

    pub(super) fn heal(&mut self) -> Verdict {
        self.nodes.iter_mut().for_each(|node| node.inbox.clear());
        self.partial_drains = 0;
        self.healed = true;
        Ok(())
    }

    fn timeouts(&self) -> Vec<u32> {
        let device = &self.nodes[REQUESTER].device;
        let info = |flow: &Flow| device.qp_info(flow.qps[REQUESTER]).unwrap();
        self.flows.iter().map(|flow| info(flow).counters.timeouts).collect()
    }

    /// Delivers every batch once and in order, keeps receives posted, and lets a timer expire only
    /// when nothing else is left to happen.
    pub(super) fn finish(&mut self) -> Verdict {
        let must_succeed = self.must_succeed();
        let timeouts_before = self.timeouts();
        for _ in 0..MAX_STEPS {
            let mut idle = true;
            for at in [REQUESTER, RESPONDER] {
                while let Some(buffer) = self.free_buffer() {
                    self.post_receive(buffer);
                }
                let batch = self.nodes[at].transmit_batch();
                if !batch.is_empty() {
                    self.nodes[1 - at].receive(&batch);
                    idle = false;
                }
                self.check_completions_and_memory()?;
            }
            if self.is_complete() {
                break;
            }
            if idle {
                let node = &mut self.nodes[REQUESTER];
                node.now = node.device.deadline().ok_or("unfinished work has a timer")?;
            }
        }
        rule(self.is_complete(), "once the link stops losing, every request ends")?;
        let timeouts = self.timeouts().into_iter().zip(timeouts_before);
        for ((flow, must), (after, before)) in self.flows.iter().zip(must_succeed).zip(timeouts) {
            rule(
                !must || flow.has_succeeded(),
                "once the link stops losing, a request with retries left succeeds",
            )?;
            rule(
                flow.is_stopped() || after - before <= 1,
                "once the link stops losing, one ACK timeout is enough",
            )?;
        }
        Ok(())
    }
}
