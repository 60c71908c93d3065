# frozen_string_literal: true

module Sidefetch
  # Where a browser listens for hints, as options for the browser script's +watch+. None of it is secret.
  class BrowserConnection
    def initialize(config)
      @config = config
      @pusher = Pusher.new(config.pusher_url) if config.pusher_url
    end

    # Whether hints come through the app's own origin. A gateway that has an https URL is there for browsers too.
    def relayed? = !(@pusher || @config.public_url || gateway.tls? || @config.app.nil?) && Object.const_defined?(:Puma)

    # For a client that may be on any origin.
    def to_h = for_page(relayed? && "#{Relay.app_url}#{@config.poll_path}")

    # For one of the app's own pages, which has the poll route at +poll_url+.
    def for_page(poll_url)
      place = { "key" => @pusher.key, "socketUrl" => @pusher.socket_url } if @pusher
      place ||= { "key" => @config.key, "url" => relayed? ? poll_url : "#{gateway.origin}#{gateway.prefix}" }
      place.merge("fallback" => (@config.poll_fallback.to_f * 1000).round)
    end

    def origins
      return [@pusher.socket_url] if @pusher

      relayed? ? [] : [gateway.origin, gateway.origin.sub("http", "ws")]
    end

    private

    def gateway
      @gateway ||= Settings.http_url(@config.public_url ? "SIDEFETCH_PUBLIC_URL" : "SIDEFETCH_URL",
                                     @config.public_url || @config.url)
    end
  end
end
