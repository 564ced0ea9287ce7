//! `dandelion books`.

use std::ffi::OsString;

use dandelion_server::wire::{Appended, BookView, MAX_PAGE, RecordView, Records, Trimmed};
use hyper::Method;

use super::{Command, all, line, read, text};
use crate::client::{Client, path};
use crate::failure::Result;
use crate::terminal::{answer, answer_quietly, say, say_json, table};

#[derive(clap::Subcommand)]
pub enum Books {
    /// Show every book, with its first and last position
    List,
    /// Add a record, and print its position once it is on disk
    Append {
        book: String,
        /// Text, @file, or @- for standard input
        record: OsString,
        /// Something to find it by; may be repeated
        #[arg(long)]
        tag: Vec<String>,
        /// Only if the last record, or the last with the first tag, is at this position; 0 for none
        #[arg(long, value_name = "POSITION")]
        if_last: Option<u64>,
    },
    /// Print records, each on a line with its position and its tags
    Read {
        book: String,
        /// Only those with this tag
        #[arg(long)]
        tag: Option<String>,
        /// Read forward from here [default: 0]
        #[arg(long, value_name = "POSITION")]
        after: Option<u64>,
        /// Read backward from here, or from `end`
        #[arg(long, value_name = "POSITION", conflicts_with = "after")]
        before: Option<String>,
        /// The most to print [default: all]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Print the position of the last record, or 0
    Tail {
        book: String,
        /// The last with this tag
        #[arg(long)]
        tag: Option<String>,
    },
    /// Remove the records before a position, and print the first that is left
    Trim { book: String, before: u64 },
    /// Keep data beside a record, for as long as the worker has room in memory
    Cache {
        book: String,
        position: u64,
        /// Text, @file, or @- for standard input
        data: OsString,
    },
}

impl Command for Books {
    fn execute(self, client: &Client, json: bool) -> Result {
        match self {
            Self::List => {
                let books: Vec<BookView> = all(client, "books", None)?;
                let mut rows = vec![["book", "first", "tail"].map(String::from)];
                rows.extend(
                    books
                        .iter()
                        .map(|it| [it.name.clone(), it.first.to_string(), it.tail.to_string()]),
                );
                if json { say_json(&books) } else { say(table(&rows, &[1, 2])) }
            }
            Self::Append { book, record, tag, if_last } => {
                let tags = tag.into_iter().map(|tag| ("tag", Some(tag)));
                let parameters: Vec<_> = tags.chain([("if_last", text(if_last))]).collect();
                let path = path("books", &book, "/records", &parameters);
                let reply: Appended = client.send_body(Method::POST, &path, read(&record)?)?;
                answer(&reply, reply.position)
            }
            Self::Read { book, tag, after, before, limit } => {
                let from = before.map_or(("after", text(after)), |before| ("before", Some(before)));
                print(client, &book, tag, from, limit.unwrap_or(usize::MAX), json)
            }
            Self::Tail { book, tag } => {
                let reply: BookView = client.get(&path("books", &book, "", &[("tag", tag)]))?;
                answer(&reply, reply.tail)
            }
            Self::Trim { book, before } => {
                let path = path("books", &book, "/records", &[("before", text(Some(before)))]);
                let reply: Trimmed = client.send(Method::DELETE, &path)?;
                answer(&reply, reply.first)
            }
            Self::Cache { book, position, data } => {
                let path = path("books", &book, &format!("/records/{position}/cached"), &[]);
                client.call(Method::PUT, &path, read(&data)?)?;
                answer_quietly(&serde_json::json!({"position": position}))
            }
        }
    }
}

/// Prints up to `left` records, page by page. As JSON, each is an object on a line of its own.
fn print(
    client: &Client,
    book: &str,
    tag: Option<String>,
    mut from: (&str, Option<String>),
    mut left: usize,
    json: bool,
) -> Result {
    while left > 0 {
        let parameters =
            [("tag", tag.clone()), from.clone(), ("limit", text(Some(left.min(MAX_PAGE))))];
        let Records { records } = client.get(&path("books", book, "/records", &parameters))?;
        let Some(last) = records.last() else { break };
        (from.1, left) = (text(Some(last.position)), left.saturating_sub(records.len()));
        let spell = |record: RecordView| match json {
            true => serde_json::to_string(&record).unwrap_or_default(),
            false => {
                format!("{}\t{}\t{}", record.position, record.tags.join(","), line(record.data))
            }
        };
        say(records.into_iter().map(spell).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(())
}
