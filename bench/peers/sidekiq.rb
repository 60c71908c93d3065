# rubocop:disable all -- a peer is never edited, so that its figures stay comparable
# What a Rails team would reach for: a Sidekiq job, with keep-alive connections on each thread.
require "net/http"
require "sidekiq"
require_relative "common"

Sidekiq.logger.level = Logger::WARN

class FetchJob
  include Sidekiq::Worker

  def perform(url, channel)
    cache = Thread.current[:cache] ||= new_cache
    key = claim(cache, url) or return
    uri = URI(url)
    store(cache, key, connection(uri).get(uri.request_uri).body)
    address, body = trigger([channel])
    connection(PUSHER).post(URI(address).request_uri, body, "content-type" => "application/json")
  end

  def connection(uri)
    open = Thread.current[:connections] ||= {}
    open[[uri.host, uri.port]] ||= Net::HTTP.start(uri.host, uri.port, use_ssl: uri.scheme == "https", keep_alive_timeout: 60)
  end
end
