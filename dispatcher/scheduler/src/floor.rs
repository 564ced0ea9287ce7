//! The state that threads and clients share, and what each does with a seat.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_compute_drivers::{Allowance, Trip};
use dandelion_memory_domains::Buffers;
use parking_lot::{Condvar, Mutex, MutexGuard};
use slab::Slab;

use super::Ticket;
use super::admission::Account;
use super::core::Core;
use super::queue::Task;
use super::tenant::{Tenant, Turn};
use super::{BRIEF, FIRST_LOOK, QUANTUM, ROUND, Settings, TENANT_SLICE, TICK};

/// After this many trips alone, a client waits for company only once in as many.
const LONELY: usize = 16;

/// For how many rounds a tenant keeps more idle cores than there are slots.
const SURPLUS_ROUNDS: u32 = 10;

pub(crate) struct Floor<T: Ticket> {
    state: Mutex<State<T>>,
    /// One for each seat's thread, and the last for the rounds.
    bells: Vec<Condvar>,
    settings: Settings,
    budget: Allowance,
}

struct State<T: Ticket> {
    tenants: Slab<Tenant<T>>,
    /// Every tenant that has work waiting, and perhaps some that had.
    waiting: Vec<usize>,
    /// The time that the least served of the busy tenants has had.
    clock: Duration,
    /// The slots that nobody has, the most recently used last.
    free: Vec<usize>,
    slots: Vec<Seat<T>>,
    /// How many promises in a row have found no other client's calls to take along.
    lonely: usize,
    /// How many submissions in a row have found no other work anywhere.
    quiet: usize,
    is_closed: bool,
}

struct Seat<T: Ticket> {
    /// Whether its thread is to work, and on which trip first.
    is_summoned: bool,
    trip: Option<(usize, Core<T>)>,
    /// How long its calls have been taking.
    pace: Duration,
}

type Guard<'a, T> = MutexGuard<'a, State<T>>;

/// A client's word that it will see to its tenant's queue. If it is dropped instead, a thread does.
pub struct InlinePermit<'a, T: Ticket> {
    floor: Option<&'a Floor<T>>,
    tenant: usize,
    /// Whether it should first let other tasks add their calls. That can wake another of the
    /// executor's threads, so a client that has been alone only looks now and then.
    expects_company: bool,
}

impl<T: Ticket> Floor<T> {
    pub fn new(settings: Settings) -> Self {
        let slots = (0..settings.slots)
            .map(|_| Seat { is_summoned: false, trip: None, pace: Duration::ZERO })
            .collect();
        let state = State {
            free: (0..settings.slots).rev().collect(),
            slots,
            tenants: Slab::new(),
            waiting: Vec::new(),
            clock: Duration::ZERO,
            lonely: 0,
            quiet: 0,
            is_closed: false,
        };
        let bells = (0..=settings.slots).map(|_| Condvar::new()).collect();
        Self { state: Mutex::new(state), bells, budget: settings.code_budget.into(), settings }
    }

    pub fn slots(&self) -> usize {
        self.settings.slots
    }

    pub fn enrol(&self, weight: u32, account: Arc<Account>, buffers: Arc<Buffers>) -> usize {
        self.state.lock().tenants.insert(Tenant::new(weight, account, buffers))
    }

    /// For a tenant that has no runs left.
    pub fn dismiss(&self, tenant: usize) {
        let mut state = self.state.lock();
        state.tenants[tenant].is_gone = true;
        Self::bury(&mut state, tenant);
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.bells.iter().for_each(|bell| _ = bell.notify_one());
    }

