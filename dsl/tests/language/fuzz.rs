//! Mutates right texts. What is accepted must be a sound graph, and the rest must be explained.

use dandelion_test_support::{Round, Tally, rounds};

use crate::{PAPER, compile};

const SEEDS: [&str; 6] = [
    PAPER,
    "input set xs , ys \n output set a , xs \n b = f ( ys ) \n \
     a , _ , c = for each x in xs , y in g ( b ) : split ( pair ( x , f ( b ) ) ) after b , ys \n",
    "input set xs , ys \n a = for each group x in xs , y in ys by key full : \n \
     pair ( for each c in x : pair ( c , ys ) , y ) \n store ( now ( ) ) after a \n",
    "input item xs \n a = \"\\u{e9}\\x00\" \n b = ( xs ) # é \n c = pair ( a , -1 ) \n ys = b \n",
    "input set xs , ys \n a , _ , b = if f ( xs ) : split ( ys ) \n else : if ys : \n \
     system_Call ( xs , ys ) else : split ( xs ) or else split ( 1 ) after ys \n",
    "input set xs \n a = reduce pair over for each x in xs : if x : xs else : f ( x ) \n \
     b = for each y in a : reduce pair over y \n or else f ( a ) or else y \n",
];

const NAMES: [&str; 10] = ["a", "b", "c", "x", "y", "xs", "ys", "_", "f", "1"];

/// What may stand before any value.
const PREFIXES: [&str; 5] = [
    "for each i in xs :",
    "for each j in a :",
    "if xs : 1 else :",
    "f(1) or else",
    "reduce pair over",
];

const PIECES: &str = "( ) , : = \n \" \\ # \t \r \0 \x1b 漢 “ \u{202e} ; for each in group by name \
                      left after if else or reduce over system_Call input output ephemeral item set";

fn mutant(rng: &mut Round) -> Vec<u8> {
    let pieces: Vec<_> = PIECES.split(' ').collect();
    let mut words: Vec<_> = SEEDS[rng.usize(..SEEDS.len())].split(' ').collect();
    for _ in 0..rng.usize(1..4) {
        let (at, other) = (rng.usize(..words.len()), rng.usize(..words.len()));
        match rng.u8(..8) {
            0 => drop(words.remove(at)),
            1 => words.swap(at, other),
            2 => words.insert(at, pieces[rng.usize(..pieces.len())]),
            // The rest tend to keep the syntax right, and so reach the checks.
            _ if !NAMES.contains(&words[at]) => {}
            3 => drop(words.splice(at..=at, ["f(", words[at], ")"])),
            4 => words.insert(at, PREFIXES[rng.usize(..PREFIXES.len())]),
            _ => words[at] = NAMES[rng.usize(..NAMES.len())],
        }
    }
    let text = words.join(" ");
    if rng.u8(..5) == 0 { rng.mutant(text) } else { text.into() }
}

/// Whether `text` is accepted. `compile` checks the graph if so.
pub fn is_accepted(text: &[u8]) -> bool {
    let Err(shown) = compile(text).map_err(|all| all.to_string()) else { return true };
    assert!(shown.contains(" = help: "), "{shown}");
    assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
    false
}

#[test]
fn mutants_give_a_sound_graph_or_printable_diagnostics() {
    SEEDS.iter().for_each(|seed| drop(compile(seed).unwrap()));
    let mut tally = Tally::default();
    rounds(20_000).for_each(|mut round| tally.count(is_accepted(&mutant(&mut round))));
    tally.assert_both_sides();
}
