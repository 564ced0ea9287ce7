//! `dandelion queues`.

use std::ffi::OsString;

use dandelion_data::units::Span;
use dandelion_server::wire::{Appended, Messages, QueueView};
use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Command, all, line, read, text};
use crate::client::{Client, path};
use crate::failure::Result;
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
            Self::Ack { queue, receipts } => {
                for receipt in &receipts {
                    let receipt = utf8_percent_encode(receipt, NON_ALPHANUMERIC).to_string();
                    let part = format!("/messages/{}", receipt.replace("%2D", "-"));
                    client.delete_part(&path("queues", &queue, &part, &[]), &receipt)?;
                }
                answer_quietly(&serde_json::json!({"acknowledged": receipts}))
            }
        }
    }
}
