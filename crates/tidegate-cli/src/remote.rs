//! Finding a running server, and calling its admin API.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{Method, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidegate::Policy;
use tidegate_server::admin::{ADDRESS_FILE, TOKEN_FILE, reachable};

use crate::{DEFAULT_POLICY, outcome::Failure, output::printable};

/// How long the server may be silent.
const PATIENCE: Duration = Duration::from_secs(60);

/// The options that say which server a command acts on.
#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Remote {
    /// The server's policy, which says where its admin port and token are [default: tidegate.yaml]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The admin port's address, such as http://10.0.0.5:8601
    #[arg(long, value_name = "URL", env = "TIDEGATE_ADMIN", value_parser = admin_url)]
    admin: Option<Url>,
    /// The admin token. The variable keeps it out of the list of processes
    #[arg(long, env = "TIDEGATE_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

/// Attributes on the command line.
#[derive(clap::Args)]
pub struct Subject {
    /// Attributes, such as tenant=acme. A value may be the fingerprint that reports show
    #[arg(value_name = "NAME=VALUE", value_parser = pair)]
    pub attributes: Vec<(String, String)>,
}

impl Subject {
    pub fn to_map(&self) -> Result<BTreeMap<&str, &str>, Failure> {
        let mut map = BTreeMap::new();
        for (name, value) in &self.attributes {
            if map.insert(name.as_str(), value.as_str()).is_some() {
                return Err(Failure::wrong_call(format!(
                    "`{name}` is given twice; name one value at a time"
                )));
            }
        }
        Ok(map)
    }
}

/// `name=value name=value`, or a word for the counter that everybody shares.
pub fn spell(attributes: &BTreeMap<String, String>) -> String {
    let pairs: Vec<_> =
        attributes.iter().map(|(name, value)| printable(format_args!("{name}={value}"))).collect();
    if pairs.is_empty() { "everyone".into() } else { pairs.join(" ") }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, such as tenant=acme")?;
    Ok((name.into(), value.into()))
}

fn admin_url(text: &str) -> Result<Url, &'static str> {
    let url =
        Url::parse(&if text.contains("://") { text.into() } else { format!("http://{text}") });
    url.ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("expected an address such as http://10.0.0.5:8601")
}

