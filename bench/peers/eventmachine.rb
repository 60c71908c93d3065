# rubocop:disable all -- a peer is never edited, so that its figures stay comparable
# The classic broker on its original stack: Ruby EventMachine, a connection a request.
require "amqp"
require "em-http-request"
require_relative "common"

EM.epoll
EM.run do
  cache = new_cache
  hints = []
  EM.add_periodic_timer(0.002) do
    until hints.empty?
      address, body = trigger(hints.shift(100))
      EM::HttpRequest.new(address).post(body: body, head: { "content-type" => "application/json" })
    end
  end

  channel = AMQP::Channel.new(AMQP.connect(ENV.fetch("AMQP_URL")))
  channel.prefetch(Integer(ENV.fetch("SIDEFETCH_CONCURRENCY")))
  queue = channel.queue("sidefetch.requests", durable: true)
  queue.bind(channel.direct("sidefetch", durable: true), routing_key: "request").subscribe(ack: true) do |delivery, payload|
    request = JSON.parse(payload)
    key = claim(cache, request["url"]) or next delivery.ack
    fetch = EM::HttpRequest.new(request["url"], connect_timeout: 60, inactivity_timeout: 60, tls: { verify_peer: false }).get
    fetch.errback { delivery.ack }
    fetch.callback do
      store(cache, key, fetch.response)
      hints << request["channel"]
      delivery.ack
    end
  end
end
