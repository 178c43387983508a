//! Sorts anything that has needs, by position: the tasks of a plan, the items of a group, and an imported list.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Display;

use crate::text;

/// The outcome of sorting positions by their needs.
pub struct NeedsOrder {
    /// Each position comes after those that it needs, and otherwise keeps its place. Those that are in a cycle, or
    /// need one that is, are missing.
    pub order: Vec<usize>,
    /// In each cycle, a position needs the next, and the first is repeated at the end.
    pub cycles: Vec<Vec<usize>>,
}

impl NeedsOrder {
    /// `needs` holds, for each position, the positions that it needs.
    pub fn of(needs: &[impl AsRef<[usize]>]) -> Self {
        let mut dependants = vec![Vec::new(); needs.len()];
        for (position, own) in needs.iter().enumerate() {
            own.as_ref().iter().for_each(|&need| dependants[need].push(position));
        }
        let mut unmet: Vec<_> = needs.iter().map(|own| own.as_ref().len()).collect();
        let mut ready: BinaryHeap<_> =
            (0..needs.len()).filter(|&position| unmet[position] == 0).map(Reverse).collect();
        let mut order = Vec::with_capacity(needs.len());
        while let Some(Reverse(position)) = ready.pop() {
            order.push(position);
            for &dependant in &dependants[position] {
                unmet[dependant] -= 1;
                if unmet[dependant] == 0 {
                    ready.push(Reverse(dependant));
                }
            }
        }
        Self { order, cycles: find_cycles(needs, &unmet) }
    }
}

/// A position that could not be ordered needs another such position, so following those needs ends in a cycle.
fn find_cycles(needs: &[impl AsRef<[usize]>], unmet: &[usize]) -> Vec<Vec<usize>> {
    let mut cycles = Vec::new();
    let mut visited = vec![false; needs.len()];
    for start in (0..needs.len()).filter(|&position| unmet[position] > 0) {
        let (mut path, mut position) = (Vec::new(), start);
        while !std::mem::replace(&mut visited[position], true)
            && let Some(&need) = needs[position].as_ref().iter().find(|&&need| unmet[need] > 0)
        {
            path.push(position);
            position = need;
        }
        if let Some(entry) = path.iter().position(|&step| step == position) {
            cycles.push([&path[entry..], &[position]].concat());
        }
    }
    cycles
}

/// A cycle as `a -> b -> a`, shortened if it is long.
pub fn format_cycle<Name: Display>(cycle: &[usize], name: impl Fn(usize) -> Name) -> String {
    let names: Vec<_> = cycle.iter().map(|&position| name(position).to_string()).collect();
    text::truncate_middle(&names.join(" -> "), 760)
}
