# Envoy asks Tidegate before it forwards, through ext_authz over HTTP.
# In the policy: api: {forward_auth: envoy}
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: 8080}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: app
                # Without this, Envoy takes the client's own word for its address.
                use_remote_address: true
                http_filters:
                  - name: envoy.filters.http.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations: [{remove: tidegate-degraded}]
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      status_on_error: {code: ServiceUnavailable}
                      allowed_headers:
                        patterns: [{safe_regex: {regex: ".*"}}]
                      http_service:
                        # The time-out must be longer than any rule's max_wait.
                        server_uri: {uri: "http://tidegate", cluster: tidegate, timeout: 6s}
                        path_prefix: /v1/auth
                        authorization_request:
                          headers_to_add:
                            - {key: x-real-ip, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
                        authorization_response:
                          allowed_upstream_headers:
                            patterns: [{exact: tidegate-degraded}]
                          allowed_client_headers_on_success:
                            patterns: [{contains: ratelimit}]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        # Only for waiting rooms: their own pages and calls are on Tidegate's gateway.
                        - match: {prefix: /.tidegate/rooms/}
                          route: {cluster: rooms}
                          typed_per_filter_config:
                            envoy.filters.http.ext_authz:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                              disabled: true
                        - {match: {prefix: /}, route: {cluster: app}}
  clusters:
    - name: rooms
      load_assignment:
        cluster_name: rooms
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8603}}}
    - name: tidegate
      load_assignment:
        cluster_name: tidegate
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8600}}}
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}
