//! Seeded random compositions agree with a naive interpreter.

mod generate;
mod model;
mod syntax;

use std::ops::Range;

use dandelion_dispatcher::{App, Builder, CompositionConfig, Set};

use crate::support::{Rig, Simple, bounded, builder, config, has_backends, set};
use generate::Generator;
use model::{Model, to_set};

/// Builds of `functions/mix.c`, with their numbers of inputs and outputs.
const FUNCTIONS: [(&str, usize, usize); 7] = [
    ("one", 1, 1),
    ("one-pair", 2, 2),
    ("many", 1, 1),
    ("many-wide", 3, 3),
    ("many-narrow", 2, 1),
    ("fixed", 2, 2),
    ("picky", 1, 1),
];

pub const JOINS: [&str; 4] = ["inner", "left", "right", "full"];

#[tokio::test]
async fn compositions_agree_with_the_model() {
    compare(builder(), 0..400, false).await;
}

/// With so little room, a loop that feeds another is paused after two iterations.
#[tokio::test]
async fn compositions_agree_with_the_model_when_loops_are_held_back() {
    compare(builder().data_budget(4 << 20), 400..800, false).await;
}

#[tokio::test]
async fn compositions_agree_with_the_model_when_results_are_cached() {
    compare(builder(), 0..300, true).await;
}

#[tokio::test]
async fn compositions_agree_with_the_model_on_cheri() {
    if has_backends(&["cheri"]) {
        compare(builder().backend("cheri"), 0..100, false).await;
    }
}

/// What the I/O function `coin` says of so many items.
fn toss(count: usize) -> &'static str {
    ["false\n", " true", "", "1"][count % 4]
}

async fn compare(builder: Builder, seeds: Range<u64>, is_cached: bool) {
    let coin = Simple::named("coin", |x| async move { Ok(set([toss(x.len())])) });
    let rig = Rig::with(builder, [coin]);
    for (name, inputs, outputs) in FUNCTIONS {
        let binary = match name {
            "fixed" if rig.dispatcher.backends().contains(&"mmu") => &rig.binaries.fixed,
            "picky" => &rig.binaries.picky,
            _ if name.starts_with("one") => &rig.binaries.one,
            _ => &rig.binaries.many,
        };
        let names = |count| (0..count).map(|index| format!("s{index}")).collect();
        let mut config = config();
        (config.inputs, config.outputs) = (names(inputs), names(outputs));
        config.memoize = is_cached && name != "many";
        rig.dispatcher.put_function(name, binary.clone(), config).unwrap();
    }
    let (mut successes, mut failures, mut recoveries, mut pure) = (0, 0, 0, 0);
    for seed in seeds.clone() {
        let mut generator = Generator::new(seed);
        let compositions = ["inner", "middle", "main"].map(|name| generator.composition(name));
        let (mut app, mut context) = (App::default(), format!("seed {seed}"));
        for composition in &compositions {
            let text = composition.text(&mut generator.rng);
            context += &format!("\n\n# {}\n{text}", composition.name);
            app.add_composition(&composition.name, text);
        }
        if let Err(error) = rig.dispatcher.put_app("random", app) {
            panic!("{error}\n{context}");
        }
        for composition in compositions.iter().filter(|_| is_cached) {
            let mut config = CompositionConfig::default();
            config.memoize = true;
            let text = rig.dispatcher.composition(&composition.name).unwrap().text;
            // It is refused if it does I/O.
            let put = rig.dispatcher.put_composition_with(&composition.name, text, config);
            pure += u64::from(put.is_ok());
        }
        let [.., main] = &compositions;
        for round in 0..3 {
            let inputs: Vec<_> = main.inputs.iter().map(|_| generator.set()).collect();
            let mut model = Model::new(&compositions);
            let Some(expected) = model.call("main", inputs.clone()) else { continue };
            let inputs = main.inputs.iter().zip(inputs.iter().map(|items| to_set(items)));
            let target = rig.dispatcher.target("main").unwrap().timed(round == 1);
            let (result, notes) = (bounded(target.invoke(inputs)).await, rig.note.take());
            match result {
                Ok(outcome) => {
                    assert_eq!(model.failures, [], "{context}");
                    let outputs: Vec<_> = outcome.outputs().map(|(_, set)| set.clone()).collect();
                    let expected: Vec<_> = expected.iter().map(|items| to_set(items)).collect();
                    assert_eq!(outputs, expected, "{context}");
                    let doubtful = without(unordered(&notes), unordered(&model.notes));
                    let allowed = unordered(&model.doubtful_notes);
                    assert!(doubtful.and_then(|it| without(allowed, it)).is_some(), "{context}");
                    recoveries += u64::from(model.catches > 0);
                    successes += 1;
                }
                Err(error) => {
                    assert!(model.failures.contains(&error.code()), "{error}\n{context}");
                    failures += 1;
                }
            }
            rig.assert_all_is_freed().await;
        }
    }
    let seeds = seeds.end - seeds.start;
    assert!(successes > seeds && failures > seeds / 10, "{successes} and {failures} are too few");
    assert!(!is_cached || pure > seeds / 10, "{pure} are too few");
    assert!(recoveries > seeds / 20, "{recoveries} are too few");
}

/// What is left of `all`, unless it lacks any of `some`.
fn without<T: Ord>(mut all: Vec<T>, some: Vec<T>) -> Option<Vec<T>> {
    for one in some {
        all.remove(all.binary_search(&one).ok()?);
    }
    Some(all)
}

fn unordered(sets: &[Set]) -> Vec<Vec<(&str, u32, &[u8])>> {
    let mut sets: Vec<Vec<_>> = sets
        .iter()
        .map(|set| set.iter().map(|item| (item.name(), item.key(), &item.data()[..])).collect())
        .collect();
    sets.sort_unstable();
    sets
}
