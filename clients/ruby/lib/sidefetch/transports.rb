# frozen_string_literal: true

module Sidefetch
  # The ways to reach the daemon. Each has +ask(lookups, hold:)+, which gives one Reply a lookup,
  # +forget(request)+, +hint(channel)+ and +flush(seconds)+. None raises or lingers because a service is down.
  module Transports
    FLUSH_SECONDS = 2

    %i[
      CircuitBreaker ClockSkew Direct HashRing Http HttpEndpoint Memcached MemcachedConnection OutageLog Outbox Pool
      Publisher RabbitSession Throttle
    ].each do |name|
      autoload name, File.join(__dir__, "transports", name.name.gsub(/\B(?=[A-Z])/, "_").downcase)
    end

    class << self
      def build(config)
        return config.transport if config.transport.respond_to?(:ask)

        transport = choose(config).new(config)
        owner = Process.pid
        at_exit { transport.flush(FLUSH_SECONDS) if Process.pid == owner }
        transport
      end

      private

      def choose(config)
        case config.transport_name
        when "http" then test_without_daemon?(config) ? TestTransport : Http
        when "inline" then InlineTransport
        when "direct" then Direct
        else raise ConfigurationError, "SIDEFETCH_TRANSPORT must be http, direct or inline, not #{config.transport}"
        end
      end

      # A new hole must break none of an app's tests.
      def test_without_daemon?(config)
        config.own_daemon? && config.app.environment == "test" && !config.secret && !config.app.address_file.read
      end
    end
  end
end
