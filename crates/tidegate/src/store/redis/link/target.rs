//! What the policy says about Redis, read into addresses and ways to dial them.

use std::{fmt, fs, path::PathBuf, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo,
    IntoConnectionInfo, RedisResult, TlsCertificates, aio::MultiplexedConnection,
    io::tcp::TcpSettings,
};
use serde::{Deserialize, Serialize};

use super::Failure;

/// Dialling takes several round trips, and no request waits for it.
const SHORTEST_DIAL: Duration = Duration::from_secs(2);

/// The `store` section, as far as it concerns Redis.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub urls: Vec<tidegate_policy::Secret>,
    pub prefix: Box<str>,
    pub timeout: Duration,
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
}

impl From<&tidegate_policy::Redis> for Settings {
    fn from(redis: &tidegate_policy::Redis) -> Self {
        Self {
            urls: redis.urls.clone(),
            prefix: redis.prefix.clone(),
            timeout: redis.timeout,
            ca_file: redis.ca_file.clone(),
            identity_files: redis.cert_file.clone().zip(redis.key_file.clone()),
        }
    }
}

impl Settings {
    /// What tells this store from others. It holds no credentials.
    pub fn identity(&self) -> String {
        let place = |url: &tidegate_policy::Secret| {
            let (scheme, rest) = url.expose().split_once("://").unwrap_or_default();
            let rest = rest.split_once('?').map_or(rest, |(rest, _)| rest);
            format!(" {scheme}://{}", rest.rsplit_once('@').map_or(rest, |(_, rest)| rest))
        };
        self.urls.iter().map(place).fold(self.prefix.to_string(), |all, one| all + &one)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Credentials and TLS, for any address.
#[derive(Clone)]
pub(super) struct Dialer {
    template: ConnectionInfo,
    pub patience: Duration,
}

pub(super) struct Target {
    pub seeds: Vec<Address>,
    pub dialer: Dialer,
    /// If the seeds are Sentinels: the name of the primary, and how to dial them.
    pub sentinel: Option<(String, Dialer)>,
}

impl Target {
    /// Credentials, the database and TLS are those of the first address.
    pub fn read(settings: &Settings) -> Result<Self, Failure> {
        let mut targets = settings.urls.iter().map(|url| Self::read_one(url.expose(), settings));
        let mut target = targets.next().ok_or("`store.redis` names no address")??;
        for other in targets {
            let other = other?;
            if other.primary_name() != target.primary_name() {
                return Err("the addresses in `store.redis` are not of one deployment".into());
            }
            target.seeds.extend(other.seeds);
        }
        Ok(target)
    }

    fn primary_name(&self) -> Option<&str> {
        self.sentinel.as_ref().map(|(name, _)| name.as_str())
    }

    fn read_one(text: &str, settings: &Settings) -> Result<Self, Failure> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let plain_scheme = scheme.strip_suffix("+sentinel");
        let url = redis::parse_redis_url(&format!("{}://{rest}", plain_scheme.unwrap_or(scheme)));
        let mut url = url.filter(|url| url.has_host()).ok_or(
            "`store.redis` is not an address like redis://host:6379; \
             in a password, write # as %23, / as %2F and ? as %3F",
        )?;
        let mut sentinel = None;
        let mut own = url.clone();
        let _ = (own.set_password(None), own.set_username(""));
        for (name, value) in url.query_pairs() {
            let value = value.replace('%', "%25");
            let _ = match &*name {
                "sentinel_username" if plain_scheme.is_some() => own.set_username(&value),
                "sentinel_password" if plain_scheme.is_some() => own.set_password(Some(&value)),
                _ => return Err(format!("`store.redis` has an unknown option `{name}`").into()),
            };
        }
        if plain_scheme.is_some() {
            let path = url.path().trim_matches('/').to_owned();
            let (name, database) = path.split_once('/').unwrap_or((&path, ""));
            if name.is_empty() {
                let example = "redis+sentinel://host:26379/NAME";
                return Err(
                    format!("`store.redis` lacks the primary's name, as in {example}").into()
                );
            }
            url.set_path(database);
            own.set_path("");
            sentinel = Some((name.to_owned(), Dialer::new(own.as_str(), settings)?));
        }
        let dialer = Dialer::new(url.as_str(), settings)?;
        let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
            dialer.template.addr().clone()
        else {
            return Err("`store.redis` takes a host and a port".into());
        };
        let port = if sentinel.is_some() { url.port().unwrap_or(26_379) } else { port };
        Ok(Self { seeds: vec![Address { host, port }], dialer, sentinel })
    }
}

impl Dialer {
    fn new(url: &str, settings: &Settings) -> Result<Self, Failure> {
        let mut template =
            url.into_connection_info().map_err(|error| format!("`store.redis`: {error}"))?;
        if settings.ca_file.is_some() || settings.identity_files.is_some() {
            let client = Client::build_with_tls(template, certificates(settings)?);
            let client = client.map_err(|error| format!("`store.tls`: {error}"))?;
            template = client.get_connection_info().clone();
        }
        let template = template.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Ok(Self { template, patience: settings.timeout.max(SHORTEST_DIAL) })
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.template.addr(), ConnectionAddr::TcpTls { .. })
    }

