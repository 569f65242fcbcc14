//! A bound that the pods of a node share, and that no few of them can use up.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone)]
pub struct Shares {
    limit: usize,
    held: Arc<Mutex<HashMap<IpAddr, usize>>>,
}

/// One unit of a [`Shares`] limit, which is given back when this is dropped.
pub struct Share {
    of: Shares,
    client: IpAddr,
}

impl Shares {
    pub fn new(limit: usize) -> Shares {
        Shares { limit, held: Arc::default() }
    }

    /// Gives `client` a share if it holds fewer than are free. So one client alone gets half, and the next half of the
    /// rest.
    pub fn take(&self, client: IpAddr) -> Option<Share> {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let free = self.limit - held.values().sum::<usize>();
        (held.get(&client).copied().unwrap_or(0) < free).then(|| {
            *held.entry(client).or_default() += 1;
            Share { of: self.clone(), client }
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.of.held.lock().unwrap_or_else(PoisonError::into_inner).retain(|client, count| {
            *count -= usize::from(*client == self.client);
            *count > 0
        });
    }
}

#[test]
fn greedy_clients_leave_room_for_the_next() {
    let shares = Shares::new(16);
    let grab = |host: u8| Vec::from_iter(std::iter::from_fn(|| shares.take([10, 0, 0, host].into())));
    let held = [grab(1), grab(2), grab(3)];
    assert_eq!(held.each_ref().map(Vec::len), [8, 4, 2]);
    drop(held);
    assert_eq!(grab(3).len(), 8);
}
