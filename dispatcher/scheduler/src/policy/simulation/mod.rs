//! A discrete-event simulation of threads, callers and engines around the real policy.
//!
//! It follows the protocol that `threads` does. Every delay is drawn from a seed, so each seed gives
//! another interleaving, and a failing one repeats exactly. After each event it checks the policy's
//! invariants against its own record of who holds what.

mod local;
mod model;
mod scenarios;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use dandelion_test_support::Rng;

use super::idle::IdleSets;
use super::tenant::MAX_PAUSED;
use super::{
    Decision, Job, Lease, Limits, Policy, Priority, SHORT_CALL, Step, Submitted, TenantId, Trim,
    Verdict,
};
use local::Local;
use model::{Call, Engines, Run, Workload};

const SLOTS: usize = 64;

const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Something that a simulated thread does when it next gets the policy's mutex.
enum Event {
    /// A caller of this tenant starts a run.
    Arrive(usize),
    /// A run gets its answers, and takes its next step.
    Poll(Rc<Run>),
    Cancel(Rc<Run>),
    UsePermit(usize),
    EndInline(Lease<Engines>, Step<Call>),
    /// A caller runs the local queue of this slot.
    DrainLocally(usize),
    EndLocally(Lease<Engines>, Step<Call>),
    /// The thread of this slot returns from its condvar.
    Wake(usize),
    EndStep(Lease<Engines>, Step<Call>),
    EndPause(Lease<Engines>),
    EndPeriod(usize),
    EndTrim(IdleSets<Engines>, usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Holder {
    Nobody,
    /// A thread that has been woken, and has not yet asked for a batch.
    WakingThread,
    Thread,
    Caller,
    /// A caller's thread, between its batches or during one.
    Keeper,
}

/// The simulation's own record of a tenant.
struct Tenant {
    workload: Workload,
    /// `None` once it has been reaped.
    id: Option<TenantId>,
    /// How many of its callers have not finished.
    callers: usize,
    permits: usize,
    /// Whether its callers start no more runs.
    is_stopping: bool,
    time: Duration,
    /// How many of its runs have begun, have finished, and have been shed.
    begun: usize,
    finished: usize,
    shed: usize,
    /// The longest that one of its runs has waited for its first engine, and has taken in all.
    longest_wait: Duration,
    longest_run: Duration,
}

/// How often each rare path has been taken, so that a test can show that it has covered them.
#[derive(Debug, Default)]
struct Coverage {
    inline: usize,
    local: usize,
    reclaimed: usize,
    handed_over: usize,
    preempted: usize,
    requeued: usize,
    discarded: usize,
    trimmed: usize,
}

struct Simulation {
    policy: Policy<Engines>,
    limits: Limits,
    random: Rng,
    epoch: Instant,
    now: Duration,
    /// By time, and then in the order in which they were scheduled.
    events: BTreeMap<(Duration, usize), Event>,
    scheduled: usize,
    slots: Vec<Holder>,
    locals: BTreeMap<usize, Local>,
    tenants: Vec<Tenant>,
    coverage: Coverage,
}

impl Simulation {
    fn new(limits: Limits, seed: u64) -> Self {
        Self {
            policy: Policy::new(limits),
            limits,
            random: Rng::with_seed(seed),
            epoch: Instant::now(),
            now: Duration::ZERO,
            events: BTreeMap::new(),
            scheduled: 0,
            slots: vec![Holder::Nobody; limits.slots],
            locals: BTreeMap::new(),
            tenants: Vec::new(),
            coverage: Coverage::default(),
        }
    }

    /// Adds a tenant whose callers each start one run after another, and returns its index.
    fn add_tenant(&mut self, workload: Workload) -> usize {
        let index = self.tenants.len();
        for _ in 0..workload.callers {
            self.after_up_to(workload.think, Event::Arrive(index));
        }
        self.after_up_to(millis(10), Event::EndPeriod(index));
        self.tenants.push(Tenant {
            id: Some(self.policy.add_tenant(workload.weight, index)),
            callers: workload.callers,
            workload,
            permits: 0,
            is_stopping: false,
            time: Duration::ZERO,
            begun: 0,
            finished: 0,
            shed: 0,
            longest_wait: Duration::ZERO,
            longest_run: Duration::ZERO,
        });
        index
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((time, _), event) = next.remove_entry();
            self.now = time;
            self.handle(event);
            self.carry_out_decisions();
            self.check_invariants();
        }
        self.now = end;
    }

    /// Lets the runs under way end. Each must be answered, and nothing may be left behind.
    fn finish(&mut self) {
        self.tenants.iter_mut().for_each(|tenant| tenant.is_stopping = true);
        self.run_for(Duration::from_secs(30));
        assert!(self.tenants.iter().all(|tenant| tenant.callers == 0), "a run was never answered");
        assert!(
            self.events.is_empty() && self.policy.tenants.is_empty(),
            "a tenant was never reaped"
        );
        assert_eq!(self.policy.free.len(), self.limits.slots);
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + delay, self.scheduled), event);
    }

    fn after_up_to(&mut self, delay: Duration, event: Event) {
        let delay = delay.mul_f64(self.random.f64());
        self.after(delay, event);
    }

    /// The usual delay of a wake-up or a contended mutex, and now and then that of a descheduled thread.
    fn soon(&mut self, event: Event) {
        let most = if self.random.u8(..100) == 0 { micros(500) } else { micros(20) };
        self.after_up_to(most, event);
    }

    fn id(&self, tenant: usize) -> TenantId {
        self.tenants[tenant].id.expect("the tenant was reaped too soon")
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrive(tenant) => self.arrive(tenant),
            Event::Poll(run) => self.poll(&run),
            Event::Cancel(run) => {
                run.is_cancelled.set(true);
                self.end_run(&run);
            }
            Event::UsePermit(tenant) => self.use_permit(tenant),
            Event::EndInline(mut lease, step) => {
                self.deliver(&mut lease, &step);
                self.slots[lease.slot] = Holder::Nobody;
                self.coverage.handed_over += usize::from(step.running_for.is_some());
                let tenant = lease.engines.tenant;
                self.policy.end_inline(lease, step).into_iter().for_each(|lease| self.keep(lease));
                self.reap(tenant);
            }
            Event::DrainLocally(slot) => self.drain_locally(slot),
            Event::EndLocally(lease, step) => self.end_locally(lease, step),
            Event::Wake(slot) => self.next_batch(slot),
            Event::EndStep(mut lease, step) => {
                self.deliver(&mut lease, &step);
                match self.policy.after_step(&mut lease, step) {
                    Verdict::Continue => self.step(lease, Event::EndStep),
                    Verdict::Preempt => self.soon(Event::EndPause(lease)),
                    Verdict::Release => self.give_back(lease, Policy::release),
                }
            }
            Event::EndPause(lease) if lease.engines.can_pause() && self.random.u8(..20) > 0 => {
                self.coverage.preempted += 1;
                self.give_back(lease, Policy::paused);
            }
            Event::EndPause(lease) => self.step(lease, Event::EndStep),
            Event::EndPeriod(tenant) => self.end_period(tenant),
            Event::EndTrim(mut idle, tenant) => {
                idle.trim(|engines| assert!(engines.is_idle()));
                self.coverage.trimmed += 1;
                self.policy.return_idle(idle);
                self.reap(tenant);
            }
        }
    }

    fn carry_out_decisions(&mut self) {
        while let Some(decision) = self.policy.next_decision() {
            match decision {
                Decision::Wake(slot) => {
                    assert_eq!(self.slots[slot], Holder::Nobody, "a slot was given out twice");
                    self.slots[slot] = Holder::WakingThread;
                    self.soon(Event::Wake(slot));
                }
                Decision::Reclaim(slot) => self.reclaim(slot),
                Decision::Discard(call) => {
                    assert!(call.is_cancelled(), "a live job was discarded");
                    self.coverage.discarded += 1;
                }
                Decision::Shed(call, _) => {
                    assert!(!call.run.has_begun.get(), "a run was shed after it had begun");
                    if !call.run.is_cancelled.replace(true) {
                        self.tenants[call.run.tenant].shed += 1;
                        self.soon(Event::Cancel(call.run));
                    }
                }
            }
        }
    }

    fn arrive(&mut self, index: usize) {
        let tenant = &mut self.tenants[index];
        if tenant.is_stopping {
            tenant.callers -= 1;
            return self.reap(index);
        }
        let run = Rc::new(Run::new(index, &tenant.workload, self.now));
        if self.random.f64() < tenant.workload.cancels {
            let lifetime = 2 * tenant.workload.call_time.end;
            self.after_up_to(lifetime, Event::Cancel(run.clone()));
        }
        self.poll(&run);
    }

    /// Submits the jobs of the run's next step, as `Client::submit` does.
    fn poll(&mut self, run: &Rc<Run>) {
        if run.is_cancelled.get() {
            return;
        }
        let Some(steps) = run.steps.get().checked_sub(1) else {
            self.tenants[run.tenant].finished += 1;
            return self.end_run(run);
        };
        let workload = &self.tenants[run.tenant].workload;
        let count = self.random.usize(1..=workload.fan_out);
        let calls: Vec<_> = (0..count).map(|_| workload.call(run, &mut self.random)).collect();
        run.steps.set(steps);
        run.outstanding.set(count);

        let cost: Duration = calls.iter().map(Job::cost).sum();
        let inline_cost = if count == 1 || cost <= SHORT_CALL { cost } else { Duration::MAX };
        let is_next_step = count == 1 && run.has_begun.get();
        let priority = if is_next_step { Priority::NextStep } else { Priority::Normal };
        let kept = match self.own_slot(run.tenant) {
            Some(slot) if inline_cost <= SHORT_CALL && self.locals[&slot].accepts(&calls) => {
                return self.queue_locally(slot, calls);
            }
            slot => slot.map(|slot| self.take_local(slot)),
        };
        let (id, former) = (self.id(run.tenant), kept.as_ref().map(|it| it.0.engines.tenant));
        let submitted = self.policy.submit(id, kept, calls.into_iter(), priority, inline_cost);
        former.into_iter().for_each(|tenant| self.reap(tenant));
        if let Submitted::Inline { .. } = submitted {
            self.tenants[run.tenant].permits += 1;
            self.soon(Event::UsePermit(run.tenant));
        }
    }

    fn end_run(&mut self, run: &Run) {
        if !run.has_ended.replace(true) {
            let tenant = &mut self.tenants[run.tenant];
            tenant.longest_run = tenant.longest_run.max(self.now - run.arrived);
            let think = tenant.workload.think;
            self.after_up_to(think, Event::Arrive(run.tenant));
        }
    }

    fn use_permit(&mut self, tenant: usize) {
        self.tenants[tenant].permits -= 1;
        if self.random.u8(..10) == 0 {
            self.policy.decline_inline(self.id(tenant));
        } else if self.random.u8(..10) == 0 && self.policy.pass_inline(self.id(tenant)) {
            assert!(self.tenants[tenant].permits > 0, "the last permit was passed on");
        } else if let Some(lease) = self.policy.begin_inline(self.id(tenant)) {
            assert_eq!(self.slots[lease.slot], Holder::Nobody, "a slot was given out twice");
            assert!(lease.engines.is_warm(), "a caller was given cold engines");
            self.slots[lease.slot] = Holder::Caller;
            self.coverage.inline += 1;
            self.step(lease, Event::EndInline);
        }
        self.reap(tenant);
    }

    fn give_back(&mut self, lease: Lease<Engines>, how: fn(&mut Policy<Engines>, Lease<Engines>)) {
        let (slot, tenant) = (lease.slot, lease.engines.tenant);
        how(&mut self.policy, lease);
        self.reap(tenant);
        self.next_batch(slot);
    }

    fn next_batch(&mut self, slot: usize) {
        self.carry_out_decisions();
        let lease = self.policy.next_batch(slot);
        self.slots[slot] = if lease.is_some() { Holder::Thread } else { Holder::Nobody };
        lease.into_iter().for_each(|lease| self.step(lease, Event::EndStep));
    }

    /// Runs a batch for up to its timeout. The event at the `end` delivers the answers.
    fn step(&mut self, mut lease: Lease<Engines>, end: fn(Lease<Engines>, Step<Call>) -> Event) {
        let tenant = &mut self.tenants[lease.engines.tenant];
        assert_eq!(tenant.id, Some(lease.tenant), "a tenant was given another's engines");
        for run in lease.engines.runs().filter(|run| !run.has_had_engine.replace(true)) {
            tenant.begun += 1;
            tenant.longest_wait = tenant.longest_wait.max(self.now - run.arrived);
        }
        let (start, timeout) = (self.epoch + self.now, lease.timeout());
        let step = lease.engines.step(start, timeout, &mut self.random);
        self.after(step.time, end(lease, step));
    }

    fn deliver(&mut self, lease: &mut Lease<Engines>, step: &Step<Call>) {
        self.tenants[lease.engines.tenant].time += step.time;
        self.coverage.requeued += step.returned.len();
        for run in lease.engines.take_answered() {
            run.outstanding.set(run.outstanding.get() - 1);
            if run.outstanding.get() == 0 {
                self.soon(Event::Poll(run));
            }
        }
    }

    /// Periods are far shorter than a worker's, so that trimming often overlaps with everything else.
    fn end_period(&mut self, tenant: usize) {
        let Some(id) = self.tenants[tenant].id else { return };
        self.policy.end_period(id);
        if self.random.u8(..100) == 0 {
            self.policy.reclaim_all();
        }
        let which = if self.random.u8(..10) == 0 { Trim::All } else { Trim::LongIdle };
        if let Some(idle) = self.policy.take_idle(id, which) {
            self.after_up_to(millis(2), Event::EndTrim(idle, tenant));
        }
        self.after(millis(10), Event::EndPeriod(tenant));
    }

    /// Removes a tenant whose callers have all finished. Their cancelled jobs may still be running.
    fn reap(&mut self, index: usize) {
        let tenant = &self.tenants[index];
        if let (Some(id), 0, 0) = (tenant.id, tenant.callers, tenant.permits) {
            self.policy.remove_tenant(id);
            self.carry_out_decisions();
            if self.policy.reap(id).is_some() {
                self.tenants[index].id = None;
            }
        }
    }

    fn check_invariants(&self) {
        let (mut free, mut is_help_coming) = (0, false);
        for holder in &self.slots {
            match holder {
                Holder::Nobody => free += 1,
                Holder::WakingThread | Holder::Caller => is_help_coming = true,
                Holder::Thread | Holder::Keeper => {}
            }
        }
        assert_eq!(self.policy.free.len(), free, "a slot was lost");
        assert_eq!(
            self.policy.kept.len(),
            self.locals.values().filter(|it| !it.is_reclaimed).count()
        );
        is_help_coming |= self.locals.values().any(|local| local.is_reclaimed);
        // Work must not wait for a kept slot any more than for a free one.
        free += self.locals.len();
        for record in &self.tenants {
            let Some(tenant) = record.id.map(|id| &self.policy.tenants[id]) else { continue };
            let is_stuck =
                free > 0 && !is_help_coming && record.permits == 0 && tenant.is_waiting();
            assert!(!is_stuck, "a wake-up was lost at {:?}", self.now);
            // Batches that were running when the last one started can still be paused.
            let most = if self.limits.slice.is_some() { MAX_PAUSED + 2 } else { 1 };
            assert!(tenant.paused.len() <= most * self.limits.slots, "too many calls are paused");
        }
    }
}
