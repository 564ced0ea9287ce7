//! Sorts statements so that each follows those it waits for, or finds the cycles that prevent it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use dandelion_data::wording::abridged;

use super::resolved::{Statement, Wait};
use crate::diagnostics::{Mistake, Report};

/// Of the statements that could come next, always takes the first in the text.
pub fn sort(text: &str, statements: &[Statement], report: &mut Report) -> Vec<usize> {
    let mut waiting: Vec<usize> = statements.iter().map(|each| each.waits.len()).collect();
    let mut waiters = vec![Vec::new(); statements.len()];
    for (index, statement) in statements.iter().enumerate() {
        statement.waits.iter().for_each(|wait| waiters[wait.statement].push(index));
    }
    let mut ready: BinaryHeap<_> =
        (0..statements.len()).filter(|&index| waiting[index] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(statements.len());
    while let Some(Reverse(index)) = ready.pop() {
        order.push(index);
        for &waiter in &waiters[index] {
            waiting[waiter] -= 1;
            if waiting[waiter] == 0 {
                ready.push(Reverse(waiter));
            }
        }
    }
    if order.len() < statements.len() {
        let blocker = |statement: &Statement| {
            statement.waits.iter().copied().find(|wait| waiting[wait.statement] > 0)
        };
        report_cycles(text, statements.iter().map(blocker).collect(), report);
    }
    order
}

/// Each statement that is left waits for another that is left, so following `blockers` ends in a
/// cycle. Each is followed once: a walk that runs into an earlier one has nothing new to report.
fn report_cycles(text: &str, mut blockers: Vec<Option<Wait>>, report: &mut Report) {
    for start in 0..blockers.len() {
        let mut walk = Vec::new();
        let mut current = start;
        while let Some(wait) = blockers[current].take() {
            walk.push((current, wait));
            current = wait.statement;
        }
        if let Some(entry) = walk.iter().position(|&(statement, _)| statement == current) {
            let cycle = &mut walk[entry..];
            let earliest = (0..cycle.len()).min_by_key(|&index| cycle[index].0).unwrap_or_default();
            cycle.rotate_left(earliest);
            report.add(cycle[0].1.mention, || {
                let mut path: Vec<_> =
                    cycle.iter().map(|(_, wait)| wait.mention.of(text)).collect();
                let name = path[path.len() - 1];
                path.insert(0, name);
                let message = format!("`{name}` depends on itself: {}", abridged(&path, " -> "));
                Mistake::new(message, "each waits for the next, so none can start; break the cycle")
            });
        }
    }
}
