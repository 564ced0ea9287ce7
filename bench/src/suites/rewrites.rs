//! State that is overwritten or deleted, compared with appends, both in a new store and in an aged one.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use dandelion_dispatcher::{Dispatcher, Item, RunState, Set, Target};
use futures_util::future::try_join_all;

use super::{Bench, folder_on_disk};
use crate::measure::{medians, seconds};
use crate::report::Goal;
use crate::unit::Unit;

const CALLERS: usize = 32;
const ROUNDS: usize = 7;

/// The number of callers that age the store. It is high, so that ageing takes less time.
const AGEING_CALLERS: usize = 250;

/// Runs expire this soon, so that their keys are deleted during the benchmark.
const RETENTION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Work {
    Append,
    Increment,
    Set,
    Message,
    Run,
}

#[derive(Clone)]
struct Caller {
    dispatcher: Dispatcher,
    /// The targets that [`Self::TARGETS`] names, in that order.
    targets: Vec<Target>,
}

impl Caller {
    const TARGETS: [&str; 7] = [
        "system_LogAppend",
        "system_JSONIncrement",
        "system_JSONSet",
        "system_QueuePush",
        "system_QueuePop",
        "system_QueueAck",
        "same",
    ];

    fn new(folder: &Path) -> Result<Self> {
        let dispatcher = Dispatcher::builder().data_dir(folder).run_retention(RETENTION).build()?;
        dispatcher.put_composition("same", "input item x\noutput item x")?;
        let targets =
            Self::TARGETS.iter().map(|name| dispatcher.target(name)).collect::<Result<_, _>>()?;
        Ok(Self { dispatcher, targets })
    }

    async fn work(&self, work: Work) -> Result<()> {
        let [append, increment, set, push, pop, acknowledge, same] = &self.targets[..] else {
            anyhow::bail!("a target is missing");
        };
        let text = |text: &'static str| Set::from(Item::new(text));
        let (outcome, output) = match work {
            Work::Append => (
                append.invoke([("book", text("book")), ("records", text("1"))]).await?,
                "positions",
            ),
            Work::Increment => {
                let inputs = [("name", text("count")), ("field", text("")), ("by", text("1"))];
                (increment.invoke(inputs).await?, "sum")
            }
            Work::Set => {
                (set.invoke([("names", text("set")), ("values", text("1"))]).await?, "versions")
            }
            Work::Message => {
                push.invoke([("queue", text("queue")), ("messages", text("1"))]).await?;
                let popped = pop.invoke([("queue", text("queue")), ("options", text(""))]).await?;
                let receipts = popped.output("receipts").cloned().unwrap_or_default();
                (
                    acknowledge.invoke([("queue", text("queue")), ("receipts", receipts)]).await?,
                    "acknowledged",
                )
            }
            Work::Run => {
                let run = self
                    .dispatcher
                    .wait_for_run(same.start([("x", text("1"))], None).await?)
                    .await?;
                ensure!(run.state == RunState::Succeeded, "{run:?}");
                return Ok(());
            }
        };
        ensure!(outcome.output(output).is_some_and(|set| set.len() == 1), "there is no `{output}`");
        Ok(())
    }

    /// The operations a second, when `callers` concurrent callers do `work` `each` times.
    fn rate(&self, bench: &Bench, work: Work, callers: usize, each: usize) -> Result<f64> {
        let spawn = |_| {
            let caller = self.clone();
            bench.runtime.spawn(async move {
                for _ in 0..each {
                    caller.work(work).await?;
                }
                anyhow::Ok(())
            })
        };
        let all = || {
            bench
                .runtime
                .block_on(try_join_all((0..callers).map(spawn)))?
                .into_iter()
                .collect::<Result<()>>()
        };
        Ok((callers * each) as f64 / seconds(all)?)
    }
}

pub fn all(bench: &mut Bench) -> Result<()> {
    const EACH: usize = 150;
    for (work, what, age, goal) in [
        (Work::Increment, "Increments of one object", 1_000_000, Some(40.0)),
        (Work::Set, "Sets of one object", 1_000_000, None),
        (Work::Message, "Messages pushed, popped and acknowledged", 250_000, None),
        (Work::Run, "Durable runs that start, end and expire", 100_000, None),
    ] {
        let folder = folder_on_disk()?;
        let caller = Caller::new(folder.path())?;
        let worker = caller.dispatcher.clone();
        let worker = bench.runtime.spawn(async move { worker.work().await });
        for (before, when) in [(0, "at first".to_owned()), (age, format!("after {age}"))] {
            caller.rate(bench, work, AGEING_CALLERS, before / AGEING_CALLERS)?;
            let [rate, appends] = medians(ROUNDS, || {
                Ok([
                    caller.rate(bench, work, CALLERS, EACH)?,
                    caller.rate(bench, Work::Append, CALLERS, EACH)?,
                ])
            })?;
            let row = format!("{what} from {CALLERS} callers, {when}");
            bench.report.compare(
                &row,
                Unit::PerSecond,
                rate,
                (appends, "appends"),
                Goal::Percent(goal),
            );
        }
        if let Work::Increment = work {
            let sum = age + 2 * ROUNDS * CALLERS * EACH;
            bench.check(
                &caller.dispatcher,
                "system_JSONGet",
                &[Item::new("count")],
                &sum.to_string(),
            )?;
        }
        worker.abort();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_kind_of_work_succeeds_for_many_callers() {
        let folder = tempfile::tempdir().unwrap();
        let caller = Caller::new(folder.path()).unwrap();
        let worker = caller.dispatcher.clone();
        tokio::spawn(async move { worker.work().await });
        for work in [Work::Append, Work::Increment, Work::Set, Work::Message, Work::Run] {
            try_join_all((0..AGEING_CALLERS).map(|_| caller.work(work))).await.unwrap();
        }
        let get = caller.dispatcher.target("system_JSONGet").unwrap();
        let values = get.invoke([("names", Item::new("count").into())]).await.unwrap();
        assert_eq!(
            values.output("values").unwrap()[0].data(),
            AGEING_CALLERS.to_string().as_bytes()
        );
    }
}
