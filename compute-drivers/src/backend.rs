//! The interface of a backend.

use dandelion_memory_domains::{Facts, Machine};

use crate::budget_share::BudgetShare;
use crate::code::{Code, InvalidFunction};
use crate::engine::Engine;
use crate::failure::Failure;

/// One way of isolating functions.
pub trait Backend: Send + Sync {
    /// The name that users choose it by.
    fn name(&self) -> &'static str;

    /// The machine whose binaries it runs.
    fn machine(&self) -> Machine;

    /// Whether its processor is emulated, so that its timings say nothing about the hardware.
    fn is_emulated(&self) -> bool {
        false
    }

    /// Whether its first engine is so slow to start that its probe should wait until a function needs it.
    fn is_slow_to_start(&self) -> bool {
        self.is_emulated()
    }

    /// Runs functions that try to escape, and fails unless each is stopped.
    fn check_isolation(&self) -> Result<(), String>;

    /// The reason why it cannot run a binary of its machine with these facts, if there is one.
    fn objection(&self, facts: &Facts) -> Option<String>;

    /// Compiles a binary that has passed [`inspect`](crate::inspect), if this backend compiles and
    /// `code` has not kept the result. This may take minutes, and finds the remaining reasons why the
    /// binary would not load.
    fn precompile(&self, _code: &dyn Code) -> Result<(), InvalidFunction> {
        Ok(())
    }

    /// A new engine that keeps its idle contexts and their code within `budget`. It takes no
    /// resources until it is used.
    fn engine(&self, budget: BudgetShare) -> Engine;
}

/// Fails unless `backend` can run a binary with these facts.
pub(crate) fn admit(backend: &dyn Backend, facts: &Facts) -> Result<(), Box<Failure>> {
    let other_machine =
        (facts.machine != backend.machine()).then(|| format!("it is built for {}", facts.machine));
    let objection = other_machine.or_else(|| backend.objection(facts));
    objection.map_or(Ok(()), |reason| {
        Err(Failure::host(format!("`{}` cannot hold it: {reason}", backend.name())))
    })
}
