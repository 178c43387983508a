//! The database's cache of the objects that it last read or wrote. A git object never changes, so none goes stale.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use crate::event::Oid;

/// The capacity of each of the two generations.
const ROOM: usize = 256 << 10;
/// The rough memory cost of an entry beyond its contents.
const OVERHEAD: usize = 200;

pub(super) struct Object {
    pub oid: Oid,
    pub kind: String,
    pub contents: Vec<u8>,
}

/// A cache with two generations. When the newer one is full, it replaces the older one.
#[derive(Default)]
pub(super) struct Recent {
    newer: HashMap<Oid, Arc<Object>>,
    older: HashMap<Oid, Arc<Object>>,
    bytes: usize,
}

impl Recent {
    pub fn get(&self, oid: &Oid) -> Option<Arc<Object>> {
        self.newer.get(oid).or_else(|| self.older.get(oid)).cloned()
    }

    pub fn keep(&mut self, object: &Arc<Object>) {
        let size = object.contents.capacity() + OVERHEAD;
        if size > ROOM {
            return;
        }
        if self.bytes + size > ROOM {
            (self.older, self.bytes) = (mem::take(&mut self.newer), 0);
        }
        self.bytes += size;
        self.newer.insert(object.oid.clone(), object.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_latest_objects_and_no_large_one() {
        let mut recent = Recent::default();
        let oid = |number: usize| Oid::new(&number.to_string());
        for (number, size) in [ROOM / 3; 5].into_iter().chain([ROOM]).enumerate() {
            let oid = oid(number);
            let kind = "blob".into();
            let contents = vec![0; size];
            recent.keep(&Arc::new(Object { oid, kind, contents }));
        }
        let kept: Vec<_> = (0..6).filter(|&number| recent.get(&oid(number)).is_some()).collect();
        assert_eq!(kept, [2, 3, 4]);
    }
}