    /// Queues `tasks`. If they `hold` the caller only briefly, no thread is woken, and it is to see to them.
    pub fn submit(
        &self,
        tenant: usize,
        tasks: impl Iterator<Item = Task<T>>,
        is_next_step: bool,
        hold: Duration,
    ) -> Option<InlinePermit<'_, T>> {
        let mut state = self.state.lock();
        let is_quiet = state.free.len() == self.slots()
            && state.waiting.iter().all(|&id| !state.tenants[id].is_waiting());
        state.quiet = if is_quiet { state.quiet + 1 } else { 0 };
        state.will_wait(tenant).queue.extend(tasks, is_next_step);
        if hold > state.longest_hold() {
            self.summon(&mut state);
            return None;
        }
        state.tenants[tenant].promises += 1;
        let expects_company = state.lonely < LONELY || state.lonely.is_multiple_of(LONELY);
        Some(InlinePermit { floor: Some(self), tenant, expects_company })
    }

    /// How long a new run of `tenant` would wait for its first engine.
    pub fn expected_wait(&self, tenant: usize) -> Duration {
        let state = self.state.lock();
        let others = state
            .waiting
            .iter()
            .filter(|&&other| other != tenant && state.tenants[other].is_waiting());
        part_of(state.tenants[tenant].queue.backlog(), others.count() + 1, self.slots())
    }

    /// The life of a seat's thread.
    pub fn serve(&self, seat: usize) {
        let mut state = self.state.lock();
        loop {
            if std::mem::take(&mut state.slots[seat].is_summoned) {
                while let Some((tenant, core)) =
                    state.slots[seat].trip.take().or_else(|| self.pick(&mut state))
                {
                    self.see_through(&mut state, seat, tenant, core);
                }
                state.free.push(seat);
            } else if state.is_closed {
                return;
            } else {
                self.bells[seat].wait(&mut state);
            }
        }
    }

    /// The life of the thread that measures load and lets idle engines rest.
    pub fn make_rounds(&self) {
        let mut state = self.state.lock();
        while !state.is_closed && self.bells[self.slots()].wait_for(&mut state, ROUND).timed_out() {
            let buffers: Vec<_> = state.tenants.iter().map(|(_, it)| it.buffers.clone()).collect();
            MutexGuard::unlocked(&mut state, || buffers.into_iter().for_each(|it| it.rest()));
            for id in state.tenants.iter().map(|(id, _)| id).collect::<Vec<_>>() {
                let Some(tenant) = state.tenants.get_mut(id) else { continue };
                tenant.account.end_round(part_of(tenant.queue.backlog(), 1, self.slots()));
                tenant.idle.iter_mut().for_each(|core| core.idle_rounds += 1);
                Self::rest(&mut state, id, 2, self.slots());
            }
        }
    }

    /// Has those cores of a tenant give back memory that have been idle for `rounds`. Of those idle for long,
    /// it keeps no more than `kept`.
    fn rest(state: &mut Guard<'_, T>, id: usize, rounds: u32, kept: usize) {
        let Some(tenant) = state.tenants.get_mut(id) else { return };
        // Idle for longest first, and so in their order again afterwards.
        let surplus = tenant.idle.len().saturating_sub(kept);
        let mut cores: Vec<_> =
            tenant.idle.extract_if(.., |core| core.idle_rounds >= rounds).collect();
        if cores.is_empty() {
            return;
        }
        tenant.resting += 1;
        MutexGuard::unlocked(state, || {
            let unwanted =
                cores.iter().take(surplus).take_while(|core| core.idle_rounds > SURPLUS_ROUNDS);
            cores.drain(..unwanted.count());
            cores.iter_mut().for_each(Core::rest);
        });
        state.tenants[id].idle.splice(..0, cores);
        state.tenants[id].resting -= 1;
        Self::bury(state, id);
    }

    /// Frees at once the contexts that exceed the code budget, which would otherwise stay for a round or two.
    #[cold]
    fn free_memory(state: &mut Guard<'_, T>, core: &mut Core<T>) {
        MutexGuard::unlocked(state, || core.rest());
        for id in state.tenants.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            Self::rest(state, id, 0, usize::MAX);
        }
    }

    /// The next trip, of the tenant whose turn it is.
    fn pick(&self, state: &mut State<T>) -> Option<(usize, Core<T>)> {
        loop {
            let (id, turn) = state.next_turn(&self.settings)?;
            let tenant = &mut state.tenants[id];
            tenant.took(&turn);
            let core = match turn {
                Turn::Resume => tenant.paused.pop_front()?,
                Turn::Start => {
                    let new = || Core::new(self.settings.backends.clone(), self.budget.clone());
                    let mut core = tenant.idle.pop().unwrap_or_else(new);
                    let share =
                        part_of(tenant.queue.backlog(), 1, self.slots()).clamp(BRIEF, QUANTUM);
                    tenant.queue.fill(&mut core, share, |_, _| true);
                    core
                }
            };
            if core.is_away() {
                tenant.seated += 1;
                state.clock = state.clock.max(tenant.served());
                self.summon(state);
                return Some((id, core));
            }
            tenant.idle.push(core);
        }
    }

    /// Sees a trip to its end, or until it has to make way.
    fn see_through(&self, state: &mut Guard<'_, T>, seat: usize, tenant: usize, mut core: Core<T>) {
        let (started, tasks) = (Instant::now(), core.tasks());
        // Past its first slice a call may have to make way at any moment, which takes looking often.
        let is_long = core.is_paused;
        let mut patience =
            if is_long { QUANTUM } else { FIRST_LOOK.min(state.slice(&self.settings)) };
        while let Trip::Running(elapsed) = Self::step(state, tenant, &mut core, patience) {
            state.slots[seat].pace = state.slots[seat].pace.max(elapsed);
            self.summon(state);
            // Each time, since a second tenant may have come after this call began.
            let left = state.slice(&self.settings).saturating_sub(started.elapsed());
            if state.free.is_empty() {
                state.shed(&self.settings);
                if (is_long || left.is_zero())
                    && state.should_yield(tenant, left.is_zero(), &self.settings)
                    && MutexGuard::unlocked(state, || core.pause())
                {
                    state.will_wait(tenant).paused.push_back(core);
                    return Self::unseat(state, tenant);
                }
            }
            patience = if is_long || left.is_zero() { QUANTUM } else { left.min(TICK) };
        }
        state.slots[seat].pace = part_of(started.elapsed(), 1, tasks);
        state.tenants[tenant].idle.push(core);
        Self::unseat(state, tenant);
    }

    fn step(
        state: &mut Guard<'_, T>,
        tenant: usize,
        core: &mut Core<T>,
        patience: Duration,
    ) -> Trip {
        let ((trip, returned), time) = MutexGuard::unlocked(state, || {
            let started = Instant::now();
            (core.step(started, patience), started.elapsed())
        });
        state.tenants[tenant].charge(time);
        if state.waiting.iter().all(|&other| other == tenant || !state.tenants[other].is_waiting())
        {
            state.clock = state.clock.max(state.tenants[tenant].served());
        }
        if std::mem::take(&mut core.wants_memory) && trip == Trip::Ended {
            Self::free_memory(state, core);
        }
        if !returned.is_empty() {
            state.will_wait(tenant).queue.put_back(returned);
        }
        trip
    }

    fn unseat(state: &mut Guard<'_, T>, tenant: usize) {
        state.tenants[tenant].seated -= 1;
        Self::bury(state, tenant);
    }

    /// Ends the engines of a tenant that has gone, once none of them is in use.
    fn bury(state: &mut Guard<'_, T>, id: usize) {
        if let Tenant { is_gone: true, seated: 0, resting: 0, .. } = state.tenants[id] {
            state.waiting.retain(|&other| other != id);
            let tenant = state.tenants.remove(id);
            MutexGuard::unlocked(state, || drop(tenant));
        }
    }

    /// Wakes a thread if there is work and a seat for it. That thread wakes the next.
    fn summon(&self, state: &mut State<T>) {
        if state.waiting.iter().any(|&id| state.tenants[id].is_waiting())
            && let Some(seat) = state.free.pop()
        {
            self.wake(state, seat);
        }
    }

    fn wake(&self, state: &mut State<T>, seat: usize) {
        state.slots[seat].is_summoned = true;
        self.bells[seat].notify_one();
    }

    /// Takes the short calls at the head of a tenant's queue on one trip, on the calling thread.
    fn help(&self, state: &mut Guard<'_, T>, id: usize) {
        let longest = state.longest_hold();
        let can_hurry = |core: &Core<T>, task: &Task<T>| core.can_hurry(task, longest);
        let State { tenants, free, .. } = &mut **state;
        let Tenant { queue, idle, paused, seated, .. } = &mut tenants[id];
        // With calls paused, whether another may start is for `pick` to say.
        let first = queue.first().filter(|_| paused.is_empty());
        let position = first.and_then(|task| idle.iter().rposition(|core| can_hurry(core, task)));
        let Some((position, seat)) = position.and_then(|position| Some((position, free.pop()?)))
        else {
            return self.summon(state);
        };
        let mut core = idle.remove(position);
        queue.fill(&mut core, 4 * BRIEF, can_hurry);
        *seated += 1;
        if core.is_away() {
            if !queue.is_empty() {
                self.summon(state);
            }
            Self::step(state, id, &mut core, FIRST_LOOK);
            state.slots[seat].pace = Duration::ZERO;
        }
        if core.is_away() {
            state.slots[seat].trip = Some((id, core));
            self.wake(state, seat);
        } else {
            state.free.push(seat);
            state.tenants[id].idle.push(core);
            Self::unseat(state, id);
        }
        let is_unattended = |tenant: &Tenant<T>| {
            tenant.promises == 0 && tenant.is_waiting() || !tenant.paused.is_empty()
        };
        if state.waiting.iter().any(|&id| is_unattended(&state.tenants[id])) {
            self.summon(state);
        }
    }
}