impl Remote {
    /// Calls `/v1/PATH` and reads its JSON answer. A `body` of null is none.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<T, Failure> {
        let mut answer = Vec::new();
        self.stream(method, &path.split('/').collect::<Vec<_>>(), &[], body, &mut answer)?;
        Ok(serde_json::from_slice(&answer)?)
    }

    /// Calls the path under `/v1/` that `segments` make, and copies the answer to `out` as it comes.
    pub fn stream(
        &self,
        method: Method,
        segments: &[&str],
        query: &[(String, &str)],
        body: Value,
        out: &mut impl Write,
    ) -> Result<(), Failure> {
        let (base, token) = self.find()?;
        let mut url = base.clone();
        url.path_segments_mut()
            .expect("it is an HTTP address")
            .pop_if_empty()
            .push("v1")
            .extend(segments);
        // The token goes to the admin port and nowhere else.
        let client =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let client =
            client.connect_timeout(Duration::from_secs(5)).read_timeout(PATIENCE).build()?;
        let user = std::env::var("USER")
            .ok()
            .filter(|user| user.bytes().all(|byte| byte.is_ascii_graphic()));
        let actor = user.map_or("command line".into(), |user| format!("{user}, command line"));
        let request = client
            .request(method, url)
            .query(query)
            .bearer_auth(token)
            .header("tidegate-actor", actor);
        let request = if body.is_null() { request } else { request.json(&body) };

        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut response = request.send().await.map_err(|error| match error.is_connect() {
                true => Failure::new(format!(
                    "cannot reach {base}: {}; is `tidegate serve` running?",
                    root_cause(&error)
                )),
                false => error.without_url().into(),
            })?;
            if !response.status().is_success() {
                return Err(refusal(&base, response).await);
            }
            let broke_off = |error| {
                Failure::new(format!("the answer of {base} broke off: {}", root_cause(&error)))
            };
            while let Some(chunk) = response.chunk().await.map_err(broke_off)? {
                match out.write_all(&chunk) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                    written => written?,
                }
            }
            Ok(())
        })
    }

    fn find(&self) -> Result<(Url, String), Failure> {
        if let Some((url, token)) = self.admin.clone().zip(self.token.clone()) {
            return Ok((url, token));
        }
        if self.policy.is_none()
            && self.admin.as_ref().is_some_and(|url| !is_on_this_machine(url.host_str()))
        {
            return Err(Failure::wrong_call(
                "for a server on another machine, set TIDEGATE_ADMIN_TOKEN or name its --policy",
            ));
        }
        let policy = policy_or_defaults(self.policy.as_deref())?;
        let admin =
            policy.admin.as_ref().ok_or_else(|| Failure::new("the policy has `admin: off`"))?;
        let read = |file: &str, advice: &str| {
            let path = policy.store.path.join(file);
            let text = std::fs::read_to_string(&path).map(|text| text.trim().to_owned());
            text.map_err(|cause| {
                Failure::new(format!(
                    "cannot read {}: {cause}; is `tidegate serve` running? If so, {advice}",
                    path.display()
                ))
            })
        };
        let url = match &self.admin {
            Some(url) => url.clone(),
            None => {
                // A server that was started from flags may be anywhere, and another on the usual port.
                let has_file = self.policy.is_some() || Path::new(DEFAULT_POLICY).exists();
                let address: SocketAddr = if admin.listen.port() == 0 || !has_file {
                    let advice = "run this in its folder, or name its --policy or --admin";
                    read(ADDRESS_FILE, advice)?.parse()?
                } else {
                    reachable(admin.listen)
                };
                Url::parse(&format!(
                    "{}://{address}",
                    if admin.tls.is_some() { "https" } else { "http" }
                ))?
            }
        };
        let token =
            self.token.clone().or_else(|| admin.token.as_ref().map(|token| token.expose().into()));
        Ok((
            url,
            token.map_or_else(
                || read(TOKEN_FILE, "name its --policy, or set TIDEGATE_ADMIN_TOKEN"),
                Ok,
            )?,
        ))
    }
}

/// The named policy, the one in this folder or, for a server that was started with none, the defaults.
pub fn policy_or_defaults(named: Option<&Path>) -> Result<Policy, Failure> {
    let path = named.unwrap_or(Path::new(DEFAULT_POLICY));
    if named.is_none() && !path.exists() {
        return Ok(Policy::builder().build()?);
    }
    Policy::from_file(path).map_err(|error| {
        Failure::new(format!(
            "{}\n\nTo go on without the policy, pass --admin and set TIDEGATE_ADMIN_TOKEN.",
            error.to_string().trim_end()
        ))
    })
}

pub fn is_on_this_machine(host: Option<&str>) -> bool {
    let host = host.unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn root_cause(error: &reqwest::Error) -> String {
    let causes =
        std::iter::successors(Some(error as &dyn std::error::Error), |error| (*error).source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

async fn refusal(base: &Url, response: reqwest::Response) -> Failure {
    let status = response.status();
    let problem: Value = response.json().await.unwrap_or_default();
    match (status.as_u16(), problem["message"].as_str().map(printable)) {
        (401, _) => Failure::new(format!(
            "{base} does not accept the token; name its --policy, or set TIDEGATE_ADMIN_TOKEN"
        )),
        (400 | 404, Some(message)) => Failure::wrong_call(message),
        (_, Some(message)) => Failure::new(message),
        (_, None) => {
            Failure::new(format!("{base} answered {status}; is it Tidegate's admin port?"))
        }
    }
}
