# Oblivious inference, with every role in its own container:
#   docker compose -f deploy/oblivious.yaml up
# DATA in the environment names the graph. On one machine this only shows the parts: privacy needs
# the two servers and the dealer to be run by parties who do not collude.
name: graphward-oblivious

x-service: &service
  image: graphward
  pull_policy: never
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-listener: &listener
  <<: *service
  restart: unless-stopped
  depends_on:
    setup: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 9460), 2)"]
    interval: 2s
    start_period: 120s

x-owner: &owner
  <<: *service
  environment:
    DATA: ${DATA:-synthetic}
    REACH: --servers party-0:9460,party-1:9460 --dealer dealer:9460 --credentials /srv/keys
  depends_on:
    dealer: {condition: service_healthy}
    party-0: {condition: service_healthy}
    party-1: {condition: service_healthy}

services:
  setup:
    <<: *service
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command:
      - sh
      - -ec
      - test -e /srv/keys/dealer/roster.json || graphward keys --oblivious --out /srv/keys --clients 1
    volumes:
      - {type: volume, source: keys, target: /srv/keys}

  dealer:
    <<: *listener
    command: graphward oblivious dealer --listen 0.0.0.0:9460 --credentials /srv/keys --state /srv/state
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: dealer}}
      - {type: volume, source: dealer, target: /srv/state}

  party-0:
    <<: *listener
    command: >
      graphward oblivious server --party 0 --listen 0.0.0.0:9460 --credentials /srv/keys
      --state /srv/state --dealer dealer:9460 --peer party-1:9460
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: party-0}}
      - {type: volume, source: party-0, target: /srv/state}

  party-1:
    <<: *listener
    command: >
      graphward oblivious server --party 1 --listen 0.0.0.0:9460 --credentials /srv/keys
      --state /srv/state --dealer dealer:9460
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: party-1}}
      - {type: volume, source: party-1, target: /srv/state}

  model-owner:
    <<: *owner
    command:
      - sh
      - -ec
      - |
        test -e /srv/state/model || graphward train --data "$$DATA" --out /srv/state/model
        test -e /srv/state/published || graphward oblivious publish $$REACH --model /srv/state/model
        touch /srv/state/published
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: model-owner}}
      - {type: volume, source: model-owner, target: /srv/state}

  graph-owner:
    <<: *owner
    command:
      - sh
      - -ec
      - |
        test -e /srv/state/published || graphward oblivious publish $$REACH --state /srv/state --data "$$DATA"
        touch /srv/state/published
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: graph-owner}}
      - {type: volume, source: graph-owner, target: /srv/state}

  client-0:
    <<: *service
    depends_on:
      model-owner: {condition: service_completed_successfully}
      graph-owner: {condition: service_completed_successfully}
    command: graphward oblivious query --servers party-0:9460,party-1:9460 --credentials /srv/keys 0 1 2
    volumes:
      - {type: volume, source: keys, target: /srv/keys, read_only: true, volume: {subpath: client-0}}

volumes:
  keys:
  dealer:
  party-0:
  party-1:
  model-owner:
  graph-owner:
