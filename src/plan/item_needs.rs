//! The field `needs` of a `for_each` item, which names other items of its group. `for_each` calls it.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::needs_order::{NeedsOrder, format_cycle};
use super::template::as_text;
use crate::text;

/// The position of each item, with the positions of the items that it needs. Each item comes after those, and
/// otherwise keeps its place, so the first few items of a group need no later one. `names` are the items' names.
pub(super) fn order_items(
    items: &[Value],
    names: &[String],
    has_key: bool,
) -> Result<Vec<(usize, Vec<usize>)>, String> {
    let positions: HashMap<_, _> = names.iter().map(String::as_str).zip(0..).collect();
    let shown = |name: &str| text::one_line(name, 200);
    let position_of = |name: &str, need: &Value| {
        if !has_key {
            return Err("an item has `needs`, so set `key` to the field that names an item".into());
        }
        let need = as_text(need);
        positions.get(need.as_str()).copied().ok_or_else(|| {
            let near = text::closest_match(&need, names.iter().map(String::as_str));
            format!(
                "the item `{}` needs `{}`, which is no item of this group{}",
                shown(name),
                shown(&need),
                near.map(|near| format!("; did you mean `{}`?", shown(near))).unwrap_or_default()
            )
        })
    };
    let mut needs = Vec::with_capacity(items.len());
    for (item, name) in items.iter().zip(names) {
        let own = written_needs(item).iter().map(|need| position_of(name, need));
        let mut own = own.collect::<Result<Vec<_>, String>>()?;
        // They are part of the task's hash, which must not change when a command lists them in another order.
        own.sort_by_key(|&need| &names[need]);
        own.dedup();
        needs.push(own);
    }
    let NeedsOrder { order, cycles } = NeedsOrder::of(&needs);
    if let Some(cycle) = cycles.first() {
        let cycle = format_cycle(cycle, |position| shown(&names[position]));
        return Err(format!(
            "items need each other in a cycle: {cycle}; remove one of these needs"
        ));
    }
    Ok(order.into_iter().map(|position| (position, std::mem::take(&mut needs[position]))).collect())
}

/// Removes from each item's `needs` those that name no item of the list. In a recurring run, they have been done.
pub fn drop_unlisted_needs(items: &mut [Value], key: &str) {
    let names: HashSet<_> = items.iter().filter_map(|item| item.get(key)).map(as_text).collect();
    for item in items.iter_mut().filter(|item| item.get("needs").is_some()) {
        let listed = written_needs(item).iter().filter(|need| names.contains(&as_text(need)));
        item["needs"] = listed.cloned().collect();
    }
}

fn written_needs(item: &Value) -> &[Value] {
    match item.get("needs") {
        None | Some(Value::Null) => &[],
        Some(Value::Array(needs)) => needs,
        Some(need) => std::slice::from_ref(need),
    }
}
