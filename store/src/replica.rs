//! One member's copy of the cell: in memory, on disk, and on its way to the watchers.

use std::io;
use std::sync::Arc;

use foldhash::HashSet;
use omega_cell::Digest;
use openraft::EntryPayload;
use parking_lot::{Mutex, RwLock};

use crate::command::Reply;
use crate::database::{Applied, Database};
use crate::hub::Hub;
use crate::machine::Machine;
use crate::proposer::now;
use crate::raft::{Entry, StoredMembership};
use crate::standings::Standings;

pub struct Replica {
    /// Held for writing until an entry is in the database and published, so a reader is never ahead of either.
    pub machine: RwLock<Machine>,
    pub database: Database,
    pub hub: Hub,
    pub epoch: u64,
    pub standings: Mutex<Standings>,
    written: Mutex<(Applied, HashSet<Digest>)>,
}

impl Replica {
    pub fn load(database: Database) -> io::Result<Arc<Replica>> {
        let (machine, applied, templates) = database.load()?;
        let (hub, epoch) = (Hub::new(machine.cell.revision()), machine.epoch);
        Ok(Arc::new(Replica {
            machine: RwLock::new(machine),
            database,
            hub,
            epoch,
            standings: Mutex::new(Standings::new(now())),
            written: Mutex::new((applied, templates)),
        }))
    }

    pub fn applied(&self) -> Applied {
        self.written.lock().0.clone()
    }

    pub fn apply(&self, entry: Entry) -> io::Result<Vec<Reply>> {
        let mut machine = self.machine.write();
        let (applied, templates) = &mut *self.written.lock();
        let mut writer = self.database.begin(templates);
        let (mut replies, mut news) = (Vec::new(), Vec::new());
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                applied.membership = StoredMembership::new(Some(entry.log_id), members)
            }
            EntryPayload::Normal(batch) => {
                for command in batch.commands.iter() {
                    let (reply, executed) = machine.execute(command, batch.time);
                    replies.push(reply);
                    if let Some(executed) = executed {
                        self.standings.lock().count(&executed.record);
                        writer.add(&machine, &executed, applied);
                        news.push(self.hub.prepare(&machine.cell, &executed.record));
                    }
                }
            }
        }
        applied.log_id = Some(entry.log_id);
        writer.commit(&machine, applied)?;
        self.hub.publish(news);
        Ok(replies)
    }
}
