//! Decides which run gets the next seat when several runs share seats. It does no I/O. `shared_pool` calls it.

use std::collections::HashMap;

use crate::ids::AgentName;

/// The agent of a seat, or `None` for a seat with no agent.
pub type SeatKind = Option<AgentName>;

/// The seats that one run holds.
#[derive(Default)]
pub struct RunShare {
    held: HashMap<SeatKind, usize>,
    /// How many of those have lent their place.
    pub lent: usize,
    /// The number of this run's latest grant. Grants are numbered across all runs.
    last_grant: u64,
}

impl RunShare {
    pub fn total(&self) -> usize {
        self.held.values().sum()
    }

    /// How much of `--jobs` the seats take.
    pub fn places(&self) -> usize {
        self.total() - self.lent
    }

    pub fn of(&self, kind: &SeatKind) -> usize {
        self.held.get(kind).copied().unwrap_or(0)
    }

    pub fn take(&mut self, kind: SeatKind, grant: u64) {
        *self.held.entry(kind).or_default() += 1;
        self.last_grant = grant;
    }

    pub fn release(&mut self, kind: SeatKind) {
        *self.held.entry(kind).or_default() -= 1;
    }

    /// The lowest goes first: the run that holds the fewest seats, and of those the one that has waited longest.
    pub fn rank(&self) -> (usize, u64) {
        (self.places(), self.last_grant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_take_turns_at_a_single_seat() {
        let (mut shares, mut served): ([RunShare; 3], _) = (Default::default(), Vec::new());
        for grant in 1..=6 {
            let next = (0..3).min_by_key(|&run| shares[run].rank()).unwrap();
            shares[next].take(None, grant);
            shares[next].release(None);
            served.push(next);
        }
        assert_eq!(served, [0, 1, 2, 0, 1, 2]);
    }
}
