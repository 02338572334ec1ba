# A server and two sites on one machine. Put federation.yaml, acme.jsonl and brix.jsonl beside this file, and then:
#
#   fedvul provision kits --host server --site acme --site brix
#   mkdir mounted && cp -r kits/server kits/sites mounted && sudo chown -R 10001 mounted
#   docker compose up
#
# The containers get copies, so kits/ stays the organiser's. After adding or revoking a site there, pass the list on:
#
#   sudo cp kits/server/sites.json mounted/server/
#
# Each party's run folder is `run` in its volume. For sites elsewhere, add a --host and publish the server's port 50051.
name: fedvul

x-party: &party
  build:
    context: ..
    dockerfile: deploy/Containerfile
  # Compose cannot tell a refusal from a crash, so it gives up after so many tries.
  restart: on-failure:20
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    # Status 1 is a warning, from a party that is working.
    test: [CMD-SHELL, "fedvul status run || [ $$? = 1 ]"]
    interval: 1m
    start_period: 5m

services:
  server:
    <<: *party
    command: server --kit /etc/fedvul/kit --cfg /etc/fedvul/federation.yaml outdir run
    volumes:
      - ./mounted/server:/etc/fedvul/kit:ro
      - ./federation.yaml:/etc/fedvul/federation.yaml:ro
      - server:/var/lib/fedvul

  acme:
    <<: *party
    command: &site client --kit /etc/fedvul/kit --cfg /etc/fedvul/federation.yaml data.root /data/functions.jsonl outdir run
    volumes:
      - ./mounted/sites/acme:/etc/fedvul/kit:ro
      - ./federation.yaml:/etc/fedvul/federation.yaml:ro
      - ./acme.jsonl:/data/functions.jsonl:ro
      - acme:/var/lib/fedvul

  brix:
    <<: *party
    command: *site
    volumes:
      - ./mounted/sites/brix:/etc/fedvul/kit:ro
      - ./federation.yaml:/etc/fedvul/federation.yaml:ro
      - ./brix.jsonl:/data/functions.jsonl:ro
      - brix:/var/lib/fedvul

volumes:
  server:
  acme:
  brix:
