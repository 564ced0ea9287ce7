//! `dandelion queues`.

use std::ffi::OsString;

use dandelion_data::units::Span;
use dandelion_data::wording::counted;
use dandelion_server::wire::{
    Appended, MAX_PAGE, Messages, Page, QueueView, QueuedView, Redelivered,
};
use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Command, all, line, read, text};
use crate::client::{Client, path};
use crate::failure::{Failure, Result};
use crate::terminal::{answer, answer_quietly, say, say_json, table};

#[derive(clap::Subcommand)]
pub enum Queues {
    /// Show every queue that has messages
    List,
    /// Add a message, and print its position once it is on disk
    Push {
        queue: String,
        /// Text, @file, or @- for standard input
        message: OsString,
    },
    /// Print the next message that is due, after its receipt and a tab; or nothing
    Pop {
        queue: String,
        /// The most to pop [default: 1]
        #[arg(long, value_name = "N")]
        count: Option<usize>,
        /// It is delivered again unless it is acknowledged within this time [default: 30s]
        #[arg(long, value_name = "DURATION")]
        lease: Option<Span>,
        /// One that has been delivered this often goes to QUEUE.dead instead [default: 5]
        #[arg(long, value_name = "N")]
        deliveries: Option<u32>,
    },
    /// Print the first messages, each after its position and a tab, without delivering them
    Peek {
        queue: String,
        /// The most to print
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: usize,
        /// Start after this position
        #[arg(long, value_name = "POSITION")]
        after: Option<u64>,
    },
    /// Move dead letters back to the queue that they came from
    Redeliver {
        /// A queue that ends in .dead
        queue: String,
        /// The one to move [default: all]
        position: Option<u64>,
    },
    /// Remove messages that have been dealt with
    Ack {
        queue: String,
        #[arg(value_name = "RECEIPT", required = true)]
        receipts: Vec<String>,
    },
}

impl Command for Queues {
    fn execute(self, client: &Client, json: bool) -> Result {
        match self {
            Self::List => {
                let queues: Vec<QueueView> = all(client, "queues", None)?;
                let mut rows = vec![["queue", "messages", "runs"].map(String::from)];
                rows.extend(
                    queues
                        .iter()
                        .map(|it| [it.name.clone(), it.length.to_string(), it.runs.to_string()]),
                );
                if json { say_json(&queues) } else { say(table(&rows, &[1, 2])) }
            }
            Self::Push { queue, message } => {
                let reply: Appended = client.send_body(
                    Method::POST,
                    &path("queues", &queue, "/messages", &[]),
                    read(&message)?,
                )?;
                answer(&reply, reply.position)
            }
            Self::Pop { queue, count, lease, deliveries } => {
                let terms = [
                    ("count", text(count)),
                    ("lease", text(lease)),
                    ("deliveries", text(deliveries)),
                ];
                let Messages { messages } =
                    client.send(Method::POST, &path("queues", &queue, "/pop", &terms))?;
                if json {
                    return say_json(&messages);
                }
                messages
                    .into_iter()
                    .try_for_each(|it| say(format!("{}\t{}", it.receipt, line(it.data))))
            }
            Self::Peek { queue, limit, after } => {
                let terms = [("limit", text(Some(limit))), ("after", text(after))];
                let Page::<QueuedView> { items, .. } =
                    client.get(&path("queues", &queue, "/messages", &terms))?;
                if json {
                    return say_json(&items);
                }
                items
                    .into_iter()
                    .try_for_each(|it| say(format!("{}\t{}", it.position, line(it.data))))
            }
            Self::Redeliver { queue, position } => redeliver(client, &queue, position),
            Self::Ack { queue, receipts } => {
                for receipt in &receipts {
                    let receipt = utf8_percent_encode(receipt, NON_ALPHANUMERIC).to_string();
                    let part = format!("/messages/{}", receipt.replace("%2D", "-"));
                    client.call_part(
                        Method::DELETE,
                        &path("queues", &queue, &part, &[]),
                        &receipt,
                    )?;
                }
                answer_quietly(&serde_json::json!({"acknowledged": receipts}))
            }
        }
    }
}

/// It moves no more than were there at the start, since those that fail again come back.
fn redeliver(client: &Client, queue: &str, position: Option<u64>) -> Result {
    let QueueView { length, .. } = client.get(&path("queues", queue, "", &[]))?;
    let (most, mut all) =
        (position.map_or(usize::try_from(length).unwrap_or(usize::MAX), |_| 1), Vec::new());
    loop {
        let terms = [
            ("position", text(position)),
            ("limit", text(Some((most - all.len()).clamp(1, MAX_PAGE)))),
        ];
        let path = path("queues", queue, "/redeliver", &terms);
        let Redelivered { positions } =
            client.json(&client.call_part(Method::POST, &path, &all.len().to_string())?)?;
        all.extend_from_slice(&positions);
        if positions.is_empty() || all.len() >= most {
            break;
        }
    }
    match position {
        Some(position) if all.is_empty() => Err(Failure::failed(format!(
            "that queue has no message at {position}, or it is being delivered; see `dandelion queues peek`"
        ))),
        _ => answer(
            &Redelivered { positions: all.clone() },
            format!("redelivered {}", counted(all.len(), "message")),
        ),
    }
}
