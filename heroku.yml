build:
  docker:
    web: Dockerfile
run:
  web: sidefetch gateway
  worker:
    image: web
    command:
      - sidefetch worker
