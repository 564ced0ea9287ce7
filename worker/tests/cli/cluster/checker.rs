//! Decides whether the history of one key is linearizable, by Wing and Gong's search with Lowe's cache of
//! the configurations that have been tried. Linearizability is local, so keys can be checked one by one.

use std::collections::HashSet;

/// The state of a key: a register's or counter's number once it has been written, or a book's
/// records.
pub type Value = Vec<u64>;

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Returns the value.
    Read,
    /// Returns nothing.
    Write(u64),
    /// Writes the second number if the key holds the first. Returns 1 if it did, and otherwise 0.
    CompareAndSet(Option<u64>, u64),
    /// Returns the sum.
    Add(u64),
    /// Appends the first number, if the second is absent or is the book's length. Returns the
    /// position, or 0.
    Append(u64, Option<u64>),
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub action: Action,
    pub called: u64,
    /// When it returned, and what. With `None` it may take effect at any later time, or never.
    pub returned: Option<(u64, Value)>,
}

impl Action {
    /// The value after it, and its result.
    fn apply(self, old: &Value) -> (Value, Value) {
        let (last, length) = (old.last().copied(), old.len() as u64);
        match self {
            Self::Read => (old.clone(), old.clone()),
            Self::Write(new) => (vec![new], vec![]),
            Self::CompareAndSet(expected, new) if expected == last => (vec![new], vec![1]),
            Self::Add(amount) => [(); 2].map(|()| vec![last.unwrap_or(0) + amount]).into(),
            Self::Append(record, tail) if tail.is_none_or(|tail| tail == length) => {
                ([old, &[record][..]].concat(), vec![length + 1])
            }
            Self::CompareAndSet(..) | Self::Append(..) => (old.clone(), vec![0]),
        }
    }
}

impl Operation {
    fn end(&self) -> u64 {
        self.returned.as_ref().map_or(u64::MAX, |(time, _)| *time)
    }

    /// The value after it, if it can have had its result on `old`.
    fn follows(&self, old: &Value) -> Option<Value> {
        let (new, result) = self.action.apply(old);
        self.returned.as_ref().is_none_or(|(_, seen)| *seen == result).then_some(new)
    }
}

/// The error has the operation that the longest linearization cannot take, and the value at its end.
pub fn check(history: &[Operation]) -> Result<(), (Operation, Value)> {
    let mut order: Vec<_> = history.iter().collect();
    order.sort_by_key(|it| it.end());
    let (mut stack, mut tried) = (vec![(vec![false; order.len()], Value::new())], HashSet::new());
    let mut furthest = (0, Value::new());
    while let Some((done, value)) = stack.pop() {
        // The next operation must have been called before the earliest return among those left.
        let first = done.iter().position(|&is_done| !is_done);
        let Some(first) = first.filter(|&it| order[it].returned.is_some()) else { return Ok(()) };
        if first > furthest.0 {
            furthest = (first, value.clone());
        }
        // Backwards, so that indeterminate operations are tried last.
        for next in (first..order.len()).rev() {
            if !done[next]
                && order[next].called <= order[first].end()
                && let Some(value) = order[next].follows(&value)
            {
                let mut done = done.clone();
                done[next] = true;
                if tried.insert((done.clone(), value.clone())) {
                    stack.push((done, value));
                }
            }
        }
    }
    Err((order[furthest.0].clone(), furthest.1))
}

mod tests {
    use dandelion_test_support::rounds;

    use super::Action::{Add, Append, CompareAndSet, Read, Write};
    use super::*;

    fn done(action: Action, called: u64, returned: u64, result: &[u64]) -> Operation {
        Operation { action, called, returned: Some((returned, result.into())) }
    }

    fn lost(action: Action, called: u64) -> Operation {
        Operation { action, called, returned: None }
    }

    #[test]
    fn each_kind_of_anomaly_is_rejected() {
        let (one, append) = (done(Write(1), 0, 1, &[]), |record| Append(record, None));
        let anomalies = [
            ("a stale read", vec![one.clone(), done(Write(2), 2, 3, &[]), done(Read, 4, 5, &[1])]),
            ("a read from the future", vec![done(Read, 0, 1, &[1]), lost(Write(1), 2)]),
            (
                "a value that is taken back",
                vec![lost(Write(1), 0), done(Read, 1, 2, &[1]), done(Read, 3, 4, &[])],
            ),
            (
                "two winners",
                vec![
                    done(CompareAndSet(None, 1), 0, 2, &[1]),
                    done(CompareAndSet(None, 2), 1, 3, &[1]),
                ],
            ),
            ("a false conflict", vec![one, done(CompareAndSet(Some(1), 2), 2, 3, &[0])]),
            ("a lost update", vec![done(Add(1), 0, 2, &[1]), done(Add(1), 1, 3, &[1])]),
            ("an increment made twice", vec![lost(Add(1), 0), done(Read, 1, 2, &[2])]),
            ("a record added twice", vec![done(append(7), 0, 1, &[1]), done(Read, 2, 3, &[7, 7])]),
            (
                "a position used twice",
                vec![done(append(7), 0, 2, &[1]), done(append(8), 1, 3, &[1])],
            ),
        ];
        for (name, history) in anomalies {
            assert!(check(&history).is_err(), "{name}");
        }
    }

    #[test]
    fn an_indeterminate_operation_takes_effect_late_or_never() {
        let mut history =
            vec![lost(Write(1), 0), done(Write(2), 1, 2, &[]), done(Read, 3, 4, &[2])];
        assert!(check(&history).is_ok());
        history.push(done(Read, 5, 6, &[1]));
        assert!(check(&history).is_ok());
        history.push(done(Read, 7, 8, &[2]));
        assert_eq!(check(&history).unwrap_err().0.called, 7);
    }

    /// The definition of linearizability, by brute force: tries every order.
    fn has_order(left: &[Operation], value: &Value) -> bool {
        left.iter().all(|it| it.returned.is_none())
            || (0..left.len()).any(|index| {
                let mut rest = left.to_vec();
                let next = rest.remove(index);
                rest.iter().all(|it| it.end() >= next.called)
                    && next.follows(value).is_some_and(|value| has_order(&rest, &value))
            })
    }

    #[test]
    fn fuzz_the_search_agrees_with_the_definition() {
        let mut verdicts = [0, 0];
        for mut round in rounds(2000) {
            let mut value = Value::new();
            let operation = |at: u64| {
                let [a, b] = [round.u64(1..3), round.u64(1..3)];
                let action = *round.pick(&[
                    Read,
                    Write(a),
                    CompareAndSet(Some(a), b),
                    Add(a),
                    Append(a, Some(b)),
                ]);
                let (new, result) = action.apply(&value);
                if round.u8(..4) > 0 {
                    value = new;
                }
                let returned = (round.u8(..5) > 0).then(|| (at + round.u64(..3), result));
                Operation { action, called: at - round.u64(..3), returned }
            };
            let history: Vec<_> = (2..9).map(operation).collect();
            let verdict = check(&history).is_ok();
            assert_eq!(verdict, has_order(&history, &Value::new()), "{history:?}");
            verdicts[usize::from(verdict)] += 1;
        }
        assert!(verdicts.iter().all(|&count| count > 200), "{verdicts:?}");
    }
}
