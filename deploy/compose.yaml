# A server, two malicious clients and three honest ones: docker compose up
# DATA, DEFENSE and ROUNDS in the environment change the run. Mounting one directory of a volume
# needs Docker Engine 26 and Compose 2.26, or later.
name: graphward

x-service: &service
  image: graphward
  pull_policy: never
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-client: &client
  <<: *service
  restart: on-failure:3
  depends_on:
    server: {condition: service_healthy}
  healthcheck:
    test: [CMD, test, -e, /srv/state/connected]
    interval: 5s
    start_period: 120s
  command: >
    graphward client --server server:9455 --credentials /srv/keys --data /srv/data --state /srv/state

services:
  setup:
    <<: *service
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command:
      - sh
      - -ec
      - |
        test -e /srv/keys/server/roster.json || graphward keys --out /srv/keys --server server --clients 5
        test -e /srv/data/server/schema.json || graphward split --out /srv/data --data "$$DATA" --clients 5
    environment:
      DATA: ${DATA:-synthetic}
    volumes:
      - {type: volume, source: keys, target: /srv/keys}
      - {type: volume, source: data, target: /srv/data}

  server:
    <<: *service
    restart: on-failure:3
    depends_on:
      setup: {condition: service_completed_successfully}
    command: >
      graphward server --credentials /srv/keys --data /srv/data --out /srv/runs/federation --resume
      --defense ${DEFENSE:-flame} --rounds ${ROUNDS:-100} --triggers 2
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 9455), 2)"]
      interval: 2s
      start_period: 120s
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: server}}
      - {type: volume, source: data, target: /srv/data, read_only: true, volume: {subpath: server}}
      - {type: volume, source: runs, target: /srv/runs}

  client-0:
    <<: *client
    command: &attacker >
      graphward client --server server:9455 --credentials /srv/keys --data /srv/data --state /srv/state
      --attack dba --malicious 2
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: client-0}}
      - {type: volume, source: data, target: /srv/data, read_only: true, volume: {subpath: client-0}}

  client-1:
    <<: *client
    command: *attacker
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: client-1}}
      - {type: volume, source: data, target: /srv/data, read_only: true, volume: {subpath: client-1}}

  client-2:
    <<: *client
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: client-2}}
      - {type: volume, source: data, target: /srv/data, read_only: true, volume: {subpath: client-2}}

  client-3:
    <<: *client
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: client-3}}
      - {type: volume, source: data, target: /srv/data, read_only: true, volume: {subpath: client-3}}

  client-4:
    <<: *client
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: client-4}}
      - {type: volume, source: data, target: /srv/data, read_only: true, volume: {subpath: client-4}}

volumes:
  keys:
  data:
  runs:
