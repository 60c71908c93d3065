# frozen_string_literal: true

module Sidefetch
  module Transports
    # Reads and forgets records.
    class Memcached
      # How long a dead server's keys go to the others before it is tried again.
      FAILOVER_SECONDS = 10

      def initialize(config)
        @prefix = "#{Settings.namespace('SIDEFETCH_NAMESPACE', config.namespace)}:v1:response:"
        @breaker = CircuitBreaker.new("memcached", config.read_timeout)
        servers = Settings.memcache_servers("MEMCACHE_SERVERS", config.memcache_servers)
        @ring = HashRing.new(servers)
        @pools = servers.to_h { |server| [server, pool(server, config)] }
        @logs = servers.to_h { |server| [server, OutageLog.new("memcached at #{server}")] }
        @failed_at = {}
      end

      # Returns a Record or nil for each request, or raises Unavailable.
      def read(requests)
        keys = requests.map { |request| key(request) }
        values = @breaker.call do |call|
          on_servers(keys.uniq) { |server, some| server.get(some) { call.answering = @pools.one? } }.reduce(:merge)
        end
        keys.map { |key| values[key] && Record.parse(values[key]) }
      end

      # Deleting alone would let a fetch that began earlier store what was meant to be forgotten.
      def forget(request)
        tombstone = Record.tombstone(Clock.unix_ms)
        key = key(request)
        @breaker.call do
          on_servers([key]) { _1.set(key, tombstone, Record::TOMBSTONE_SECONDS) || _1.delete(key) }.all?
        end
      end

      def flush(seconds) = @breaker.flush(seconds)

      private

      def key(request) = "#{@prefix}#{request.digest}"

      # Yields a connection to each server with its share of +keys+, and gives the results.
      def on_servers(keys, tried = [], &work)
        keys.group_by { |key| server_for(key, tried) }.flat_map do |server, some|
          [@pools[server].with { |connection| work.call(connection, some) }].tap { @logs[server].up }
        rescue StandardError => e
          raise if (@pools.keys - tried).one?

          @failed_at[server] = Clock.seconds
          @logs[server].down("#{e.class}: #{e.message}")
          on_servers(some, [*tried, server], &work)
        end
      end

      def server_for(key, tried)
        left = @pools.keys - tried
        return left.first if left.one?

        @ring.server_for(key) { |server| left.include?(server) && !resting?(server) } || left.first
      end

      def resting?(server) = @failed_at.key?(server) && Clock.seconds - @failed_at[server] < FAILOVER_SECONDS

      def pool(server, config)
        options = { login: login(server, config), tls: config.memcache_tls,
                    timeout: [config.read_timeout.to_f * 2, 0.5].max }
        Pool.new(close: :close) { MemcachedConnection.new(server, **options) }
      end

      def login(server, config)
        stock = server.login || pair("MEMCACHE", config.memcache_username, config.memcache_password)
        memcachier = pair("MEMCACHIER", config.memcachier_username, config.memcachier_password)
        stock ? ["login", stock.join(" ")] : memcachier
      end

      def pair(prefix, user, password)
        return if user.nil? && password.nil?
        return [user, password] if user&.match?(/\A\S+\z/) && password

        raise ConfigurationError, "#{prefix}_USERNAME, with no spaces, and #{prefix}_PASSWORD go together: set both"
      end
    end
  end
end
