# Traefik asks Tidegate before it forwards.
# In the policy: api: {forward_auth: traefik}
# traefik --entrypoints.web.address=127.0.0.1:8080 --providers.file.filename=dynamic.yaml
http:
  middlewares:
    tidegate:
      forwardAuth:
        address: http://127.0.0.1:8600/v1/auth
        # If this is true, a method or URI that the entry point let through reaches Tidegate.
        trustForwardHeader: false
        authResponseHeaders: [Tidegate-Degraded]
        # Otherwise a waiting room's redirect would lead to the address above.
        preserveLocationHeader: true
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [tidegate]
      service: app
    # Only for waiting rooms: their own pages and calls are on Tidegate's gateway.
    rooms:
      rule: PathPrefix(`/.tidegate/rooms/`)
      service: rooms
  services:
    rooms:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8603
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
