//! Keeps an old answer from passing for the answer to a newer request.
//!
//! openraft matches answers to requests by log id alone. An answer for an entry thus also counts for every later
//! request without entries, such as one that announces a commit, and the leader takes that request's time for the moment
//! at which the follower last accepted it. After a partition, answers that are seconds old would let a deposed leader
//! serve reads and renew leases. Such an answer is therefore withheld: the newer request's own answer says the same.

use std::collections::VecDeque;

use openraft::raft::{AppendEntriesRequest, StreamAppendResult};

use super::{LogId, Types};

/// The requests of one stream that await their answers, which come in order. Each is stored as the log id that it ends
/// at.
#[derive(Default)]
pub struct Unanswered(VecDeque<Option<LogId>>);

impl Unanswered {
    pub fn note_request(&mut self, request: &AppendEntriesRequest<Types>) {
        self.0.push_back(request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id));
    }

    /// Records the answer to the oldest request, and returns whether Raft may see it.
    pub fn note_answer(&mut self, answer: &StreamAppendResult<Types>) -> bool {
        self.0.pop_front();
        !answer.as_ref().is_ok_and(|matched| self.0.front().is_some_and(|next| next <= matched))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raft::LeaderId;

    #[test]
    fn an_answer_is_withheld_if_it_would_also_count_for_the_next_request() {
        let id = |index: u64| Some(LogId::new(LeaderId { term: 1, node_id: 1 }, index));
        let ends = [5, 6, 6, 6, 7];
        let mut unanswered = Unanswered(ends.map(id).into());
        assert_eq!(ends.map(|end| unanswered.note_answer(&Ok(id(end)))), [true, false, false, true, true]);
    }
}
