//! Serializes a map as a list of pairs, because JSON keys must be strings. The scheduler's checkpoint needs this.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<S: Serializer>(
    map: &BTreeMap<impl Serialize, impl Serialize>,
    output: S,
) -> Result<S::Ok, S::Error> {
    output.collect_seq(map)
}

pub fn deserialize<'a, D, K, V>(input: D) -> Result<BTreeMap<K, V>, D::Error>
where
    D: Deserializer<'a>,
    K: Deserialize<'a> + Ord,
    V: Deserialize<'a>,
{
    Vec::<(K, V)>::deserialize(input).map(BTreeMap::from_iter)
}
