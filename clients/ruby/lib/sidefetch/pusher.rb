# frozen_string_literal: true

require "digest"

module Sidefetch
  # The Pusher app that PUSHER_URL names: where its sockets are, and how a hint to it is signed.
  class Pusher
    attr_reader :url

    def initialize(text)
      @url = Settings.http_url("PUSHER_URL", text)
      return if [url.user, url.password].all?(/./) && url.prefix.match?(%r{/apps/[^/]+\z})

      raise ConfigurationError, "PUSHER_URL must look like https://KEY:SECRET@HOST/apps/ID"
    end

    def key = url.user

    def events_path = "#{url.prefix}/events"

    # Pusher's own service has separate hosts for the API and for sockets. Other servers have one.
    def socket_url
      return "wss://#{url.host.sub('api', 'ws')}" if url.host.match?(/\Aapi(-[\w-]+\.pusher|\.pusherapp)\.com\z/)

      url.origin.sub("http", "ws")
    end

    # Returns the route below the app's URL with its query, and the body.
    def signed_hint(channel)
      body = JSON.generate(name: "poll", channels: [channel], data: "{}")
      rest = "auth_timestamp=#{Clock.unix_ms / 1000}&auth_version=1.0&body_md5=#{Digest::MD5.hexdigest(body)}"
      signature = OpenSSL::HMAC.hexdigest("SHA256", url.password, "POST\n#{events_path}\nauth_key=#{key}&#{rest}")
      ["/events?auth_key=#{URI.encode_www_form_component(key)}&#{rest}&auth_signature=#{signature}", body]
    end
  end
end
