# frozen_string_literal: true

require "dalli"

module Sidefetch
  module Transports
    # Reads and deletes records. It has Dalli clients of its own, because Rails.cache rewrites keys and values.
    class Memcached
      # Stands in for Marshal, which Dalli would run on any value that another writer had flagged.
      module Unserialized
        def self.load(value) = value

        def self.dump(value) = value
      end

      def initialize(config)
        @prefix = "#{config.namespace}:v1:response:"
        @patience = Patience.new("memcached", config.read_timeout)
        servers = config.memcache_servers.split(",").map(&:strip)
        options = dalli_options(config, servers).merge(login(config))
        @pool = Pool.new(close: :close) { Dalli::Client.new(servers, options.dup) }
      end

      # Returns a Record or nil for each request, or raises Unavailable.
      def read(requests)
        keys = requests.map { |request| key(request) }
        values = with_client { |client| fetch(client, keys.uniq) }
        keys.map { |key| values[key] && Record.parse(values[key]) }
      end

      def delete(request) = with_client { |client| client.delete(key(request)) }

      def flush(seconds) = @patience.flush(seconds)

      private

      def key(request) = "#{@prefix}#{request.digest}"

      def with_client(&work) = @patience.call { @pool.with(&work) }

      # Unlike get, get_multi reports a dead server as misses.
      def fetch(client, keys)
        return { keys.first => client.get(keys.first) } if keys.one?

        client.get_multi(keys).tap { |values| client.alive! if values.empty? }
      end

      # Dalli's pause before it tries a dead server again is of use only where there is another to turn to.
      def dalli_options(config, servers)
        { serializer: Unserialized, threadsafe: false, socket_timeout: [config.read_timeout.to_f * 2, 0.5].max,
          socket_failure_delay: nil, down_retry_delay: servers.one? ? 0 : 10,
          ssl_context: (OpenSSL::SSL::SSLContext.new.tap(&:set_params) if config.memcache_tls) }
      end

      def login(config)
        return {} unless config.memcache_username
        return { username: config.memcache_username, password: config.memcache_password } if Dalli::VERSION.to_i < 5

        raise ConfigurationError, "Dalli 5 cannot log in to memcached: use Dalli 4, or SIDEFETCH_TRANSPORT=http"
      end
    end
  end
end
