//! Reserves the TCP ports of each workspace, such as its commands' `PORT`, so that tasks' servers do not collide.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Mutex;

/// Below the ranges from which systems pick the ports of outgoing connections.
const RANGE: std::ops::Range<u16> = 20_000..32_000;

static RESERVED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

/// A port that was free when it was chosen. No other workspace gets it until this is dropped.
pub struct Port(u16);

impl Port {
    pub fn reserve() -> Self {
        let mut reserved = RESERVED.lock().expect("no panic while choosing");
        let mut candidates =
            (0..100).map(|_| fastrand::u16(RANGE)).filter(|port| !reserved.contains(port));
        let port = candidates.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok());
        let port = port.unwrap_or_else(|| fastrand::u16(RANGE));
        reserved.insert(port);
        Self(port)
    }

    pub fn number(&self) -> u16 {
        self.0
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        RESERVED.lock().expect("no panic while choosing").remove(&self.0);
    }
}
