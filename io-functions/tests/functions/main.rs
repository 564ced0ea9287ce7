//! The I/O functions, called as the dispatcher calls them, against servers on loopback.
#![cfg(test)]

mod allow_list;
mod cache;
mod caller;
mod codings;
mod concurrency;
mod fuzz;
mod http2;
mod large;
mod limits;
mod messages;
mod redirects;
mod retries;
mod s3;
mod s3_faults;
mod seaweed;
mod secrets;
mod server;
mod time_and_random;
mod tls;
