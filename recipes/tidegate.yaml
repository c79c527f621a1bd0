# The policy that the recipes are tested with. Run it with PROXY=nginx tidegate serve recipes/tidegate.yaml
api:
  listen: "127.0.0.1:8600"
  forward_auth: ${PROXY:-nginx}
  envoy: {}
gateway:   # only for the waiting room's own page and calls
  listen: "127.0.0.1:8603"
# For a room in production, name the proxy, or all visitors share the 100 places of its address:
# client_ip: {trusted_proxies: [127.0.0.1]}
resp:
  listen: "127.0.0.1:8602"

attributes:
  api_key: {from: header.x-api-key}
  tokens: {}

limits:
  orders:
    match: {method: POST, path: /orders/*}
    key: api_key
    if_missing: reject
    rate: 2/h
  login:
    match: {path: /login}
    key: ip
    rate: 1/h
  search:
    match: {path: /search}
    rate: 1/h
    on_exceed: degrade
  chat:
    match: {path: /chat}
    unless: {door: [forward_auth, envoy]}
    key: api_key
    rate: 1000/day
    cost: tokens

rooms:
  sale:
    match: {path: /sale/*}
    capacity: 1
