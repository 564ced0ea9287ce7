//! Downloads a backup as a stream.

use std::io::Write;

use http_body_util::{BodyExt, Empty};
use hyper::Method;

use super::Client;
use super::transport::NoTimeout;
use crate::failure::{Failure, Result};

impl Client {
    /// Writes the worker's backup to `to`, with no time-out. The caller must check it.
    pub fn fetch_backup(&self, mut to: impl Write) -> Result {
        let request = self.0.request(Method::GET, "backup").extension(NoTimeout);
        let request = request.body(Empty::new().map_err(|never| match never {}).boxed());
        self.0.exchange(request.map_err(Failure::invalid)?, async |mut response| {
            if !response.status().is_success() {
                return Err(self.failure_of(&self.0.collect(response).await?));
            }
            while let Some(frame) = response.frame().await {
                let bytes = frame
                    .map_err(|it| self.0.connection_lost(&it))?
                    .into_data()
                    .unwrap_or_default();
                if to.write_all(&bytes).is_err() {
                    break;
                }
            }
            Ok(())
        })
    }
}
