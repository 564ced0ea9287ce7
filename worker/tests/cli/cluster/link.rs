//! A TCP proxy on loopback, which a test can cut.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// Nothing passes, and neither end is told. What was sent arrives late, once the link is
    /// healed.
    Stall,
    /// Connections are closed as soon as they carry anything.
    Close,
}

pub struct Link {
    pub port: u16,
    switch: Arc<(Mutex<Option<Cut>>, Condvar)>,
}

impl Link {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self { port: listener.local_addr().unwrap().port(), switch: Arc::default() };
        let switch = Arc::downgrade(&link.switch);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Some(switch) = switch.upgrade() else { return };
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                for ends in [[&near, &far], [&far, &near]] {
                    let ([from, to], switch) =
                        (ends.map(|it| it.try_clone().unwrap()), switch.clone());
                    thread::spawn(move || forward(from, to, &switch));
                }
            }
        });
        link
    }

    pub fn set(&self, cut: Option<Cut>) {
        *self.switch.0.lock().unwrap() = cut;
        self.switch.1.notify_all();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.set(Some(Cut::Close));
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, (cut, changed): &(Mutex<Option<Cut>>, Condvar)) {
    let (mut buffer, _) = (vec![0; 1 << 16], to.set_nodelay(true));
    loop {
        let count = from.read(&mut buffer).unwrap_or(0);
        let cut = *changed.wait_while(cut.lock().unwrap(), |it| *it == Some(Cut::Stall)).unwrap();
        if count == 0 || cut.is_some() || to.write_all(&buffer[..count]).is_err() {
            let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
            return;
        }
    }
}
