# frozen_string_literal: true

require "logger"
require "uri"

module Sidefetch
  # Every setting. Those that the daemon shares come from the same environment variables.
  class Configuration
    SECONDS_IN = { "ms" => 0.001, "s" => 1, "m" => 60, "h" => 3600 }.freeze

    TEXTS = {
      transport: [%w[SIDEFETCH_TRANSPORT]],
      url: [%w[SIDEFETCH_URL], "http://127.0.0.1:6001"],
      public_url: [%w[SIDEFETCH_PUBLIC_URL]],
      key: [%w[SIDEFETCH_KEY], "sidefetch"],
      secret: [%w[SIDEFETCH_SECRET]],
      namespace: [%w[SIDEFETCH_NAMESPACE], "sidefetch"],
      amqp_url: [%w[AMQP_URL CLOUDAMQP_URL RABBITMQ_URL]],
      pusher_url: [%w[PUSHER_URL]],
      memcache_servers: [%w[MEMCACHE_SERVERS MEMCACHIER_SERVERS]],
      memcache_username: [%w[MEMCACHE_USERNAME MEMCACHIER_USERNAME]],
      memcache_password: [%w[MEMCACHE_PASSWORD MEMCACHIER_PASSWORD]]
    }.freeze

    DURATIONS = {
      timeout: %w[SIDEFETCH_TIMEOUT 60s],
      poll_fallback: %w[SIDEFETCH_POLL_FALLBACK 10s],
      read_timeout: %w[SIDEFETCH_READ_TIMEOUT 200ms]
    }.freeze

    attr_accessor(*TEXTS.keys, *DURATIONS.keys, :memcache_tls, :logger, :token_secret, :token_lifetime,
                  :parent_controller, :poll_path, :current_user, :authorize, :raise_errors)

    # The URL is left out of the message because it may hold a password.
    def self.parse_url(text, setting, schemes = %w[http https])
      uri = URI.parse(text.to_s)
      raise URI::InvalidURIError if !schemes.include?(uri.scheme) || uri.host.to_s.empty?

      uri
    rescue URI::InvalidURIError
      raise ConfigurationError, "#{setting} must be a URL that starts with #{schemes.join(':// or ')}://", cause: nil
    end

    def initialize(env = ENV)
      env = env.to_h.reject { |_, value| value.empty? }
      TEXTS.each { |name, (variables, default)| send(:"#{name}=", env.values_at(*variables).compact.first || default) }
      DURATIONS.each { |name, (variable, default)| send(:"#{name}=", seconds(variable, env.fetch(variable, default))) }
      @pusher_url = nil if gateway_hints?(env["SIDEFETCH_HINTS"])
      @memcache_tls = boolean("MEMCACHE_TLS", env.fetch("MEMCACHE_TLS", "false"))
      @logger = Logger.new($stderr)
      @token_lifetime = 3600
      @parent_controller = "ApplicationController"
      @poll_path = "/sidefetch"
    end

    def inspect = "#<#{self.class.name}>"

    private

    def seconds(variable, text)
      amount, unit = /\A(\d+(?:\.\d+)?)(ms|s|m|h)\z/.match(text)&.captures
      return amount.to_f * SECONDS_IN.fetch(unit) if amount.to_f.positive?

      raise ConfigurationError, "#{variable} must be a duration such as 500ms or 10s, not #{text.inspect}"
    end

    def gateway_hints?(text)
      return text == "gateway" if [nil, "gateway"].include?(text)

      raise ConfigurationError, "SIDEFETCH_HINTS must be gateway or unset, not #{text.inspect}"
    end

    def boolean(variable, text)
      return text == "true" if %w[true false].include?(text)

      raise ConfigurationError, "#{variable} must be true or false, not #{text.inspect}"
    end
  end
end