    /// A connection that never reconnects or repeats a command by itself.
    pub async fn dial(&self, address: &Address) -> RedisResult<MultiplexedConnection> {
        let mut addr = self.template.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut addr
        {
            (*host, *port) = (address.host.clone(), address.port);
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.patience))
            .set_response_timeout(Some(self.patience));
        let client = Client::open(self.template.clone().set_addr(addr))?;
        client.get_multiplexed_async_connection_with_config(&config).await
    }
}

fn certificates(settings: &Settings) -> Result<TlsCertificates, Failure> {
    let read = |path: &PathBuf| {
        fs::read(path).map_err(|error| Failure::from(format!("{}: {error}", path.display())))
    };
    let client_tls = match &settings.identity_files {
        Some((cert, key)) => {
            Some(ClientTlsConfig { client_cert: read(cert)?, client_key: read(key)? })
        }
        None => None,
    };
    Ok(TlsCertificates { client_tls, root_cert: settings.ca_file.as_ref().map(read).transpose()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(urls: &[&str]) -> Result<Target, Failure> {
        let urls = urls.iter().map(|url| tidegate_policy::Secret::new(url)).collect();
        Target::read(&Settings { urls, ..Settings::default() })
    }

    #[test]
    fn a_sentinel_address_keeps_two_sets_of_credentials_apart() {
        let first = "redis+sentinel://app:p%40ss@a/main/2?sentinel_password=5%250";
        let target = read(&[first, "redis+sentinel://[::1]:5000/main"]).unwrap();
        let seeds: Vec<_> = target.seeds.iter().map(Address::to_string).collect();
        assert_eq!(seeds, ["a:26379", "[::1]:5000"]);
        let data = target.dialer.template.redis_settings();
        assert_eq!((data.username(), data.password(), data.db()), (Some("app"), Some("p@ss"), 2));
        let (name, dialer) = target.sentinel.unwrap();
        let own = dialer.template.redis_settings();
        assert_eq!(
            (&*name, own.username(), own.password(), own.db()),
            ("main", None, Some("5%0"), 0)
        );
    }

    #[test]
    fn the_identity_of_a_store_leaves_its_credentials_out() {
        let url = "rediss+sentinel://app:p@ss@a:1/main/2?sentinel_password=x@y";
        let urls = vec![tidegate_policy::Secret::new(url)];
        let settings = Settings { urls, prefix: "shop".into(), ..Settings::default() };
        assert_eq!(settings.identity(), "shop rediss+sentinel://a:1/main/2");
    }

    #[test]
    fn a_wrong_address_is_explained_without_its_password() {
        for (urls, cause) in [
            (&["cache:6379"][..], "not an address like"),
            (&["redis://:hunter2#x@cache"], "write # as %23"),
            (&["redis://:hunter2@cache/one"], "database number"),
            (&["redis://:hunter2@cache?ssl=true"], "unknown option `ssl`"),
            (&["redis+sentinel://:hunter2@cache"], "primary's name"),
            (&["redis+sentinel://a/main", "redis://:hunter2@b"], "not of one deployment"),
        ] {
            let message = read(urls).err().unwrap().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