impl<T: Ticket> State<T> {
    /// For how long a client may keep its own thread on a trip. One caller after another, with nobody else
    /// about, would only wait for two threads to wake. Now and then it does, so that its executor gets to
    /// look at sockets and timers.
    fn longest_hold(&self) -> Duration {
        if self.quiet > LONELY && !self.quiet.is_multiple_of(LONELY) { QUANTUM } else { BRIEF }
    }

    /// How long a call runs before it may have to make way. A lone tenant's never do, unless that is asked for.
    fn slice(&self, settings: &Settings) -> Duration {
        settings.slice.unwrap_or(if self.tenants.len() > 1 { TENANT_SLICE } else { Duration::MAX })
    }

    /// A tenant that is about to be given work to wait with.
    fn will_wait(&mut self, id: usize) -> &mut Tenant<T> {
        if !self.waiting.contains(&id) {
            self.waiting.push(id);
        }
        let tenant = &mut self.tenants[id];
        if !tenant.is_waiting() {
            tenant.catch_up(self.clock);
        }
        tenant
    }

    fn next_turn(&mut self, settings: &Settings) -> Option<(usize, Turn)> {
        self.waiting.retain(|&id| self.tenants[id].is_waiting());
        let turns =
            self.waiting.iter().filter_map(|&id| Some((id, self.tenants[id].next_turn(settings)?)));
        turns.min_by_key(|&(id, _)| self.tenants[id].rank())
    }

