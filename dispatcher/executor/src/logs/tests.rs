//! Paging through the logs of several workers, and a flood.

use super::*;

const IDS: TraceIds = TraceIds { id: 1, trace_id: 2 };

fn ask(workers: &[Logs], query: &Query) -> Page {
    query.merge(
        workers.iter().map(|it| it.search(query).unwrap()).collect(),
        Vec::new(),
        wall_clock(),
    )
}

/// Every line, in pages.
fn read(workers: &[Logs], mut query: Query) -> Vec<Line> {
    let mut pages = Vec::new();
    loop {
        let Page { lines, has_more, next, .. } = ask(workers, &query);
        assert!(lines.len() <= query.limit);
        pages.insert(if query.is_forward { pages.len() } else { 0 }, lines);
        query.cursor = next.to_string().parse().unwrap();
        if !has_more {
            return pages.concat();
        }
    }
}

#[test]
fn pages_of_any_size_give_each_line_once_and_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let open =
        || [1, 2, 3].map(|id| Logs::open(Some(&folder.path().join(id.to_string())), 8 << 20, id));
    let (mut workers, mut expected) = (open(), Vec::new());
    for call in 0..60 {
        if call % 25 == 0 {
            drop(workers);
            workers = open();
        }
        let text = String::from_iter((0..call % 4).map(|line| format!("{call} {line}\r\n\n")));
        workers[call * call % 3].print(IDS, "flow", "f", &text);
        expected.extend(text.lines().map(String::from));
    }
    for (limit, is_forward) in [1, 2, 7, 1000].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let lines = read(&workers, Query { limit, is_forward, ..Query::default() });
        assert_eq!(
            Vec::from_iter(lines.into_iter().map(|it| it.text)),
            expected,
            "{limit} {is_forward}"
        );
    }

    let cursor = ask(&workers, &Query { limit: 1, ..Query::default() }).end;
    workers[1].print(IDS, "flow", "f", "one\ntwo");
    workers[2].print(IDS, "flow", "g", "two");
    let (names, text) = (["f".into()].into(), "w".into());
    let lines = read(
        &workers,
        Query { names, text, limit: 5, is_forward: true, cursor, ..Query::default() },
    );
    assert_eq!(Vec::from_iter(lines.iter().map(|it| (it.worker, &*it.text))), [(2, "two")]);
}

#[test]
fn each_line_of_a_flood_is_kept_or_counted_and_another_function_keeps_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let (logs, flood) =
        ([Logs::open(Some(folder.path()), 1 << 30, 0)], ("x".repeat(999) + "\n").repeat(200));
    for _ in 0..200 {
        logs[0].print(IDS, "loud", "loud", &flood);
        logs[0].print(IDS, "calm", "calm", "a line");
    }
    let of = |name: &str| {
        read(&logs, Query { names: [name.into()].into(), limit: 5000, ..Query::default() })
    };
    let loud = of("loud");
    assert_eq!(loud.iter().map(|it| it.dropped.unwrap_or(1)).sum::<u64>(), 200 * 200);
    assert!(of("calm").iter().map(|it| &it.text).eq(["a line"; 200]));
}
