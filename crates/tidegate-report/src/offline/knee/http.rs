use std::{error::Error, io, sync::Arc, time::Duration};

use reqwest::{Client, Request, redirect};

use super::{Answer, ProbeError, Target};

/// `EMFILE` and `ENFILE`.
const NO_DESCRIPTOR: [i32; 2] = [24, 23];

/// One HTTP request, sent again and again.
#[derive(Clone)]
pub struct HttpTarget {
    client: Client,
    request: Arc<Request>,
}

impl HttpTarget {
    /// An answer that takes longer than `timeout` is a failure.
    ///
    /// Requests go straight to the URL and nowhere else: no proxy is used and no redirect is followed.
    /// They use HTTP/1.1, since one HTTP/2 connection would reach one backend and cap its streams.
    ///
    /// # Errors
    /// The request cannot be sent as it is.
    pub fn new(request: http::Request<Vec<u8>>, timeout: Duration) -> Result<Self, ProbeError> {
        let unusable = |error: reqwest::Error| ProbeError(cause(&error));
        let client = Client::builder().no_proxy().redirect(redirect::Policy::none()).http1_only();
        let client = client
            .timeout(timeout)
            .user_agent(concat!("tidegate-probe/", env!("CARGO_PKG_VERSION")));
        let mut request = Request::try_from(request).map_err(unusable)?;
        request.body_mut().take_if(|body| body.as_bytes().is_some_and(<[u8]>::is_empty));
        Ok(Self { client: client.build().map_err(unusable)?, request: Arc::new(request) })
    }

    async fn exchange(&self) -> reqwest::Result<u16> {
        let request = self.request.try_clone().expect("its body is in memory");
        let mut response = self.client.execute(request).await?;
        while response.chunk().await?.is_some() {}
        Ok(response.status().as_u16())
    }
}

impl Target for HttpTarget {
    async fn send(&self) -> Answer {
        let is_ours = |error: &io::Error| {
            error.kind() == io::ErrorKind::AddrNotAvailable
                || error.raw_os_error().is_some_and(|code| NO_DESCRIPTOR.contains(&code))
        };
        match self.exchange().await {
            Ok(status) => Answer::Status(status),
            Err(error) if chain(&error).filter_map(|it| it.downcast_ref()).any(is_ours) => {
                Answer::NoSocket
            }
            Err(error) => Answer::Failed(cause(&error)),
        }
    }
}

fn chain(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &dyn Error), |error| (*error).source())
}

/// The innermost error, which says most and does not repeat the URL.
fn cause(error: &reqwest::Error) -> String {
    chain(error).last().map_or(String::new(), ToString::to_string)
}
