# frozen_string_literal: true

module Sidefetch
  # The ways to reach the daemon. Each has +ask(lookups, hold:)+, which gives one Reply a lookup,
  # +forget(request)+, +hint(channel)+ and +flush(seconds)+. None raises or lingers because a service is down.
  module Transports
    FLUSH_SECONDS = 2

    %i[Direct Http HttpEndpoint Memcached OutageLog Outbox Patience Pool Publisher RabbitSession].each do |name|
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
        direct = config.amqp_url && config.memcache_servers
        case config.transport&.to_s
        when nil then direct ? Direct : Http
        when "http" then Http
        when "direct"
          direct ? Direct : raise(ConfigurationError, "The direct transport needs AMQP_URL and MEMCACHE_SERVERS")
        else raise ConfigurationError, "SIDEFETCH_TRANSPORT must be http or direct, not #{config.transport.inspect}"
        end
      end
    end
  end
end
