# A maps service that uses every field of the grammar.
mode: enforce
threads: 4
max_body: 512KiB
store:
  path: state
  redis: ["rediss://cache-a:6379", "rediss://cache-b:6379"]
  prefix: maps
  timeout: 50ms
  tls: {ca: a.pem, cert: a.pem, key: a.pem}

gateway:
  listen: ":9080"
  tls: {cert: a.pem, key: a.pem}
  proxy_protocol: true
  allow: 10.0.0.0/8
  timeouts: {header: 5s, body: 20s, idle: 1min, drain: 30s}
api:
  listen: 9600
  hosts: decisions.internal
  forward_auth: caddy
  envoy: {config: envoy.yaml, merge_domains: true, headers: true}
resp: {listen: 9602, max_keys: 5000}
admin: {listen: ":9601", token: "${MAPS_ADMIN:-let-me-in}"}
cors: {origins: "https://maps.example.org", preflights: 20/s}

client_ip: {trusted_proxies: 10.0.0.0/8, header: forwarded, ipv6_prefix: 56}
jwt:
  jwks: "https://id.example.org/keys"
  issuer: "https://id.example.org"
  audience: maps
  leeway: 10s
  from: cookie.session
attributes:
  token: {from: [header.x-token, bearer], secret: true}
  account: {lookup: {file: accounts.csv, by: token, key_field: Licence, field: Customer}}
  renews: {lookup: {file: accounts.csv, by: token, key_field: Licence}}
  tier: {lookup: {url: "http://tiers.internal/", by: account, ttl: 5min, timeout: 1s}, default: basic}
  member: {from: jwt.email, lowercase: true}
  points: {from: json.points}

exempt: [{path: /ready}, {ip: 10.9.0.0/16}]

limits:
  routes:
    match: {method: POST, path: "/routes/{region}/*"}
    unless: {door: [forward_auth, envoy]}
    key: [account, path.region]
    if_missing: reject
    max_keys: 100_000
    rate: 30/s
    algorithm: token-bucket
    burst: 60
    max_wait: 250ms
    warm_up: 10s
    cost: points
    mode: 25%
    on_exceed: degrade
    on_store_error: allow
    refund_on: [5xx, 404]
    message: Fewer routes at once, please.
    fair_by: member
    penalty: {after: 50, within: 5s, ban: 2min, max: 1d}
    overrides: [{match: {tier: gold}, rate: 300/s, burst: 600, on_exceed: reject}]
  everyone: {rate: 2000/s, algorithm: sliding-window, sync: leased}
  renders: {match: {path: /render, door: gateway}, key: account, concurrency: 4, hold: {ttl: 5min}}

quotas:
  tiles:
    match: {path: /tiles/*, door: [gateway, api]}
    key: account
    limit: 100_000
    period: month
    timezone: Europe/Lisbon
    anchor: renews
    rollover: true
    count_on: [accepted, rejected]
    hold: {ttl: 30s, on_expiry: release}
    overrides: {match: {tier: gold}, on_exceed: overage, max_overage: 50_000}

services:
  banner:
    match: {path: /banner}
    respond: {status: 200, body: closed, content_type: text/plain}
  maps:
    backends: ["http://127.0.0.1:4000", "https://maps.internal"]
    timeout: 10s
    connect_timeout: 1s
    ca_file: a.pem
    preserve_host: false
    capacity: {knee: 9000/s, headroom: 25%, instances: 3}
    overload:
      signals: {queue_depth: 70%, p99_latency: 1s, connection_wait: 50ms, pool: 90%}
      steps: [{shed: {path: /render}}, {degrade: {path: /tiles/*}}]
      fair_by: account
      max_wait: 100ms
      mode: shadow
    breaker: {failure_rate: 40%, slow_call: 3s, min_calls: 10, window: 20s, open_for: 8s, probes: 2}
    degraded: {backends: "h2c://[::1]:4001", limits: {coarse: {rate: 100/s}}}
    fallback: {file: page.html}
    idempotency: {key: token, ttl: 12h, max_response: 64KiB, max_keys: 10_000}

downstreams:
  geocoder:
    listen: 9081
    mode: 50%
    backends: https://geo.example.org/v2/
    capacity: {contract: 40/s, budget: {amount: 900, per: month, price: 0.004}}
    limits: {geocoder_pace: {key: account, rate: 30/s}}
    quotas: {geocoder_bill: {limit: 180_000, period: month, mode: enforce}}
    retry: {attempts: 3, budget: 5%}

rooms:
  preview:
    match: {path: /preview/*}
    capacity: 800
    admit: 20/s
    opens_at: "2027-05-04T09:00:00+01:00"
    key: member
    max_waiting: 50_000
    session: 10min
    claim: 30s
    ramp: 2min
    page: page.html
    message: The preview opens at nine.
    mode: enforce
  lobby: {match: {path: /lobby}, capacity: reported, per_address: 10}
