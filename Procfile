web: ./target/release/sidefetch gateway
worker: ./target/release/sidefetch worker
