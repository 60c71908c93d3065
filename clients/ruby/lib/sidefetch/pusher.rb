# frozen_string_literal: true

require "digest"

module Sidefetch
  # The Pusher app that PUSHER_URL names: where its sockets are, and how a hint to it is signed.
  class Pusher
    attr_reader :uri

    def initialize(url)
      @uri = Configuration.parse_url(url, "PUSHER_URL")
      return if uri.user && uri.password && uri.path.match?(%r{\A/apps/[^/]+\z})

      raise ConfigurationError, "PUSHER_URL must look like https://KEY:SECRET@HOST/apps/ID"
    end

    def key = URI::DEFAULT_PARSER.unescape(uri.user)

    # Pusher's own service has separate hosts for the API and for sockets. Other servers have one.
    def socket_url
      return "wss://#{uri.host.sub('api', 'ws')}" if uri.host.match?(/\Aapi(-[\w-]+\.pusher|\.pusherapp)\.com\z/)

      "#{uri.scheme.sub('http', 'ws')}://#{uri.authority}"
    end

    # Returns the path with its query, and the body.
    def signed_hint(channel)
      path = "#{uri.path}/events"
      body = JSON.generate(name: "poll", channels: [channel], data: "{}")
      query = "auth_key=#{key}&auth_timestamp=#{Clock.unix_ms / 1000}&auth_version=1.0" \
              "&body_md5=#{Digest::MD5.hexdigest(body)}"
      secret = URI::DEFAULT_PARSER.unescape(uri.password)
      ["#{path}?#{query}&auth_signature=#{OpenSSL::HMAC.hexdigest('SHA256', secret, "POST\n#{path}\n#{query}")}", body]
    end
  end
end
