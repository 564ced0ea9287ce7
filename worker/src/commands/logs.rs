//! `dandelion logs`.

use std::io::Write;
use std::thread;
use std::time::Duration;

use dandelion_server::wire::{LineView, LogPage, MAX_LINES, MAX_PAGE};

use crate::client::{Client, ServerFlags, query};
use crate::failure::Result;
use crate::terminal::{is_json, is_output_closed, note, printable, say_json, write_with};
use crate::values;

/// How often `--follow` asks.
const PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Show only the lines of this app, composition or function
    #[arg(value_parser = values::name)]
    name: Option<String>,
    /// Go on showing new lines, until Ctrl-C; with --json, each is an object on a line
    #[arg(short, long)]
    follow: bool,
    /// Start this long ago, like 1h, or at a time like 2030-01-31T09:00:00Z
    #[arg(long, value_name = "DURATION|TIME")]
    since: Option<String>,
    /// Show only the last so many [default: 1000, or with --since all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Show only the lines of this trace, or of this durable run
    #[arg(long, value_name = "ID")]
    trace: Option<String>,
    /// Show only the lines that contain this
    #[arg(long)]
    text: Option<String>,
    #[command(flatten)]
    server: ServerFlags,
}

struct Reader {
    args: Args,
    client: Client,
    /// The workers that have been reported as silent.
    silent: Vec<String>,
    /// With `--json` alone, the lines so far.
    all: Vec<LineView>,
    has_shown_any: bool,
}

impl Args {
    pub fn execute(self) -> Result {
        let client = self.server.client()?;
        let mut reader = Reader {
            args: self,
            client,
            silent: Vec::new(),
            all: Vec::new(),
            has_shown_any: false,
        };
        let next = match (reader.args.limit, &reader.args.since) {
            (None, Some(_)) => reader.show_after("0".into())?,
            (limit, _) => reader.show_last(limit.unwrap_or(MAX_PAGE))?,
        };
        if reader.args.follow {
            return reader.follow(next);
        } else if is_json() {
            return say_json(&reader.all);
        } else if !reader.has_shown_any {
            note(
                "there are no such lines; the log has standard error, and what is printed without becoming an output",
            );
        }
        Ok(())
    }
}

impl Reader {
    /// Returns the cursor for the lines that follow.
    fn show_last(&mut self, mut left: usize) -> Result<String> {
        let mut pages = vec![self.page("before", None, left)?];
        while let Some(LogPage { lines, older: Some(older), .. }) = pages.last()
            && lines.len() < left
        {
            left -= lines.len();
            pages.push(self.page("before", Some(older.clone()), left)?);
        }
        let next = pages[0].next.clone();
        // A page has room for at least one line.
        pages
            .into_iter()
            .rev()
            .filter(|_| left > 0)
            .try_for_each(|page| self.show(page.lines))
            .map(|()| next)
    }

    fn show_after(&mut self, mut cursor: String) -> Result<String> {
        loop {
            let LogPage { lines, next, has_more, .. } =
                self.page("after", Some(cursor), MAX_LINES)?;
            self.show(lines)?;
            cursor = next;
            if !has_more || is_output_closed() {
                return Ok(cursor);
            }
        }
    }

    /// It outlasts a restart of the worker.
    fn follow(&mut self, mut cursor: String) -> Result {
        let mut is_away = false;
        // A line that is slow to arrive must not fall out of a window that moves.
        self.args.since = None;
        while !is_output_closed() {
            match self.page("after", Some(cursor.clone()), MAX_LINES) {
                Ok(LogPage { lines, next, has_more, .. }) => {
                    (cursor, is_away) = (next, false);
                    self.show(lines)?;
                    if has_more {
                        continue;
                    }
                }
                Err(failure) if !failure.is_unreachable() => return Err(failure),
                Err(_) if is_away => {}
                Err(_) => {
                    is_away = true;
                    note(format!("{} does not answer; trying again", self.client.url()));
                }
            }
            thread::sleep(PERIOD);
        }
        Ok(())
    }

    fn page(&mut self, direction: &str, cursor: Option<String>, limit: usize) -> Result<LogPage> {
        let Args { name, trace, text, since, .. } = &self.args;
        let limit = Some(limit.clamp(1, MAX_LINES).to_string());
        let filters = [
            ("name", name),
            ("trace", trace),
            ("text", text),
            ("since", since),
            (direction, &cursor),
            ("limit", &limit),
        ];
        let page: LogPage = self
            .client
            .get(&format!("logs?{}", query(&filters.map(|(key, it)| (key, it.clone())))))?;
        for worker in page.silent.iter().filter(|it| !self.silent.contains(it)) {
            note(format!(
                "the worker {} does not answer, so its lines are missing",
                printable(worker)
            ));
        }
        self.silent.clone_from(&page.silent);
        Ok(page)
    }

    fn show(&mut self, mut lines: Vec<LineView>) -> Result {
        self.has_shown_any |= !lines.is_empty();
        if is_json() && !self.args.follow {
            self.all.append(&mut lines);
        }
        write_with(|out| {
            lines.iter().try_for_each(|line| {
                if is_json() {
                    serde_json::to_writer(&mut *out, line)?;
                    return writeln!(out);
                }
                let LineView { time, function, trace, text, .. } = line;
                writeln!(
                    out,
                    "{}",
                    printable(&format!(
                        "{time} {:16} {function}: {text}",
                        trace.as_deref().unwrap_or("-")
                    ))
                )
            })
        })
    }
}
