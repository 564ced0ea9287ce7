//! The policy that decides which worker makes which call.
//!
//! A call goes where it would start first, given each worker's load and the bytes that would have
//! to move. Moving them also costs work on three machines, so while all are busy that time is
//! weighted heavily, and calls stay with their data. Only an engine that would otherwise be idle
//! steals such a call.

use smallvec::SmallVec;

/// The seconds for a round trip to another worker, and for moving one byte.
const ROUND_TRIP: f64 = 0.002;
const BYTE: f64 = 1e-8;

/// The weight of the time that it takes to move data, while every worker is busy.
const TRANSFER_PENALTY: f64 = 16.0;

/// How many calls a worker is given for each of its engines, so that it is never idle between two.
const DEPTH: usize = 2;

/// Some bytes of a call's inputs, and the workers that have them.
pub(crate) type Part = (usize, SmallVec<[u64; 2]>);

/// A worker, with the calls that this run has given it or is about to.
pub(crate) struct Candidate {
    pub worker: u64,
    pub is_here: bool,
    pub engines: usize,
    /// The wait that it reports, which includes this run's calls.
    pub wait: f64,
    pub calls: usize,
    pub seconds: f64,
}

pub(crate) struct Demand<'a> {
    pub seconds: f64,
    pub parts: &'a [Part],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decision {
    /// To the candidate with this index, where it is expected to take this many seconds.
    Go(usize, f64),
    Wait,
    Nowhere,
}

/// Decides on each call. `is_able` says whether a candidate could make a call, each by its index.
pub(crate) fn plan(
    candidates: &mut [Candidate],
    demands: &[Demand<'_>],
    is_able: impl Fn(usize, usize) -> bool,
    is_random: bool,
) -> Vec<Decision> {
    let (mut decisions, mut waiting) = (vec![Decision::Wait; demands.len()], Vec::new());
    let best = |candidates: &[Candidate], call, cost: &dyn Fn(&Candidate) -> Option<f64>| {
        let costs = candidates
            .iter()
            .enumerate()
            .filter_map(|(index, candidate)| Some((index, cost(candidate)?)));
        costs.filter(|&(index, _)| is_able(call, index)).min_by(|a, b| a.1.total_cmp(&b.1))
    };
    for (call, demand) in demands.iter().enumerate() {
        if !candidates.iter().any(|candidate| candidate.has_room(DEPTH)) {
            break;
        }
        let cost = |candidate: &Candidate| {
            Some(if is_random {
                fastrand::f64()
            } else {
                candidate.start() + TRANSFER_PENALTY * demand.transfer_time(candidate)
            })
        };
        let Some((index, _)) = best(candidates, call, &cost) else {
            decisions[call] = Decision::Nowhere;
            continue;
        };
        let candidate = &mut candidates[index];
        if candidate.has_room(DEPTH) {
            decisions[call] = Decision::Go(index, candidate.take(demand));
        } else {
            waiting.push((call, candidate.start() + demand.transfer_time(candidate)));
            candidate.seconds += demand.seconds + demand.transfer_time(candidate);
        }
    }
    for (call, start) in waiting.into_iter().rev().filter(|_| !is_random) {
        let cost = |candidate: &Candidate| {
            candidate
                .has_room(1)
                .then(|| candidate.start() + demands[call].transfer_time(candidate))
        };
        if let Some((index, _)) =
            best(candidates, call, &cost).filter(|&(_, sooner)| sooner < start)
        {
            decisions[call] = Decision::Go(index, candidates[index].take(&demands[call]));
        }
    }
    decisions
}

impl Candidate {
    fn has_room(&self, depth: usize) -> bool {
        self.calls < depth * self.engines.max(1)
    }

    /// When a further call would start, if its inputs were there.
    fn start(&self) -> f64 {
        (self.seconds / self.engines.max(1) as f64).max(self.wait)
            + if self.is_here { 0.0 } else { ROUND_TRIP }
    }

    fn take(&mut self, demand: &Demand<'_>) -> f64 {
        let seconds = demand.seconds + demand.transfer_time(self);
        (self.calls, self.seconds) = (self.calls + 1, self.seconds + seconds);
        seconds
    }
}

impl Demand<'_> {
    /// The seconds that it takes to bring a worker the bytes that it lacks.
    fn transfer_time(&self, candidate: &Candidate) -> f64 {
        self.parts
            .iter()
            .filter(|it| !it.1.contains(&candidate.worker))
            .map(|it| it.0 as f64 * BYTE)
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where ten calls of so many `seconds` go, whose 2 MiB are with the first of two workers.
    fn places(seconds: f64, calls_of_second: usize) -> Vec<usize> {
        let candidate = |worker, calls| Candidate {
            worker,
            is_here: worker == 0,
            engines: 1,
            wait: 0.0,
            calls,
            seconds: 0.0,
        };
        let parts = [(2 << 20, [0][..].into())];
        let demands = [(); 10].map(|()| Demand { seconds, parts: &parts });
        let decisions = plan(
            &mut [candidate(0, 0), candidate(1, calls_of_second)],
            &demands,
            |_, _| true,
            false,
        );
        decisions
            .into_iter()
            .filter_map(
                |it| if let Decision::Go(candidate, _) = it { Some(candidate) } else { None },
            )
            .collect()
    }

    #[test]
    fn calls_leave_their_data_only_if_that_is_worth_it() {
        assert_eq!(places(0.001, 0), [0, 0]);
        assert_eq!(places(0.02, 1), [0, 0]);
        assert_eq!(places(0.02, 0), [0, 0, 1]);
        assert_eq!(places(1.0, 0), [0, 1, 0, 1]);
    }
}