    /// Whether something waits that has as much right to the seat as the call of `tenant` that has it.
    /// Until that call's slice `is_over`, only another tenant's new calls have.
    fn should_yield(&mut self, tenant: usize, is_over: bool, settings: &Settings) -> bool {
        self.next_turn(settings).is_some_and(|(id, turn)| {
            (is_over || id != tenant && matches!(turn, Turn::Start))
                && self.tenants[id].served() <= self.tenants[tenant].served()
        })
    }

    /// Refuses the runs that would wait too long.
    fn shed(&mut self, settings: &Settings) {
        let pace = self.slots.iter().map(|seat| seat.pace).min().unwrap_or_default();
        let pace = pace.min(self.slice(settings));
        let sharing = self.waiting.iter().filter(|&&id| self.tenants[id].is_waiting()).count();
        for &id in &self.waiting {
            let wait = |ahead| part_of(ahead, sharing, settings.slots);
            self.tenants[id].queue.shed(pace, wait, settings.max_wait);
        }
    }
}

/// `time` × `times` / `among`.
fn part_of(time: Duration, times: usize, among: usize) -> Duration {
    let small = |number: usize| u32::try_from(number.max(1)).unwrap_or(u32::MAX);
    time.saturating_mul(small(times)) / small(among)
}

impl<T: Ticket> InlinePermit<'_, T> {
    /// Whether the caller should yield to its executor first, so that one batch takes other tasks' calls too.
    pub fn should_yield_first(&self) -> bool {
        self.expects_company
    }

    /// May block for about a [`QUANTUM`], and for [`FIRST_LOOK`] if a call takes longer than it used to.
    pub fn drain(mut self) {
        if let Some(floor) = self.floor.take() {
            let mut state = floor.state.lock();
            let tenant = &mut state.tenants[self.tenant];
            tenant.promises -= 1;
            let is_alone = tenant.promises == 0 && !tenant.queue.is_empty();
            state.lonely = if is_alone { state.lonely + 1 } else { 0 };
            floor.help(&mut state, self.tenant);
        }
    }
}

impl<T: Ticket> Drop for InlinePermit<'_, T> {
    fn drop(&mut self) {
        if let Some(floor) = self.floor {
            let mut state = floor.state.lock();
            state.tenants[self.tenant].promises -= 1;
            floor.summon(&mut state);
        }
    }
}
