//! Decides which warm workspaces must go, so that those of all projects together stay within a limit.

use std::time::Duration;

const MAX_BYTES: u64 = 20 << 30;
/// They take at most one part in this many of the space that would be free without them.
const DISK_SHARE: u64 = 4;
const MAX_COUNT: usize = 64;
const MAX_UNUSED_TIME: Duration = Duration::from_secs(14 * 24 * 3600);

/// How large a warm workspace is, and how long ago it was used.
#[derive(Clone, Copy)]
pub struct Usage {
    pub bytes: u64,
    pub unused_for: Duration,
}

/// The positions of the `workspaces` to remove. Those that were used last stay.
pub fn over_limit(workspaces: &[Usage], free_bytes: u64) -> Vec<usize> {
    let available = workspaces.iter().fold(free_bytes, |sum, it| sum.saturating_add(it.bytes));
    let (mut bytes_left, mut kept) = (MAX_BYTES.min(available / DISK_SHARE), 0);
    let mut positions = Vec::from_iter(0..workspaces.len());
    positions.sort_by_key(|&position| workspaces[position].unused_for);
    positions.retain(|&position| {
        let Usage { bytes, unused_for } = workspaces[position];
        let stays = bytes <= bytes_left && unused_for <= MAX_UNUSED_TIME && kept < MAX_COUNT;
        if stays {
            (bytes_left, kept) = (bytes_left - bytes, kept + 1);
        }
        !stays
    });
    positions
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn usage(bytes: u64, days: u64) -> Usage {
        Usage { bytes, unused_for: Duration::from_secs(days * 24 * 3600) }
    }

    #[test]
    fn the_oldest_go_when_the_limit_or_a_quarter_of_the_disk_is_reached() {
        let workspaces = [usage(9 * GIB, 3), usage(9 * GIB, 1), usage(9 * GIB, 2), usage(GIB, 4)];
        assert_eq!(over_limit(&workspaces, 1000 * GIB), [0]);
        assert_eq!(over_limit(&workspaces, 12 * GIB), [2, 0]);
        assert_eq!(over_limit(&workspaces, 0), [1, 2, 0]);
    }

    #[test]
    fn age_and_number_are_limited_too() {
        assert_eq!(over_limit(&[usage(1, 15), usage(1, 13)], 1000 * GIB), [0]);
        assert_eq!(over_limit(&[usage(1, 0); MAX_COUNT + 1], 1000 * GIB), [MAX_COUNT]);
    }
}
