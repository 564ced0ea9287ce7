//! The ids of frames, steps and calls.
//!
//! A caught failure drops frames, so a queued [`StepId`] or a [`Ticket`] may refer to a frame that
//! no longer exists.

/// A generational index into the frame table. Later frames sort after earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FrameId {
    /// Never reused, unlike the slot, so a stale id cannot match a newer frame.
    pub serial: usize,
    pub slot: usize,
}

impl FrameId {
    pub const NONE: Self = Self { serial: 0, slot: usize::MAX };
}

/// Identifies a call in flight, so that its result can be given back to the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub(crate) frame: FrameId,
    pub(crate) step: usize,
    /// Which of a stage's calls it is, or 0 for a plain step.
    pub(crate) iteration: usize,
}

impl Ticket {
    /// The call that is the run itself. It belongs to no frame.
    pub const ROOT: Self = Self { frame: FrameId::NONE, step: 0, iteration: 0 };

    /// The tickets that the calls of a frame may have.
    pub(crate) fn all_of(frame: FrameId) -> std::ops::Range<Self> {
        Self { frame, step: 0, iteration: 0 }..Self { frame, step: usize::MAX, iteration: 0 }
    }
}

/// A frame, and the index of one of its steps.
pub(crate) type StepId = (FrameId, usize);

/// A stable id of a call: a hash of the step, the iteration and the branch at each level from the
/// root.
///
/// It does not depend on the order in which calls finish, so a durable run that restarts finds its
/// earlier calls in its log. This makes the hash a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CallId(pub u128);

impl CallId {
    /// The id of the child with this `number`.
    #[inline]
    pub fn child(self, number: usize) -> Self {
        self.combine(Self(number as u128))
    }

    /// The id of the request with this `number`, which a call makes from its own code.
    pub fn request(self, number: usize) -> Self {
        self.combine(Self(1 << 64 | number as u128))
    }

    /// Appends `other` to this id. The hash is not cryptographic, since a collision could only
    /// confuse the run that caused it.
    #[inline]
    pub fn combine(self, other: Self) -> Self {
        const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        let mix = |value: u128| (value ^ value >> 64).wrapping_mul(ODD);
        Self(mix(mix(mix(self.0.wrapping_add(ODD)) ^ other.0)))
    }
}
