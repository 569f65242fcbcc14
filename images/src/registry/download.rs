//! The body of a manifest or blob, resumed with `Range` whenever its transfer is cut.

use bytes::{Buf, Bytes};
use reqwest::header::CONTENT_RANGE;
use reqwest::{Response, StatusCode};

use super::clients::describe;
use super::session::origin;
use super::{Registry, Request};
use crate::error::Failure;
use crate::source::with_stall_timeout;

/// The limit on consecutive transfers that end without a new byte.
const MAX_FRUITLESS_TRANSFERS: u32 = 3;
/// This is enough for the largest layer in pieces of 15 MB.
const MAX_TRANSFERS: u32 = 10_000;

pub struct Download<'a> {
    registry: &'a Registry<'a>,
    request: Request,
    response: Response,
    size: Option<u64>,
    /// The bytes that the caller has been given.
    received: u64,
    /// The bytes at the start of this response that the caller already has, because the server ignored `Range`.
    repeated: u64,
    transfers: u32,
    fruitless_transfers: u32,
}

impl<'a> Download<'a> {
    pub(super) async fn start(
        registry: &'a Registry<'a>,
        request: Request,
        size: Option<u64>,
    ) -> Result<Self, Failure> {
        let response = registry.send(&request).await?;
        Ok(Download {
            registry,
            request,
            response,
            size,
            received: 0,
            repeated: 0,
            transfers: 1,
            fruitless_transfers: 0,
        })
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            let cut = match with_stall_timeout(async { Ok(self.response.chunk().await) }).await? {
                Ok(Some(mut chunk)) => {
                    let repeated = self.repeated.min(chunk.len() as u64);
                    chunk.advance(repeated as usize);
                    self.repeated -= repeated;
                    self.received += chunk.len() as u64;
                    if chunk.is_empty() {
                        continue;
                    }
                    return Ok(Some(chunk));
                }
                _ if self.size.is_some_and(|size| self.received >= size) => return Ok(None),
                Ok(None) if self.size.is_none() => return Ok(None),
                Ok(None) => "it ended early".to_owned(),
                Err(error) => describe(error),
            };
            match self.resume(&cut).await {
                // The registry has no more bytes, so the digest will show that its copy is corrupt.
                Err(Failure::Status(StatusCode::RANGE_NOT_SATISFIABLE, _)) => return Ok(None),
                resumed => resumed?,
            }
        }
    }

    async fn resume(&mut self, cut: &str) -> Result<(), Failure> {
        let (server, received) = (origin(self.response.url()), self.received);
        let give_up =
            |why: &str| Failure::Cut(format!("the transfer from {server} was cut after {received} bytes: {why}"));
        self.fruitless_transfers = if received > self.request.offset { 0 } else { self.fruitless_transfers + 1 };
        // A tag may have moved, and the rest would then be of another manifest.
        if self.request.is_by_tag() {
            return Err(give_up(cut));
        }
        if self.fruitless_transfers == MAX_FRUITLESS_TRANSFERS || self.transfers == MAX_TRANSFERS {
            return Err(give_up(&format!("{cut}, and resuming it with Range did not help")));
        }
        self.transfers += 1;
        self.request.offset = received;
        self.response = self.registry.send(&self.request).await?;
        let repeated = first_byte(&self.response).and_then(|first| received.checked_sub(first));
        self.repeated = repeated.ok_or_else(|| give_up("it was resumed at the wrong place"))?;
        Ok(())
    }
}

/// Returns the offset in the whole blob at which this response's body starts.
fn first_byte(response: &Response) -> Option<u64> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return Some(0);
    }
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}
