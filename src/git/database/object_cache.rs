//! The database's cache of the objects that it last read or wrote. A git object never changes, so none goes stale.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use crate::ids::Oid;

/// The capacity of each of the two generations.
const MAX_GENERATION_BYTES: usize = 256 << 10;
/// The rough memory cost of an entry beyond its contents.
const ENTRY_OVERHEAD_BYTES: usize = 200;

pub(in crate::git) struct GitObject {
    pub oid: Oid,
    pub kind: String,
    pub contents: Vec<u8>,
}

/// A cache with two generations. When the newer one is full, it replaces the older one.
#[derive(Default)]
pub(in crate::git) struct ObjectCache {
    newer: HashMap<Oid, Arc<GitObject>>,
    older: HashMap<Oid, Arc<GitObject>>,
    bytes: usize,
}

impl ObjectCache {
    pub fn get(&self, oid: &Oid) -> Option<Arc<GitObject>> {
        self.newer.get(oid).or_else(|| self.older.get(oid)).cloned()
    }

    pub fn insert(&mut self, object: &Arc<GitObject>) {
        let size = object.contents.capacity() + ENTRY_OVERHEAD_BYTES;
        if size > MAX_GENERATION_BYTES {
            return;
        }
        if self.bytes + size > MAX_GENERATION_BYTES {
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
        let mut cache = ObjectCache::default();
        let oid = |number: usize| Oid::new(&number.to_string());
        for (number, size) in
            [MAX_GENERATION_BYTES / 3; 5].into_iter().chain([MAX_GENERATION_BYTES]).enumerate()
        {
            let oid = oid(number);
            let kind = "blob".into();
            let contents = vec![0; size];
            cache.insert(&Arc::new(GitObject { oid, kind, contents }));
        }
        let kept: Vec<_> = (0..6).filter(|&number| cache.get(&oid(number)).is_some()).collect();
        assert_eq!(kept, [2, 3, 4]);
    }
}
