# frozen_string_literal: true

module Sidefetch
  # Where a browser listens for hints, as options for the browser script's +watch+. None of it is secret.
  class BrowserConnection
    def initialize(config)
      @config = config
      @pusher = Pusher.new(config.pusher_url) if config.pusher_url
    end

    def to_h
      place = { "key" => @pusher.key, "socketUrl" => @pusher.socket_url } if @pusher
      place ||= { "key" => @config.key, "url" => "#{gateway_origin}#{gateway.path.chomp('/')}" }
      place.merge("fallback" => (@config.poll_fallback.to_f * 1000).round)
    end

    def origins = @pusher ? [@pusher.socket_url] : [gateway_origin, gateway_origin.sub("http", "ws")]

    private

    def gateway_origin = "#{gateway.scheme}://#{gateway.authority}"

    def gateway
      @gateway ||= Settings.http_url(@config.public_url ? "SIDEFETCH_PUBLIC_URL" : "SIDEFETCH_URL",
                                     @config.public_url || @config.url)
    end
  end
end
