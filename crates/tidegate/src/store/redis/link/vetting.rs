//! What kind of server this is, and whether it can keep what is acknowledged. It needs no `CONFIG`.

use redis::{InfoDict, RedisResult, aio::MultiplexedConnection};

const OLDEST_VERSION: u32 = 7;

pub(super) struct Findings {
    pub is_cluster: bool,
    pub is_replica: bool,
    /// Why the server must not be used.
    pub unfit: Option<String>,
}

pub(super) async fn inspect(connection: &mut MultiplexedConnection) -> RedisResult<Findings> {
    let info: InfoDict = redis::cmd("INFO").query_async(connection).await?;
    let field = |name: &str| info.get::<String>(name).unwrap_or_default();
    let (version, eviction) = (field("redis_version"), field("maxmemory_policy"));
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    let unfit = if [field("redis_mode"), field("server_mode")].contains(&"sentinel".into()) {
        Some("this is a Sentinel; write its address as redis+sentinel://host:port/NAME".into())
    } else if major.is_some_and(|major| major < OLDEST_VERSION) {
        Some(format!(
            "it is version {version}; Tidegate needs Redis {OLDEST_VERSION} or later, or Valkey"
        ))
    } else if !matches!(&*eviction, "noeviction" | "") {
        Some(format!(
            "its maxmemory-policy is {eviction}, so it may evict quotas, bans and limits; \
             set it to noeviction"
        ))
    } else {
        None
    };
    let (is_cluster, is_replica) = (field("cluster_enabled") == "1", field("role") == "slave");
    Ok(Findings { is_cluster, is_replica, unfit })
}
