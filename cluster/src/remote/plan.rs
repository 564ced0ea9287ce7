//! Which worker makes which call.
//!
//! A call goes where it would start first, given what each worker has to do and the bytes that would have to
//! move. Moving them also costs three machines work, so while everybody is busy it is counted many times
//! over, and calls stay with their data. Only an engine that would be idle takes a call away from that.

use smallvec::SmallVec;

/// In seconds: a trip to another worker, and a byte.
const TRIP: f64 = 0.002;
const BYTE: f64 = 1e-8;

/// How many times over.
const RELUCTANCE: f64 = 16.0;

/// How many calls a worker is given for each of its engines, so that it is never idle between two.
const DEPTH: usize = 2;

/// Some bytes of a call's inputs, and the workers that have them.
pub(crate) type Part = (usize, SmallVec<[u64; 2]>);

/// A worker, with what a run has given it or is about to.
pub(crate) struct Seat {
    pub worker: u64,
    pub is_here: bool,
    pub engines: usize,
    /// The wait that it reports, which includes this run's calls.
    pub wait: f64,
    pub calls: usize,
    pub seconds: f64,
}

pub(crate) struct Need<'a> {
    pub seconds: f64,
    pub parts: &'a [Part],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// To the seat with this index, where it is to take so many seconds.
    Go(usize, f64),
    Wait,
    Nowhere,
}

/// `is_able` says whether a call could be made at a seat, each by its index.
pub(crate) fn plan(
    seats: &mut [Seat],
    needs: &[Need<'_>],
    is_able: impl Fn(usize, usize) -> bool,
    is_random: bool,
) -> Vec<Verdict> {
    let (mut verdicts, mut waiting) = (vec![Verdict::Wait; needs.len()], Vec::new());
    let best = |seats: &[Seat], call, cost: &dyn Fn(&Seat) -> Option<f64>| {
        let costs = seats.iter().enumerate().filter_map(|(index, seat)| Some((index, cost(seat)?)));
        costs.filter(|&(index, _)| is_able(call, index)).min_by(|a, b| a.1.total_cmp(&b.1))
    };
    for (call, need) in needs.iter().enumerate() {
        if !seats.iter().any(|seat| seat.has_room(DEPTH)) {
            break;
        }
        let cost = |seat: &Seat| {
            Some(if is_random {
                fastrand::f64()
            } else {
                seat.start() + RELUCTANCE * need.moving(seat)
            })
        };
        let Some((index, _)) = best(seats, call, &cost) else {
            verdicts[call] = Verdict::Nowhere;
            continue;
        };
        let seat = &mut seats[index];
        if seat.has_room(DEPTH) {
            verdicts[call] = Verdict::Go(index, seat.take(need));
        } else {
            waiting.push((call, seat.start() + need.moving(seat)));
            seat.seconds += need.seconds + need.moving(seat);
        }
    }
    for (call, start) in waiting.into_iter().rev().filter(|_| !is_random) {
        let cost = |seat: &Seat| seat.has_room(1).then(|| seat.start() + needs[call].moving(seat));
        if let Some((index, _)) = best(seats, call, &cost).filter(|&(_, sooner)| sooner < start) {
            verdicts[call] = Verdict::Go(index, seats[index].take(&needs[call]));
        }
    }
    verdicts
}

impl Seat {
    fn has_room(&self, depth: usize) -> bool {
        self.calls < depth * self.engines.max(1)
    }

    /// When a further call would start, if its inputs were there.
    fn start(&self) -> f64 {
        (self.seconds / self.engines.max(1) as f64).max(self.wait)
            + if self.is_here { 0.0 } else { TRIP }
    }

    fn take(&mut self, need: &Need<'_>) -> f64 {
        let seconds = need.seconds + need.moving(self);
        (self.calls, self.seconds) = (self.calls + 1, self.seconds + seconds);
        seconds
    }
}

impl Need<'_> {
    /// The seconds that it takes to bring a worker the bytes that it lacks.
    fn moving(&self, seat: &Seat) -> f64 {
        self.parts
            .iter()
            .filter(|it| !it.1.contains(&seat.worker))
            .map(|it| it.0 as f64 * BYTE)
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where ten calls of so many `seconds` go, whose 2 MiB are with the first of two workers.
    fn places(seconds: f64, calls_of_second: usize) -> Vec<usize> {
        let seat = |worker, calls| Seat {
            worker,
            is_here: worker == 0,
            engines: 1,
            wait: 0.0,
            calls,
            seconds: 0.0,
        };
        let parts = [(2 << 20, [0][..].into())];
        let needs = [(); 10].map(|()| Need { seconds, parts: &parts });
        let verdicts =
            plan(&mut [seat(0, 0), seat(1, calls_of_second)], &needs, |_, _| true, false);
        verdicts
            .into_iter()
            .filter_map(|it| if let Verdict::Go(seat, _) = it { Some(seat) } else { None })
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
