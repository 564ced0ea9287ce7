//! Transfers between accounts, for tests that break workers in the middle of them.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::harness::{Scratch, function, request};

const ACCOUNTS: usize = 5;
const OPENING: i64 = 1000;

const MANIFEST: &str = r#"
[functions.move]
inputs = ["balances", "amount"]
outputs = ["writes", "moved"]
[compositions.tally]
queue = "done"
"#;

const MOVE: &str = "
    dandelion_set accounts = dandelion_input(0);
    int64_t amount, balance;
    dandelion_parse_number(dandelion_input_item(1), &amount);
    for (size_t i = 0; i < 2; i++) {
        dandelion_item item = accounts.items[i];
        if (!dandelion_parse_number(item, &balance)) return 1;
        balance += i ? amount : -amount;
        char *end = (char *)dandelion_alloc(24) + 24, *start = end;
        for (int64_t rest = balance < 0 ? -balance : balance; start == end || rest; rest /= 10) *--start = '0' + rest % 10;
        if (balance < 0) *--start = '-';
        item.data = start, item.size = end - start;
        dandelion_output(0, item);
    }
    dandelion_output_number(1, amount)";

const TRANSFER: &str = r#"
input item id, accounts, amount
output item moved
moved = system_Transact("move", accounts, amount)
rested = system_Sleep("5ms") after moved
noted = system_LogAppend("ledger", id, accounts) after rested
system_QueuePush("done", amount) after noted
"#;

/// The transfers that have been requested, and those that the workers have acknowledged.
#[derive(Default)]
pub struct Bank {
    /// The workers that clients pick from.
    pub urls: Mutex<Vec<String>>,
    pub is_closing: AtomicBool,
    /// How many more transfers may begin.
    pub allowance: AtomicUsize,
    begun: AtomicUsize,
    /// The run of each transfer, and the position of each note.
    runs: Mutex<BTreeMap<usize, String>>,
    notes: Mutex<BTreeMap<u64, usize>>,
}

/// From which account to which, and how much.
fn transfer(number: usize) -> (usize, usize, i64) {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let from = random.usize(..ACCOUNTS);
    (from, (from + random.usize(1..ACCOUNTS)) % ACCOUNTS, random.i64(1..100))
}

impl Bank {
    /// Deploys the app and opens the accounts, on the worker at `url`.
    pub fn open(scratch: &Scratch, url: &str) -> Self {
        scratch.write("bank/dandelion.toml", MANIFEST).write("bank/move.c", function(MOVE));
        scratch.write("bank/transfer.flow", TRANSFER);
        scratch.write(
            "bank/tally.flow",
            "input item amount\nsystem_JSONIncrement(\"turnover\", \"\", amount)",
        );
        scratch.run(&format!("deploy bank --server {url}")).success();
        for account in 0..ACCOUNTS {
            assert_eq!(
                request(url, &format!("PUT /v1/json/a{account}"), "", &OPENING.to_string())
                    .unwrap()
                    .0,
                204
            );
        }
        Self { urls: vec![url.into()].into(), ..Self::default() }
    }

    /// Makes transfers until the bank closes, and retries each until it has been accepted.
    pub fn run_client(&self) {
        let url = || fastrand::choice(self.urls.lock().unwrap().clone()).unwrap();
        while !self.is_closing.load(SeqCst) {
            if self.allowance.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_err() {
                thread::sleep(Duration::from_millis(1));
                continue;
            }
            let number = self.begun.fetch_add(1, SeqCst);
            let (from, to, amount) = transfer(number);
            let body = json!({"id": number.to_string(), "accounts": format!("a{from}\na{to}"), "amount": amount.to_string()});
            let headers = format!(
                "content-type: application/vnd.dandelion.sets+json\r\nprefer: respond-async\r\nidempotency-key: {number}\r\n"
            );
            let accepted = (0..20_000).find_map(|_| {
                match request(&url(), "POST /v1/invoke/transfer", &headers, &body.to_string()) {
                    Some((202, run)) => Some(run),
                    None | Some((500 | 503, _)) => {
                        (thread::sleep(Duration::from_millis(5)), None).1
                    }
                    Some(other) => panic!("{other:?}"),
                }
            });
            self.runs
                .lock()
                .unwrap()
                .insert(number, accepted.unwrap()["id"].as_str().unwrap().into());
            if let Some((201, reply)) =
                request(&url(), "POST /v1/books/notes/records", "", &number.to_string())
            {
                assert_eq!(
                    self.notes.lock().unwrap().insert(reply["position"].as_u64().unwrap(), number),
                    None
                );
            }
        }
    }

    /// Checks, through the worker at `url`, that all that was accepted has been done once.
    pub fn audit(&self, scratch: &Scratch, url: &str) {
        let get = |path: &str| request(url, &format!("GET /v1/{path}"), "", "").unwrap().1;
        let (runs, mut balances, mut turnover) =
            (self.runs.lock().unwrap(), [OPENING; ACCOUNTS], 0);
        for (&number, id) in &*runs {
            let ((from, to, amount), run) = (transfer(number), get(&format!("runs/{id}?wait=60s")));
            assert_eq!(run["outputs"]["moved"][0]["text"], amount.to_string(), "{run}");
            (balances[from], balances[to], turnover) =
                (balances[from] - amount, balances[to] + amount, turnover + amount);
        }
        crate::harness::wait_until("the queue is empty", || get("queues/done")["length"] == 0);
        assert_eq!(
            (0..ACCOUNTS).map(|it| get(&format!("json/a{it}"))).collect::<Vec<_>>(),
            balances
        );
        assert_eq!(get("json/turnover"), turnover);
        let read = |book: &str| -> BTreeMap<u64, usize> {
            let text = scratch.run(&format!("books read {book} --server {url}")).text();
            let fields = text.lines().map(|line| line.split('\t').collect::<Vec<_>>());
            fields.map(|it| (it[0].parse().unwrap(), it[2].parse().unwrap())).collect()
        };
        let mut ledger: Vec<_> = read("ledger").into_values().collect();
        ledger.sort_unstable();
        assert!(ledger.iter().eq(runs.keys()) && ledger.len() == self.begun.load(SeqCst));
        let (notes, acknowledged) = (read("notes"), self.notes.lock().unwrap());
        assert!(
            !acknowledged.is_empty()
                && acknowledged.iter().all(|(at, number)| notes.get(at) == Some(number))
        );
    }
}

/// Closes the bank when it is dropped, so that a test that fails does not wait for its clients.
pub struct Closing<'a>(pub &'a Bank);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.is_closing.store(true, SeqCst);
    }
}
