//! The memory that one request has reserved in its tenant's data budget.

use std::io;

use bytes::Bytes;
use dandelion_data::{Budget, Exhausted, NoRoom, Reservation};
use dandelion_dispatcher::{Code, Error};

/// Covers a request's body, then what is parsed from it, and last its reply. When the budget is
/// exhausted, growing fails with a 503, or with a 413 if the request could never fit.
pub(crate) struct Charge(Reservation);

impl Charge {
    pub fn new(budget: &Budget) -> Self {
        Self(budget.reservation())
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), Error> {
        self.0.grow(bytes).map_err(to_error)
    }

    pub fn resize(&mut self, bytes: usize) -> Result<(), Error> {
        self.0.resize(bytes).map_err(to_error)
    }

    /// The error for a buffer of this request that found no room. Buffers do their own accounting,
    /// so this charge is added to tell whether the whole could ever fit.
    pub fn no_room(&self, error: NoRoom) -> Error {
        match error {
            NoRoom::Memory(Exhausted { wanted, limit }) => {
                to_error(Exhausted { wanted: wanted.saturating_add(self.0.bytes()), limit })
            }
            NoRoom::Ever(detail) => Error::new(Code::TooLarge, detail),
            error => error.into(),
        }
    }

    /// Collects what `write` writes, charging as it grows. Afterwards the charge covers only that.
    pub fn collect(
        &mut self,
        write: impl FnOnce(&mut ChargedBuffer<'_>) -> io::Result<()>,
    ) -> Result<Bytes, Error> {
        let mut buffer = ChargedBuffer { charge: self, bytes: Vec::new(), charged: 0 };
        write(&mut buffer).map_err(|error| {
            error.downcast().unwrap_or_else(|other| Error::new(Code::Internal, other.to_string()))
        })?;
        let bytes = buffer.bytes.into_boxed_slice();
        self.resize(bytes.len())?;
        Ok(bytes.into())
    }
}

/// A buffer that is charged in steps, to reduce contention on the budget's counter.
pub(crate) struct ChargedBuffer<'a> {
    charge: &'a mut Charge,
    bytes: Vec<u8>,
    charged: usize,
}

impl ChargedBuffer<'_> {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

impl io::Write for ChargedBuffer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const STEP: usize = 16 << 10;
        let uncharged = self.bytes.len() + bytes.len() - self.charged;
        if uncharged >= STEP {
            self.charge.grow(uncharged).map_err(io::Error::other)?;
            self.charged += uncharged;
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn to_error(exhausted: Exhausted) -> Error {
    if exhausted.is_final() {
        let detail = format!("{exhausted}; send or ask for less at once, or raise --data-budget");
        Error::new(Code::TooLarge, detail)
    } else {
        Error::new(Code::Overloaded, format!("{exhausted} just now; try again shortly"))
    }
}
