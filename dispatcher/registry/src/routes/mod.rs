//! Routes: which web requests go to which functions, compositions and static files.
//!
//! An app's routes are a `site`, which is stored as one record and changes together with the app.
//! All of a tenant's sites make one `table`, which finds the route for a request and refuses
//! conflicts. Nothing here speaks HTTP; the server does that.

mod config;
mod folder;
mod pattern;
mod rate;
mod site;
mod table;

pub use config::{HostPattern, RouteConfig};
pub(crate) use folder::Storage;
pub use folder::{Folder, StaticFile, StaticFiles};
pub use pattern::Pattern;
pub use rate::Rate;
pub use site::Route;
pub(crate) use site::Site;
pub use table::{Found, RouteTable};

/// The input that gets the whole request.
pub const REQUEST: &str = "request";
/// The input that gets the request's body.
pub const BODY: &str = "body";
/// The input that gets all the parameters of the path, as a JSON object.
pub const PATH_PARAMETERS: &str = "path_parameters";
/// The output that is a whole response.
pub const RESPONSE: &str = "response";
