//! The HTTP interface of a dispatcher.
