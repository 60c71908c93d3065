# frozen_string_literal: true

module Sidefetch
  module Daemon
    # The settings of the daemon that an app runs for itself, as changes to the app's own environment.
    module Environment
      # An app that has one of these without a deployment has it for other work.
      NOT_OURS = %w[AMQP_URL CLOUDAMQP_URL RABBITMQ_URL MEMCACHE_SERVERS MEMCACHIER_SERVERS].freeze
      # Docker kills a container 10 s after it asks it to stop.
      DRAIN = "5s"

      class << self
        def build(config, app, env = ENV)
          defaults = { "SIDEFETCH_DRAIN" => DRAIN, "SIDEFETCH_DATA" => data_file(config, app, env),
                       "SIDEFETCH_CONFIG" => config_file(app) }
          defaults.reject { |name, _| env.key?(name) }.merge(NOT_OURS.to_h { |name| [name, nil] }, shared(config))
        end

        private

        # An initializer may have changed these since they were read.
        def shared(config)
          { "SIDEFETCH_SECRET" => config.daemon_secret, "SIDEFETCH_KEY" => config.key,
            "SIDEFETCH_NAMESPACE" => config.namespace, "SIDEFETCH_TIMEOUT" => "#{(config.timeout.to_f * 1000).round}ms",
            "SIDEFETCH_REDIS_URL" => config.redis_url, "PUSHER_URL" => config.pusher_url,
            "SIDEFETCH_STOP_WITH_STDIN" => "true" }
        end

        # Heroku sets DYNO, and keeps no file over a restart.
        def data_file(config, app, env)
          storage = File.join(app.root, "storage")
          return if config.redis_url || env.key?("DYNO") || !File.writable?(storage)

          File.join(storage, "sidefetch-#{app.environment}.db")
        end

        def config_file(app) = File.join(app.root, "config/sidefetch.toml").then { |file| file if File.exist?(file) }
      end
    end
  end
end
