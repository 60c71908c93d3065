# frozen_string_literal: true

require "logger"
require "uri"
require_relative "gateway"
require_relative "settings"

module Sidefetch
  # Every setting. Those that the daemon shares come from the same environment variables.
  class Configuration
    DEFAULT_URL = "http://127.0.0.1:6001"

    TEXTS = {
      transport: [%w[SIDEFETCH_TRANSPORT]],
      url: [%w[SIDEFETCH_URL]],
      public_url: [%w[SIDEFETCH_PUBLIC_URL]],
      key: [%w[SIDEFETCH_KEY], "sidefetch"],
      secret: [%w[SIDEFETCH_SECRET]],
      namespace: [%w[SIDEFETCH_NAMESPACE], "sidefetch"],
      amqp_url: [%w[AMQP_URL CLOUDAMQP_URL RABBITMQ_URL]],
      redis_url: [%w[SIDEFETCH_REDIS_URL]],
      pusher_url: [%w[PUSHER_URL]],
      memcache_servers: [%w[MEMCACHE_SERVERS MEMCACHIER_SERVERS]],
      memcache_username: [%w[MEMCACHE_USERNAME]],
      memcache_password: [%w[MEMCACHE_PASSWORD]],
      memcachier_username: [%w[MEMCACHIER_USERNAME]],
      memcachier_password: [%w[MEMCACHIER_PASSWORD]]
    }.freeze

    DURATIONS = {
      timeout: %w[SIDEFETCH_TIMEOUT 60s],
      poll_fallback: %w[SIDEFETCH_POLL_FALLBACK 10s],
      read_timeout: %w[SIDEFETCH_READ_TIMEOUT 200ms]
    }.freeze

    attr_accessor(*TEXTS.keys - [:url], *DURATIONS.keys, :memcache_tls, :logger, :token_secret, :token_lifetime,
                  :parent_controller, :poll_path, :current_user, :authorize, :raise_errors)
    attr_writer :url
    # A Daemon::App, which the engine sets. Without Rails there is none.
    attr_accessor :app

    def initialize(env = ENV)
      read(env.to_h.transform_values { |text| Settings.trim(text) }.reject { |_, text| text.empty? })
      @logger = Logger.new($stderr)
      @token_lifetime = 3600
      @parent_controller = "ApplicationController"
      @poll_path = "/sidefetch"
    end

    def url = @url || DEFAULT_URL

    # Whether no deployment is configured, so that the app may run a daemon of its own.
    def own_daemon? = !app.nil? && @url.nil? && transport_name == "http"

    def daemon_secret = secret || app.secret.call

    # Whether both of the direct transport's servers are named.
    def servers? = !(amqp_url.nil? || memcache_servers.nil?)

    # Records that are in Redis can be read only through the daemon.
    def transport_name = transport&.to_s || (servers? && !redis_url ? "direct" : "http")

    def inspect = "#<#{self.class.name}>"

    private

    def read(env)
      TEXTS.each { |name, (variables, default)| send(:"#{name}=", env.values_at(*variables).compact.first || default) }
      DURATIONS.each { |name, (key, default)| send(:"#{name}=", Settings.duration(key, env.fetch(key, default))) }
      @pusher_url = nil if gateway_hints?(env["SIDEFETCH_HINTS"])
      @memcache_tls = Settings.switch("MEMCACHE_TLS", env.fetch("MEMCACHE_TLS", "false"))
    end

    def gateway_hints?(text)
      return text == "gateway" if [nil, "gateway"].include?(text)

      raise ConfigurationError, "SIDEFETCH_HINTS must be gateway or unset, not #{text.inspect}"
    end
  end
end
