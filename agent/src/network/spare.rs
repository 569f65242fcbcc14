//! A namespace that is made ahead, since the CNI plugins take nearly as long as runc.
//!
//! No record names it, so the next agent removes one that is left over.

use tokio::task::JoinHandle;

use super::{Attachment, Namespaces, Segment, bridge};

pub struct Spare {
    namespaces: Namespaces,
    segment: Segment,
    made: JoinHandle<Result<Attachment, String>>,
}

impl Spare {
    pub fn make(namespaces: Namespaces, segment: Segment) -> Spare {
        Spare { made: tokio::spawn(namespaces.clone().attach(segment.clone())), namespaces, segment }
    }

    pub fn is_on(&self, segment: &Segment) -> bool {
        self.segment == *segment
    }

    /// Returns the spare namespace. If making it failed, this makes another, since the cause may have passed.
    pub async fn take(self) -> Result<Attachment, String> {
        match self.made.await {
            Ok(Ok(attachment)) if bridge::exists() => return Ok(attachment),
            Ok(Ok(attachment)) => self.namespaces.detach(attachment),
            _ => {}
        }
        self.namespaces.attach(self.segment).await
    }

    /// Removes the spare namespace, in the background.
    pub fn discard(self) {
        tokio::spawn(async move {
            if let Ok(Ok(attachment)) = self.made.await {
                self.namespaces.detach(attachment);
            }
        });
    }
}
