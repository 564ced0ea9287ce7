//! What a token may do, and how much it is told.

use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error, Target};
use dandelion_service::TargetExt;

/// What a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Invoke the functions and compositions that its tenant has registered, and use the objects
    /// and runs whose ids it knows.
    Invoke,
    /// All that its tenant can do.
    Deploy,
}

impl Role {
    /// Fails unless this role may do more than invoke.
    pub(crate) fn check_deploy(self) -> Result<(), Error> {
        let detail = "this token may only invoke registered functions and compositions, and read \
                      objects and runs by their ids; use one with the role `deploy`";
        (self == Self::Deploy).then_some(()).ok_or_else(|| Error::new(Code::Unauthorized, detail))
    }

    /// An error as this role may see it. `Invoke` sees its own mistakes in full, but of a failed
    /// run only the code: the rest can quote source, standard error, URLs and other callers' data.
    pub(crate) fn redact(self, error: Error) -> Error {
        let is_of_a_run =
            error.trace().is_some() || error.function().is_some() || error.line().is_some();
        if self == Self::Deploy || !is_of_a_run && error.code() != Code::Internal {
            return error;
        }
        let detail = match (error.code(), error.trace()) {
            (Code::Overloaded, _) => "there is no room for this just now; try again shortly".into(),
            (_, Some(id)) => format!("the run failed; a token with the role `deploy` finds the cause at /v1/traces/{id:016x}"),
            (_, None) => "this failed; the cause is shown only to those who run the worker or may deploy to it".into(),
        };
        Error::new(error.code(), detail).with_trace(error.trace())
    }

    /// Filters the look-up of `name` for this role. `Invoke` gets no suggestions, as it may not
    /// list names, and no built-in functions, which would send its requests with the tenant's
    /// secrets.
    pub(crate) fn target(self, name: &str, found: Result<Target, Error>) -> Result<Target, Error> {
        match found {
            Ok(target) if target.is_built_in() => self.check_deploy().map(|()| target),
            Err(_) if self == Self::Invoke => {
                let detail =
                    format!("there is no function or composition called `{}`", tamed(name));
                Err(Error::new(Code::NotFound, detail))
            }
            found => found,
        }
    }
}
