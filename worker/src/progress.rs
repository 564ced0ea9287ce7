//! A progress bar on standard error, if that is a terminal.

use std::io::{self, IsTerminal};
use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

pub const BYTES: &str = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";

/// The bar that is shown. When work is nested, it is that of the outermost.
static CURRENT: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// A progress bar, which is cleared when it is dropped.
pub struct Progress {
    bar: ProgressBar,
    /// The thread that redraws the bar. It ends when the sender is dropped.
    ticker: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    /// `template` is in the language of `indicatif`.
    pub fn new(template: &str, length: Option<u64>) -> Self {
        let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden());
        bar.set_style(style(template));
        let mut current = current();
        if current.is_some() || !io::stderr().is_terminal() {
            return Self { bar, ticker: None };
        }
        let ((stop, stopped), shown) = (mpsc::channel(), bar.clone());
        let tick = move || {
            let goes_on = |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if goes_on(DELAY) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(TICK) {
                    shown.tick();
                }
            }
        };
        let ticker = thread::Builder::new().spawn(tick).ok().map(|thread| (stop, thread));
        *current = ticker.as_ref().map(|_| bar.clone());
        Self { bar, ticker }
    }

    /// For work of unknown length.
    pub fn waiting(message: impl Into<String>) -> Self {
        let progress = Self::new(WAITING, None);
        progress.set_message(message.into());
        progress
    }
}

const WAITING: &str = "{spinner} {elapsed} {wide_msg}";

/// Turns `bar` into a spinner, as [`Progress::waiting`] shows.
pub fn switch_to_waiting(bar: &ProgressBar, message: &'static str) {
    bar.set_style(style(WAITING));
    bar.set_message(message);
}

/// Hides the bar while `write` writes.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    let bar = current().clone();
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

fn current() -> MutexGuard<'static, Option<ProgressBar>> {
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Deref for Progress {
    type Target = ProgressBar;

    fn deref(&self) -> &ProgressBar {
        &self.bar
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.ticker.take() {
            drop(stop);
            let _ = thread.join();
            self.bar.finish_and_clear();
            *current() = None;
        }
    }
}
