//! A list that is read a page at a time.

use omega_cell::{Object, Revision};
use omega_wire::{decode_frame, proto};
use tonic::Streaming;

use crate::client::created;
use crate::link::{Route, rpc};
use crate::{Client, Query, Result};

/// The objects of one revision, for a reader that need not hold them all.
pub struct Pages {
    frames: Streaming<proto::Frame>,
    route: Route,
    pub(crate) revision: Revision,
}

impl Pages {
    pub(crate) async fn open(client: &Client, request: proto::ListRequest) -> Result<Pages> {
        let (frames, route) = match request.at {
            None => client.link.call(rpc!(list, request)).await?,
            Some(_) => client.link.call_within(crate::journal::HEAVY_CALL_TIMEOUT, rpc!(list, request)).await?,
        };
        Ok(Pages { frames, route, revision: Revision(0) })
    }

    /// Asks for the objects by kind, namespace and name.
    pub async fn by_key(client: &Client, query: Query) -> Result<Pages> {
        Pages::open(client, proto::ListRequest { by_key: true, ..query.0 }).await
    }

    /// Returns the next few thousand objects, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<Object>>> {
        let Some(frame) = self.frames.message().await.map_err(|status| self.route.error(status))? else {
            return Ok(None);
        };
        self.revision = Revision(frame.revision);
        Ok(Some(created(decode_frame(frame)?).collect()))
    }
}
