//! Making unstable writes stable.
//!
//! A write keeps its buffer until a COMMIT that was sent after its last reply returns the same write
//! verifier. Another verifier means that the server has restarted and lost it (RFC 8881, 18.32.3).

use super::*;

impl<T: DerefMut<Target = [Slot]>> Client<T> {
    /// A COMMIT is due when half of the slots hold unstable writes, so that the others can keep the
    /// link busy meanwhile, or when no further write to the file is under way.
    pub(super) fn file_to_commit(&self) -> Option<&Handle> {
        let unstable = || self.requests().filter(|task| task.stage == Stage::Unstable);
        let are_many =
            (self.slots.len() / 2).checked_sub(1).is_none_or(|nth| unstable().nth(nth).is_some());
        let is_being_written = |file: &Handle| {
            self.requests().any(|task| {
                task.operation == Operation::Write
                    && (task.is_sent() || task.stage == Stage::Ready)
                    && task.handle == *file
            })
        };
        unstable().map(|task| &task.handle).find(|file| are_many || !is_being_written(file))
    }

    /// A lone write is sent as FILE_SYNC, which saves the COMMIT's round trip.
    pub(super) fn is_lone_write(&self, task: &Task) -> bool {
        let writes = self.requests().filter(|task| task.operation == Operation::Write);
        let mut pending = writes.filter(|task| task.is_pending());
        task.asked == task.len && pending.next().is_some() && pending.next().is_none()
    }

    /// Notes which writes the COMMIT that has just been sent covers.
    pub(super) fn cover(&mut self, commit: usize, file: &Handle) {
        for task in self.requests_mut() {
            if task.stage == Stage::Unstable && task.handle == *file {
                task.stage = Stage::Committing(commit as u16);
            }
        }
    }

    fn covered_by(&mut self, commit: usize) -> impl Iterator<Item = &mut Task> {
        self.requests_mut().filter(move |task| task.stage == Stage::Committing(commit as u16))
    }

    /// Leaves the writes of a COMMIT that is given up to a later one.
    pub(super) fn uncover(&mut self, commit: usize) {
        self.covered_by(commit).for_each(|task| task.stage = Stage::Unstable);
    }

    pub(super) fn on_commit_ended(&mut self, commit: usize, verifier: u64, error: Option<Error>) {
        let now = self.now;
        for task in self.covered_by(commit) {
            if error.is_some() || task.verifier == verifier {
                task.end(error);
            } else {
                task.rewrite(now);
            }
        }
    }
}
