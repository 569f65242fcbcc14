//! The messages between members. Like the stored types, these only gain variants, so that releases can be mixed.

use std::io::Result;

use openraft::raft::{AppendEntriesRequest, StreamAppendError, StreamAppendResult, VoteRequest};
use serde::{Deserialize, Serialize};

use super::stored::{LogEntry, LogId, Membership, Vote};
use super::{pack_entry, pack_log_id, pack_vote, unpack_entry, unpack_log_id, unpack_vote};
use crate::raft::Types;

#[derive(Serialize, Deserialize)]
pub struct Append {
    pub vote: Vote,
    pub previous: Option<LogId>,
    pub entries: Vec<LogEntry>,
    pub committed: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub enum Appended {
    Matched(Option<LogId>),
    Conflict(LogId),
    HigherVote(Vote),
}

/// The header that is sent before a snapshot's archive.
#[derive(Serialize, Deserialize)]
pub struct Heading {
    pub vote: Vote,
    pub applied: Option<LogId>,
    pub membership: (Option<LogId>, Membership),
}

#[derive(Serialize, Deserialize)]
pub struct Candidacy {
    pub vote: Vote,
    pub last: Option<LogId>,
    pub is_hand_over: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    Vote(Candidacy),
    PreVote(Candidacy),
    HandOver {
        vote: Vote,
        to: u64,
        last: Option<LogId>,
    },
    /// Asks the leader how far a member must have applied the log for a read to be linearizable.
    ReadIndex,
    Standing,
    /// Asks for the hash of the state as of the marker at this index of the log.
    Hash(u64),
    /// Asks for the newest version of the rules that the member knows.
    Rules,
    /// Asks what the member's clocks show. A member that knows only version 1 of the rules answers with an error.
    Clocks,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Vote {
        vote: Vote,
        is_granted: bool,
        last: Option<LogId>,
    },
    Done,
    ReadIndex(u64),
    Standing {
        revision: u64,
        is_leading: bool,
    },
    Hash {
        revision: u64,
        hash: [u8; 32],
    },
    /// The member's vote after a snapshot.
    Installed(Vote),
    /// Tells a candidate that it has been removed. A removed member is sent no more entries, so it has no other way to
    /// find out.
    NoMember,
    Rules(u32),
    Clocks(Clocks),
}

/// A member's clocks, in microseconds since the Unix epoch.
#[derive(Serialize, Deserialize)]
pub struct Clocks {
    pub wall_micros: u64,
    /// The revision of the last step and the cell's time, if the member knows that time.
    pub cell: Option<(u64, u64)>,
}

impl Append {
    pub fn pack(request: &AppendEntriesRequest<Types>) -> Append {
        Append {
            vote: pack_vote(&request.vote),
            previous: request.prev_log_id.as_ref().map(pack_log_id),
            entries: request.entries.iter().map(pack_entry).collect(),
            committed: request.leader_commit.as_ref().map(pack_log_id),
        }
    }

    pub fn unpack(self) -> Result<AppendEntriesRequest<Types>> {
        Ok(AppendEntriesRequest {
            vote: unpack_vote(self.vote),
            prev_log_id: self.previous.map(unpack_log_id),
            entries: self.entries.into_iter().map(unpack_entry).collect::<Result<_>>()?,
            leader_commit: self.committed.map(unpack_log_id),
        })
    }
}

impl Appended {
    pub fn pack(result: &StreamAppendResult<Types>) -> Appended {
        match result {
            Ok(matched) => Appended::Matched(matched.as_ref().map(pack_log_id)),
            Err(StreamAppendError::Conflict(log_id)) => Appended::Conflict(pack_log_id(log_id)),
            Err(StreamAppendError::HigherVote(vote)) => Appended::HigherVote(pack_vote(vote)),
        }
    }

    pub fn unpack(self) -> StreamAppendResult<Types> {
        match self {
            Appended::Matched(matched) => Ok(matched.map(unpack_log_id)),
            Appended::Conflict(log_id) => Err(StreamAppendError::Conflict(unpack_log_id(log_id))),
            Appended::HigherVote(vote) => Err(StreamAppendError::HigherVote(unpack_vote(vote))),
        }
    }
}

impl Candidacy {
    pub fn pack(request: &VoteRequest<Types>) -> Candidacy {
        let last = request.last_log_id.as_ref().map(pack_log_id);
        Candidacy { vote: pack_vote(&request.vote), last, is_hand_over: request.leadership_transfer }
    }

    pub fn unpack(self) -> VoteRequest<Types> {
        VoteRequest {
            vote: unpack_vote(self.vote),
            last_log_id: self.last.map(unpack_log_id),
            leadership_transfer: self.is_hand_over,
        }
    }
}
