//! Which of a schedule's times start a run.

use std::time::{Duration, SystemTime};

use dandelion_dispatcher::{Code, CompositionConfig};

use crate::support::{Rig, builder, flow, until};

impl Rig {
    fn schedule(&self, schedule: &str) {
        self.tuned("tick", "y = note(x)", |config| config.schedule = Some(schedule.into()));
    }

    /// The times that have started a run, once there is one.
    async fn fired(&self) -> Vec<SystemTime> {
        self.working(until(|| self.note.calls() > 0)).await;
        let time = |text: &[u8]| humantime::parse_rfc3339(str::from_utf8(text).unwrap()).unwrap();
        self.note.take().iter().map(|set| time(set[0].data())).collect()
    }
}

/// The schedule whose only time is the second that `time` is in.
fn only_at(time: SystemTime) -> String {
    let text = humantime::format_rfc3339_seconds(time).to_string();
    let fields: Vec<_> = text.split(['-', 'T', ':', 'Z']).collect();
    let [year, month, day, hour, minute, second, _] = fields[..] else { panic!("{text}") };
    format!("{second} {minute} {hour} {day} {month} * {year}")
}

#[tokio::test]
async fn a_schedule_that_is_registered_again_starts_from_now() {
    let rig = Rig::new(builder());
    rig.schedule("* * * * * *");
    rig.fired().await;
    rig.dispatcher.delete_composition("tick").unwrap();
    for run in rig.dispatcher.runs(None, 99).await.unwrap() {
        rig.dispatcher.cancel_run(run.id).await.unwrap();
    }
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let now = SystemTime::now();
    rig.schedule("* * * * * *");
    assert!(rig.fired().await.iter().all(|&time| time > now));
}

#[tokio::test]
async fn a_first_time_that_falls_in_a_restart_is_made_up_for_and_one_that_is_over_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Rig::new(builder().data_dir(folder.path()));
    let first = open();
    let time = SystemTime::now() + Duration::from_secs(5);
    first.schedule(&only_at(time));
    drop(first);
    until(|| SystemTime::now() > time).await;

    let rig = open();
    assert_eq!(rig.fired().await.into_iter().map(only_at).collect::<Vec<_>>(), [only_at(time)]);
    for schedule in [only_at(time), "0 0 0 1 1 * 2020".into()] {
        let mut config = CompositionConfig::default();
        config.schedule = Some(schedule);
        let error = rig.dispatcher.put_composition_with("late", flow("y = x"), config).unwrap_err();
        assert!(
            error.code() == Code::InvalidComposition && error.detail().contains("no time left")
        );
    }
}
